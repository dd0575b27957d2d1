#pragma once

#include "transport/framing/framing.h"
#include "transport/wire/format.h"

namespace braid::sim {

/// Takes up the room of the mCRC without computing it, for packets that have no real payload.
class UncheckedMcrc final : public Framing {
 public:
  uint32_t overhead_bytes() const override { return wire::kMcrcBytes; }
  void seal(Datagram& packet) override { packet.size += wire::kMcrcBytes; }
  bool open(Datagram& packet, const uint8_t* /*upcoming*/, Counters& /*counters*/) override {
    packet.size -= wire::kMcrcBytes;
    return true;
  }
};

}  // namespace braid::sim
