#pragma once

#include <cstdint>

#include "transport/base/bytes.h"

namespace braid::wire {

/// The Ethernet CRC-32 of `bytes`, following on from bytes whose CRC is `earlier`. It may
/// prefetch as many bytes from `upcoming` meanwhile, which need not be memory at all.
uint32_t crc32(Bytes bytes, uint32_t earlier = 0, const uint8_t* upcoming = nullptr);

}  // namespace braid::wire
