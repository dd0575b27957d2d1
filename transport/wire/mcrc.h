// The mCRC (4.1): the Ethernet CRC-32 of the body, stored after it, low byte first.
#pragma once

#include <isa-l/crc.h>

#include "transport/base/bytes.h"
#include "transport/wire/format.h"

namespace braid::wire {

inline uint32_t mcrc(Bytes body) { return crc32_gzip_refl(0, body.data(), body.size()); }

/// Fills in the last four bytes of a packet.
inline void seal(MutableBytes packet) {
  const size_t body_bytes = packet.size() - kMcrcBytes;
  store(packet.data() + body_bytes, mcrc(packet.first(body_bytes)));
}

/// The packet is at least four bytes long.
inline bool is_intact(Bytes packet) {
  const size_t body_bytes = packet.size() - kMcrcBytes;
  return load<uint32_t>(packet.data() + body_bytes) == mcrc(packet.first(body_bytes));
}

}  // namespace braid::wire
