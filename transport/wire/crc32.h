#pragma once

#include <cstdint>

#include "transport/base/bytes.h"

namespace braid::wire {

/// The Ethernet CRC-32 of `bytes`, following on from bytes whose CRC is `earlier`.
uint32_t crc32(Bytes bytes, uint32_t earlier = 0);

}  // namespace braid::wire
