#pragma once

#include <algorithm>

#include "transport/framing/framing.h"
#include "transport/wire/codec.h"

namespace braid {

/// MetaRoCE carried directly by Ethernet (4.1): no IP, UDP or mCRC, and no frame under 60 bytes.
class EthernetFraming final : public Framing {
 public:
  /// The specification assigns none. This is IEEE 802's second for local use, as Meta's software
  /// has.
  static constexpr uint16_t kDefaultEtherType = 0x88b6;
  static constexpr size_t kLeastPayload = 46;

  uint32_t overhead_bytes() const override { return 0; }
  bool has_ip_header() const override { return false; }

  // A data packet counts the fill as padding, or its receiver would take the fill for payload.
  void seal(Datagram& packet) override {
    if (packet.size >= kLeastPayload) return;
    const size_t fill = kLeastPayload - packet.size;
    if (wire::classify(packet.bytes()) == wire::Kind::kData) {
      packet.data[sizeof(wire::BaseHeader) + offsetof(wire::DataHeader, flags)] += fill;
    }
    std::fill_n(packet.data + packet.size, fill, 0);
    packet.size = kLeastPayload;
  }

  // The NIC has checked the frame.
  bool open(Datagram& /*packet*/, const uint8_t* /*upcoming*/, Counters& /*counters*/) override {
    return true;
  }
};

}  // namespace braid
