#pragma once

#include <chrono>

namespace braid {

using namespace std::chrono_literals;

/// A duration, or an instant counted from any fixed origin. Instants never go back.
using Nanos = std::chrono::nanoseconds;

inline constexpr Nanos kNever = Nanos::max();

}  // namespace braid
