// What it costs to pass a packet from the worker whose queue it arrived on to its QP's worker.
//
// The two threads need a core each. The counters are nanoseconds a packet, on each side, spent in
// Handoff::exchange; the taking side's include the first read of the packet's header, which is in
// the other core's cache. With `own`, every packet is the first worker's, which leaves only the
// cost of looking. The payload's move between the caches is not included, since a NIC's packets
// start in neither.

#include "drivers/worker/handoff.h"

#include <benchmark/benchmark.h>

#include <thread>

#include "drivers/os/system.h"
#include "perf/null_port.h"

namespace braid::device {
namespace {

constexpr size_t kBuffers = 512;  // Fewer than a ring holds, so that none is dropped.

/// Times the exchanges of one worker that move any packet.
class alignas(channel::kCacheLine) Side {
 public:
  Side(HandoffMesh& mesh, std::span<Wakeup> wakeups, uint32_t worker)
      : handoff_(mesh, wakeups, worker, queue_, counters) {}

  size_t exchange(size_t arrived) {
    const Nanos start = monotonic_now();
    const size_t kept = handoff_.exchange(burst, arrived);
    for (const Datagram& each : std::span(burst).first(kept)) benchmark::DoNotOptimize(+*each.data);
    if (arrived + kept == 0) return 0;
    const Nanos end = monotonic_now();
    spent_ += (end - start) - (monotonic_now() - end);  // Less one reading of the clock.
    packets_ += std::max(arrived, kept);
    return kept;
  }

  double ns_a_packet() const {
    return static_cast<double>(spent_.count()) / static_cast<double>(std::max<size_t>(packets_, 1));
  }

  std::array<Datagram, Port::kBurst> burst;
  HandoffCounters counters;

 private:
  NullPort queue_;
  Handoff handoff_;
  Nanos spent_{};
  size_t packets_ = 0;
};

void handoff(benchmark::State& state, uint8_t owner) {
  struct alignas(channel::kCacheLine) Header {
    std::array<uint8_t, channel::kCacheLine> bytes;
  };
  std::vector<Header> headers(kBuffers);
  HandoffMesh mesh(2);
  std::array<Wakeup, 2> wakeups;
  Side passing(mesh, wakeups, 0);
  Side taking(mesh, wakeups, 1);
  alignas(channel::kCacheLine) std::atomic<size_t> taken = 0;
  std::jthread taker([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (const size_t count = taking.exchange(0)) taken += count;
    }
  });

  const auto size = static_cast<size_t>(state.range(0));
  size_t next = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    while (passing.counters.handed_off + size > taken + kBuffers) std::this_thread::yield();
    for (Datagram& datagram : std::span(passing.burst).first(size)) {
      datagram = {.data = headers[next++ % kBuffers].bytes.data(), .size = sizeof(Header)};
      datagram.data[kSteeringByte] = owner;
    }
    std::atomic_thread_fence(std::memory_order_seq_cst);  // Those stores are the port's cost.
    passing.exchange(size);
  }
  taker.request_stop();
  taker.join();

  if (passing.counters.dropped > 0) state.SkipWithError("packets were dropped");
  state.SetItemsProcessed(static_cast<int64_t>(next));
  state.counters["pass_ns"] = passing.ns_a_packet();
  state.counters["take_ns"] = taking.ns_a_packet();
}

BENCHMARK_CAPTURE(handoff, other, 1)->ArgName("burst")->Arg(1)->Arg(8)->Arg(32)->UseRealTime();
BENCHMARK_CAPTURE(handoff, own, 0)->ArgName("burst")->Arg(32)->UseRealTime();

}  // namespace
}  // namespace braid::device

BENCHMARK_MAIN();
