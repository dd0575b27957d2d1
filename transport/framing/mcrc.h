// The mCRC (4.1): the Ethernet CRC-32 of the body, stored after it, low byte first.
#pragma once

#include "transport/framing/framing.h"
#include "transport/wire/crc32.h"
#include "transport/wire/format.h"

namespace braid {
namespace wire {

/// Fills in the last four bytes of a packet.
inline void seal(MutableBytes packet) {
  const size_t body_bytes = packet.size() - kMcrcBytes;
  store(packet.data() + body_bytes, crc32(packet.first(body_bytes)));
}

/// The packet is at least four bytes long. `upcoming` is the next one to be checked, if any.
inline bool is_intact(Bytes packet, const uint8_t* upcoming = nullptr) {
  const size_t body_bytes = packet.size() - kMcrcBytes;
  return load<uint32_t>(packet.data() + body_bytes) == crc32(packet.first(body_bytes), 0, upcoming);
}

}  // namespace wire

/// MetaRoCE in UDP.
class McrcFraming final : public Framing {
 public:
  uint32_t overhead_bytes() const override { return wire::kMcrcBytes; }

  void seal(Datagram& packet) override {
    packet.size += wire::kMcrcBytes;
    wire::seal(packet.bytes());
  }

  bool open(Datagram& packet, const uint8_t* upcoming, Counters& counters) override {
    const bool too_short = packet.size < sizeof(wire::BaseHeader) + wire::kMcrcBytes;
    if (too_short || !wire::is_intact(packet.bytes(), upcoming)) {
      ++(too_short ? counters.rx_too_short : counters.rx_bad_mcrc);
      return false;
    }
    packet.size -= wire::kMcrcBytes;
    return true;
  }
};

}  // namespace braid
