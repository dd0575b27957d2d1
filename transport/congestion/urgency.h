// How near a message is to its end, coarsely enough to be ranked in constant time.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace braid {

inline constexpr uint32_t kUrgencies = 32;

/// Urgency 0 goes first, and is for a last packet. Each doubling of `packets_left` adds two.
constexpr uint8_t urgency_of(uint32_t packets_left) {
  if (packets_left < 2) return 0;
  const uint32_t octave = std::bit_width(packets_left) - 1;
  return std::min(2 * octave + (packets_left >> (octave - 1) & 1) - 1, kUrgencies - 1);
}

static_assert(urgency_of(1) == 0 && urgency_of(2) == 1 && urgency_of(3) == 2 &&
              urgency_of(5) == 3 && urgency_of(65536) == kUrgencies - 1);

/// One packet in this many goes to whatever has waited longest, so that nothing starves.
inline constexpr uint32_t kPacketsPerOldest = 20;

}  // namespace braid
