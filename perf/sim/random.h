#pragma once

#include <cstdint>

namespace braid::sim {

/// Spreads every bit of `value` over the result (the finaliser of SplitMix64).
constexpr uint64_t scramble(uint64_t value) {
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return value ^ value >> 31;
}

/// Each use has its own sequence, so that adding loss to a scenario does not move its ranks.
enum class Purpose : uint8_t { kPlacement, kStart, kHosts, kFabric };

/// The standard distributions differ between libraries, and a seed must mean the same everywhere.
class Random {
 public:
  Random(uint64_t seed, Purpose purpose)
      : state_(scramble(scramble(seed) + static_cast<uint64_t>(purpose))) {}

  uint64_t next() { return scramble(state_ += 0x9e3779b97f4a7c15); }
  uint32_t below(uint32_t bound) { return (next() >> 32) * bound >> 32; }
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  bool chance(double probability) { return uniform() < probability; }

 private:
  uint64_t state_;
};

}  // namespace braid::sim
