#pragma once

#include <cstdint>

namespace braid {

/// How far the wrapping sequence number `a` is ahead of `b`; negative when it is behind.
constexpr int ahead(uint16_t a, uint16_t b) { return static_cast<int16_t>(a - b); }

constexpr bool before(uint16_t a, uint16_t b) { return ahead(a, b) < 0; }

}  // namespace braid
