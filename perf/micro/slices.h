// How perf/benchmark drives a measuring program: the program stays set up, and works only in
// slices.
#pragma once

#include <iostream>

#include "transport/base/time.h"

namespace braid::micro {

/// How long a slice runs before its clock starts, so that queues are full and caches warm.
inline constexpr Nanos kWarmUp = 20ms;

/// Prints "ready". Then for each line of input, which is a number of milliseconds, it prints on one
/// line what `measure` returns for a slice that long.
template <class Measure>
void serve_slices(Measure measure) {
  std::cout << "ready\n";
  for (int milliseconds = 0; std::cin >> milliseconds;) {  // Reading flushes the output.
    std::cout << measure(Nanos(milliseconds * 1ms)) << '\n';
  }
}

inline double gbps(uint64_t bytes, Nanos time) {
  return static_cast<double>(8 * bytes) / static_cast<double>(time.count());
}

}  // namespace braid::micro
