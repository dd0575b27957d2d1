#include "perf/sim/simulation.h"

#include <algorithm>
#include <set>

#include "drivers/os/error.h"
#include "perf/sim/workload.h"

namespace braid::sim {
namespace {

// A finite workload's series thins out, where an endless one's is laid out in advance.
constexpr size_t kSamplesPerDoubling = 10000;

std::vector<uint32_t> hosts_of_ranks(const Scenario& scenario) {
  std::optional<std::vector<uint32_t>> hosts = place_ranks(scenario);
  if (!hosts) throw UsageError(scenario.name + ": " + kCannotPlaceApart);
  return *std::move(hosts);
}

class Run {
 public:
  explicit Run(const Scenario& scenario)
      : scenario_(scenario),
        host_of_rank_(hosts_of_ranks(scenario)),
        events_(scenario.fabric.round_trip / 4),
        fabric_(scenario.fabric, scenario.seed, events_),
        workload_(scenario, host_of_rank_, fabric_),
        transport_(workload_.transport()) {
    for (const Fault& fault : scenario.faults) changes_.insert({fault.at, fault.until});
    changes_.insert({0ns, scenario.warmup, scenario.end(), kNever});
  }

  Record run(const Progress& progress) && {
    for (Nanos interval = scenario_.sample_interval();;) {
      sample();
      if (events_.now() >= scenario_.end() || workload_.is_over()) break;
      if (events_.now() == *changes_.begin()) change();
      if (progress) progress(part_done());
      if (scenario_.workload.is_finite() && record_.samples.size() % kSamplesPerDoubling == 0)
        interval *= 2;
      events_.run_until(std::min(events_.now() + interval, *changes_.begin()));
    }
    for (ConnectionId id = 0; id < record_.delivered_bytes.size(); ++id) {
      record_.delivered_bytes[id] = transport_.delivered_bytes(id) - record_.delivered_bytes[id];
    }
    record_.outcome = workload_.take_outcome();
    record_.links = fabric_.medium().statistics;
    record_.bytes_per_depth_bucket = uint64_t{1} << fabric_.medium().depth_shift;
    return std::move(record_);
  }

 private:
  void change() {
    changes_.erase(changes_.begin());
    fabric_.apply(scenario_.faults, host_of_rank_);
    transport_.on_links_changed();
    capacity_gbps_ = fabric_.capacity_gbps(workload_.pairs());
    if (scenario_.workload.is_finite() && capacity_gbps_ > best_capacity_gbps_) {
      best_capacity_gbps_ = capacity_gbps_;
      record_.ideal_time = workload_.ideal_time(capacity_gbps_);
    }
    if (events_.now() != scenario_.warmup) return;
    record_.first_measured = record_.samples.size() - 1;
    fabric_.medium().statistics = {};
    for (ConnectionId id = 0; id < workload_.connections(); ++id) {
      record_.delivered_bytes.push_back(transport_.delivered_bytes(id));
    }
  }

  void sample() {
    Sample next{.at = events_.now(),
                .totals = transport_.totals(),
                .deepest_bytes = std::exchange(fabric_.medium().deepest_bytes, {})};
    if (!record_.samples.empty()) {
      const Sample& last = record_.samples.back();
      const double bits = capacity_gbps_ * static_cast<double>((next.at - last.at).count());
      next.capacity_bytes = last.capacity_bytes + bits / 8 * payload_share(scenario_.fabric);
    }
    for (ConnectionId id = 0; id < std::min(workload_.connections(), Sample::kFollowed); ++id) {
      next.followed.push_back({transport_.delivered_bytes(id), transport_.window(id)});
    }
    record_.samples.push_back(std::move(next));
  }

  double part_done() const {
    const double by_time = std::chrono::duration<double>(events_.now()) / scenario_.end();
    if (!scenario_.workload.is_finite()) return by_time;
    const auto delivered = static_cast<double>(record_.samples.back().totals.delivered_bytes);
    return std::max(by_time, delivered / workload_.total_bytes());
  }

  const Scenario& scenario_;
  const std::vector<uint32_t> host_of_rank_;
  EventQueue events_;
  Fabric fabric_;
  Workload workload_;
  Transport& transport_;
  std::set<Nanos> changes_;  // When faults or the measurement next begin or end.
  double capacity_gbps_ = 0;
  double best_capacity_gbps_ = 0;
  Record record_;
};

Scenario reference_for(Scenario scenario) {
  if (scenario.compare == Reference::kLossless) {
    for (Fault& fault : scenario.faults) fault.loss = 0;
  } else {
    scenario.fabric.planes = 1;
  }
  return scenario;
}

}  // namespace

Result simulate(const Scenario& scenario, const Progress& progress) {
  const int runs = scenario.compare == Reference::kNone ? 1 : 2;
  const auto progress_of = [&](int run) {
    return progress ? [=, &progress](double part) { progress((run + part) / runs); } : Progress();
  };
  Record record = Run(scenario).run(progress_of(0));
  Metrics metrics = measure(scenario, record);
  if (scenario.compare != Reference::kNone) {
    const Scenario reference = reference_for(scenario);
    compare(scenario, measure(reference, Run(reference).run(progress_of(1))), metrics);
  }
  return {std::move(metrics), std::move(record.samples)};
}

}  // namespace braid::sim
