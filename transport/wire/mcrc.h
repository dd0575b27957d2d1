// The mCRC (4.1): the Ethernet CRC-32 of the body, stored after it, low byte first.
#pragma once

#include "transport/base/bytes.h"
#include "transport/wire/crc32.h"
#include "transport/wire/datagram.h"
#include "transport/wire/format.h"

namespace braid::wire {

/// Fills in the last four bytes of a packet.
inline void seal(MutableBytes packet) {
  const size_t body_bytes = packet.size() - kMcrcBytes;
  store(packet.data() + body_bytes, crc32(packet.first(body_bytes)));
}

/// The same for a packet that borrows its payload.
inline void seal_around(const Datagram& datagram) {
  const Bytes payload = datagram.borrowed();  // The next packet's most likely follows it.
  uint32_t crc = crc32(payload, crc32(datagram.head()), payload.data() + payload.size());
  const MutableBytes tail = datagram.tail();
  if (tail.size() > kMcrcBytes) crc = crc32(tail.first(tail.size() - kMcrcBytes), crc);
  store(tail.last(kMcrcBytes).data(), crc);
}

/// The packet is at least four bytes long. `upcoming` is the next one to be checked, if any.
inline bool is_intact(Bytes packet, const uint8_t* upcoming = nullptr) {
  const size_t body_bytes = packet.size() - kMcrcBytes;
  return load<uint32_t>(packet.data() + body_bytes) == crc32(packet.first(body_bytes), 0, upcoming);
}

}  // namespace braid::wire
