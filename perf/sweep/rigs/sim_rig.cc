#include "perf/sweep/rigs/sim_rig.h"

#include <algorithm>
#include <cmath>

#include "drivers/config/units.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "perf/sim/simulation.h"
#include "transport/work/work.h"

namespace braid::sweep {
namespace {

constexpr Nanos kLongestDuration = 10s;
constexpr Nanos kLongestDelay = 40ms;
constexpr int kFewestRoundTrips = 50;

Nanos round_trip_of(const Point& point) { return sim::FabricSpec().round_trip + 2 * point.delay; }

// One sender meets no queue, so a rival's timeout can be as tight as the round trip allows.
std::string hosts_of(const Point& point) {
  if (point.is_braid()) return "";
  const bool striped = point.transport == "roce-4qp";
  return format("transport: {}\nparameters: {{{}: {}ns{}}}\n", striped ? "roce" : point.transport,
                point.transport == "dctcp" ? "min_rto" : "timeout",
                (round_trip_of(point) + 2us).count(), striped ? ", qps: 4" : "");
}

sim::Scenario scenario_of(const Trial& trial) {
  const Point& point = trial.point;
  sim::Scenario scenario = sim::Scenario::parse(
      format("fabric: {{round_trip: {}ns}}\n{}"
             "workload: {{pattern: pairs, ranks: 2, placement: apart}}\nduration: 1ms",
             round_trip_of(point).count(), hosts_of(point)),
      "the simulated sweep");
  if (!point.profile.empty()) scenario.use_profile(point.profile);
  if (point.flows != 0) scenario.profile.tx_flows = point.flows;
  scenario.seed = trial.seed;
  scenario.faults = {{.loss = point.loss_percent / 100, .burst = point.burst}};
  scenario.workload.message_bytes = point.size;
  scenario.workload.outstanding = trial.depth();
  scenario.warmup = trial.method.warm_up();
  scenario.duration = trial.method.duration;
  return scenario;
}

void add_counts(const sim::Metrics& metrics, Counts& counts) {
  const auto count = [&](const char* name) { return static_cast<uint64_t>(*metrics[name]); };
  // A few were sent again before the warm-up ended, and arrived after it.
  const uint64_t spurious = std::min(count("spurious_retransmits"), count("retransmits"));
  counts += {.arrived = count("data_packets") + count("ack_packets"),
             .dropped = count("lost_packets"),
             .overflows = count("overflowed_packets"),
             .data_packets = count("data_packets") - count("retransmits"),
             .needed_retransmits = count("retransmits") - spurious,
             .spurious_retransmits = spurious};
}

}  // namespace

void SimRig::validate(const Trial& trial) {
  const auto require = [](bool condition, const std::string& rule) {
    if (!condition) throw UsageError("with --sim, " + rule);
  };
  require(trial.point.operation == "write", "the only --operation is write");
  require(trial.depth() <= kMessageWindow, format("--depth is at most {}", kMessageWindow));
  require(trial.point.delay <= kLongestDelay, "--delay is at most " + format_time(kLongestDelay));
  const Nanos shortest = kFewestRoundTrips * round_trip_of(trial.point);
  require(trial.method.duration >= shortest && trial.method.duration <= kLongestDuration,
          format("--duration is from {} round trips, here {}, to {}", kFewestRoundTrips,
                 format_time(shortest), format_time(kLongestDuration)));
  scenario_of(trial);
}

Sample SimRig::measure(const Trial& trial) {
  const sim::Progress progress = [this](double /*part*/) { poll_(); };
  sim::Scenario scenario = scenario_of(trial);
  const sim::Metrics bulk = sim::simulate(scenario, progress).metrics;
  if (*bulk["failed_operations"] > 0) {
    return {.outcome = Outcome::kQpFailed, .failure = "a completion failed"};
  }
  if (*bulk["goodput_gbps"] == 0) {
    return {.outcome = Outcome::kNothingMoved,
            .failure = "nothing moved for " + format_time(scenario.duration)};
  }

  Sample sample{.elapsed = scenario.duration};
  sample.bytes =
      std::llround(*bulk["goodput_gbps"] * static_cast<double>(sample.elapsed.count()) / 8);
  if (trial.point.is_braid()) sample.profile = scenario.profile.name;
  add_counts(bulk, sample.counts);

  scenario.duration = trial.method.latency_time();
  scenario.workload.message_bytes = trial.latency_size();
  scenario.workload.outstanding = 1;
  const sim::Result single = sim::simulate(scenario, progress);
  for (const Nanos time : single.completion_times) sample.latency.add(time);
  add_counts(single.metrics, sample.counts);
  return sample;
}

}  // namespace braid::sweep
