#pragma once

#include <utility>

#include "transport/framing/framing.h"
#include "transport/wire/roce.h"

namespace braid {

/// UD packets, which are RoCEv2. The ICRC covers the IP and UDP headers too.
class IcrcFraming final : public Framing {
 public:
  explicit IcrcFraming(const IpAddress& own_address) : address_(own_address) {}

  uint32_t overhead_bytes() const override { return roce::kIcrcBytes; }

  void seal(Datagram& packet) override {
    packet.size += roce::kIcrcBytes;
    roce::seal({address_, packet.envelope.peer}, packet.bytes());
  }

  bool open(Datagram& packet, const uint8_t* /*upcoming*/, Counters& counters) override {
    const bool too_short = packet.size < roce::kBthBytes + roce::kIcrcBytes;
    if (too_short || !is_intact(packet)) {
      ++(too_short ? counters.rx_ud_malformed : counters.rx_ud_bad_icrc);
      return false;
    }
    packet.size -= roce::kIcrcBytes;
    return true;
  }

 private:
  // A sender behind a kernel socket seals its packets as unnumbered, whatever its kernel then does.
  bool is_intact(const Datagram& packet) const {
    roce::Route route = roce::route_of(packet.envelope, address_);
    return roce::is_intact(route, packet.bytes()) ||
           (std::exchange(route.fragment_word, kUnnumbered) != kUnnumbered &&
            roce::is_intact(route, packet.bytes()));
  }

  const IpAddress address_;
};

}  // namespace braid
