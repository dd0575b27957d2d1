#pragma once

#include <cstdint>
#include <vector>

#include "transport/base/bytes.h"

namespace braid::wire {

/// The Ethernet CRC-32 of `bytes`, following on from bytes whose CRC is `earlier`. It may
/// prefetch as many bytes from `upcoming` meanwhile, which need not be memory at all.
uint32_t crc32(Bytes bytes, uint32_t earlier = 0, const uint8_t* upcoming = nullptr);

/// Every implementation of `crc32` that this processor can run. The last is the fastest, and is the
/// one in use. Their `upcoming` must not be null.
using Crc32 = uint32_t (*)(Bytes bytes, uint32_t earlier, const uint8_t* upcoming);
std::vector<Crc32> crc32_implementations();

}  // namespace braid::wire
