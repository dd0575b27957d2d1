// How far apart the first two cores are. A hypervisor moves virtual cores about, and every rate
// that crosses from one to the other changes with it.
//
// Usage: cores
//
// For each slice, it prints the nanoseconds that a cache line takes there and back.

#include <sched.h>

#include <atomic>
#include <thread>

#include "drivers/os/scheduling.h"
#include "perf/micro/round_trips.h"
#include "perf/micro/slices.h"

namespace braid::micro {
namespace {

constexpr int kTripsInSample = 50;  // Reading the clock costs a good part of one.

int allowed_cpu_from(int cpu) {
  for (; cpu < CPU_SETSIZE; ++cpu) {
    if (may_run_on(cpu)) return cpu;
  }
  throw std::runtime_error("it takes two cores");
}

double round_trip_nanoseconds(int other_cpu, Nanos duration) {
  alignas(128) std::atomic<bool> asked = true;
  const std::jthread other([&](const std::stop_token& stop) {
    pin_this_thread(other_cpu);
    while (!stop.stop_requested()) {
      if (asked.load(std::memory_order_acquire)) asked.store(false, std::memory_order_release);
    }
  });
  while (asked) std::this_thread::yield();
  const auto sample = [&] {
    for (int trip = 0; trip < kTripsInSample; ++trip) {
      asked.store(true, std::memory_order_release);
      while (asked.load(std::memory_order_acquire)) continue;
    }
  };
  return 1000 * median_microseconds(duration, sample) / kTripsInSample;
}

}  // namespace
}  // namespace braid::micro

int main() try {
  using namespace braid;
  const int first = micro::allowed_cpu_from(0);
  const int second = micro::allowed_cpu_from(first + 1);
  pin_this_thread(first);
  micro::serve_slices([&](Nanos time) { return micro::round_trip_nanoseconds(second, time); });
  return 0;
} catch (const std::exception& error) {
  std::cerr << "cores: " << error.what() << '\n';
  return 1;
}
