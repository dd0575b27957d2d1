// What the protocol costs for each packet, beside what the packet's bytes cost.

#include <benchmark/benchmark.h>

#include <array>
#include <vector>

#include "perf/micro/bare_host.h"
#include "perf/sim/fabric/unchecked_mcrc.h"
#include "transport/wire/crc32.h"

namespace braid::micro {
namespace {

constexpr uint32_t kMessageBytes = 1 << 20;
constexpr uint32_t kPayloadBytes = 4096;
constexpr size_t kBufferBytes = 5440;  // As in the packet pool.
constexpr size_t kBurst = Port::kBurst;
constexpr Nanos kBurstTime = 20us;  // About 100 Gb/s.

/// One direction of a wire, which takes a burst's time to cross.
class Wire {
 public:
  Wire() : buffers_(kBurst * kBufferBytes) {
    for (size_t i = 0; i < kBurst; ++i) burst_[i].data = &buffers_[i * kBufferBytes];
  }

  // The same buffers are offered each time, since the last burst has been received by then.
  void take_from(Datapath& sender) {
    packets_.clear();
    if (sender.engine().has_output(0)) sender.transmit(0, burst_);
    packets_.swap(sender.outgoing(0));
  }

  void give_to(Datapath& receiver) {
    if (!packets_.empty()) receiver.receive(0, packets_);
    receiver.spent(0).clear();
  }

 private:
  std::vector<uint8_t> buffers_;
  std::array<Datagram, kBurst> burst_;
  std::vector<Datagram> packets_;
};

void report(benchmark::State& state, const char* name, uint64_t count) {
  using benchmark::Counter;
  state.counters[name] = Counter(static_cast<double>(count), Counter::kIsRate | Counter::kInvert);
}

// Both ends of a stream of writes: the data's way out and in, and the acknowledgments'.
void engine_alone(benchmark::State& state) {
  const auto bytes = static_cast<uint32_t>(state.range(0));
  const uint64_t depth = std::max<uint64_t>(2, 4 * kBurst / packets_for(bytes, kPayloadBytes));
  std::vector<uint8_t> buffer(kMessageBytes);
  const EngineSettings settings{.turn_packets = kBurst};
  BareHost sender(settings, std::make_unique<sim::UncheckedMcrc>(), {}, buffer, false);
  BareHost receiver(settings, std::make_unique<sim::UncheckedMcrc>(), {}, buffer, false);
  Wire there;
  Wire back;
  uint64_t posted = 0;
  Nanos now = 1s;
  for ([[maybe_unused]] const auto burst : state) {
    now += kBurstTime;
    sender.engine.set_time(now);
    back.give_to(sender.datapath);
    receiver.engine.set_time(now);
    there.give_to(receiver.datapath);
    receiver.engine.run_timers();
    back.take_from(receiver.datapath);
    for (; posted < sender.sent + depth; ++posted) sender.write(bytes);
    sender.engine.run_timers();
    there.take_from(sender.datapath);
  }
  const Counters& counted = receiver.engine.counters();
  report(state, "seconds_per_packet", counted.rx_data_packets);
  state.counters["acks_per_packet"] =
      static_cast<double>(counted.tx_acks) / static_cast<double>(counted.rx_data_packets + 1);
}
BENCHMARK(engine_alone)->Arg(kMessageBytes)->Arg(64);

// One side's share: between a message and a burst of packets, all of which fit the cache.
void copy_and_crc(benchmark::State& state) {
  const std::vector<uint8_t> message(kMessageBytes, 1);
  std::vector<uint8_t> packets(kBurst * kBufferBytes);
  size_t bytes = kPayloadBytes;
  benchmark::DoNotOptimize(bytes);  // A known size would get a slower copy than the library's.
  size_t offset = 0;
  for ([[maybe_unused]] const auto packet : state) {
    uint8_t* payload = &packets[offset / kPayloadBytes % kBurst * kBufferBytes];
    std::memcpy(payload, &message[offset], bytes);
    benchmark::DoNotOptimize(wire::crc32({payload, kPayloadBytes}));
    offset = (offset + kPayloadBytes) % kMessageBytes;
  }
  report(state, "seconds_per_packet", state.iterations());
}
BENCHMARK(copy_and_crc);

}  // namespace
}  // namespace braid::micro

BENCHMARK_MAIN();
