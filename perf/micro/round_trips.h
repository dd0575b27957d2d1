#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include "drivers/os/system.h"

namespace braid::micro {

/// Repeats `round_trip` for that long, and returns its median time in microseconds.
template <class RoundTrip>
double median_microseconds(Nanos duration, RoundTrip round_trip) {
  std::vector<Nanos> times;
  times.reserve(duration / 1us);
  const Nanos end = monotonic_now() + duration;
  for (Nanos before = monotonic_now(); before < end;) {
    round_trip();
    const Nanos after = monotonic_now();
    times.push_back(after - std::exchange(before, after));
  }
  const auto middle = times.begin() + std::ssize(times) / 2;
  std::ranges::nth_element(times, middle);
  return std::chrono::duration<double, std::micro>(*middle).count();
}

}  // namespace braid::micro
