#pragma once

#include <bitset>

namespace braid {

/// Some of a daemon's devices, by their indexes in its configuration.
using DeviceSet = std::bitset<32>;

inline constexpr DeviceSet kAllDevices{~0ULL};

}  // namespace braid
