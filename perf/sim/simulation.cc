#include "perf/sim/simulation.h"

#include <algorithm>
#include <set>

#include "drivers/os/error.h"
#include "perf/sim/stream_workload.h"

namespace braid::sim {
namespace {

// A finite workload's series thins out, where an endless one's is laid out in advance.
constexpr size_t kSamplesPerDoubling = 10000;

std::vector<uint32_t> hosts_of_ranks(const Scenario& scenario) {
  std::optional<std::vector<uint32_t>> hosts = place_ranks(scenario);
  if (!hosts) throw UsageError(scenario.name + ": " + kCannotPlaceApart);
  return *std::move(hosts);
}

std::unique_ptr<Workload> make_workload(const Scenario& scenario,
                                        std::span<const uint32_t> host_of_rank, Fabric& fabric) {
  if (scenario.workload.pattern == Pattern::kPoisson)
    return make_poisson_workload(scenario, host_of_rank, fabric);
  return std::make_unique<StreamWorkload>(scenario, host_of_rank, fabric);
}

class Run {
 public:
  explicit Run(const Scenario& scenario)
      : scenario_(scenario),
        host_of_rank_(hosts_of_ranks(scenario)),
        events_(scenario.fabric.round_trip / 4),
        fabric_(scenario.fabric, scenario.seed, events_),
        workload_(make_workload(scenario, host_of_rank_, fabric_)),
        transport_(workload_->transport()) {
    for (const Fault& fault : scenario.faults) changes_.insert({fault.at, fault.until});
    changes_.insert({0ns, scenario.warmup, scenario.end(), kNever});
  }

  Record run(const Progress& progress) && {
    for (Nanos interval = scenario_.sample_interval();;) {
      sample();
      if (events_.now() >= scenario_.end() || workload_->is_over()) break;
      if (events_.now() == *changes_.begin()) change();
      if (progress) progress(part_done());
      if (scenario_.workload.is_finite() && record_.samples.size() % kSamplesPerDoubling == 0)
        interval *= 2;
      events_.run_until(std::min(events_.now() + interval, *changes_.begin()));
    }
    for (ConnectionId id = 0; id < record_.delivered_bytes.size(); ++id) {
      record_.delivered_bytes[id] = transport_.delivered_bytes(id) - record_.delivered_bytes[id];
    }
    record_.links = fabric_.medium().statistics;
    record_.bytes_per_depth_bucket = uint64_t{1} << fabric_.medium().depth_shift;
    record_.outcome = workload_->take_outcome();
    return std::move(record_);
  }

 private:
  void change() {
    changes_.erase(changes_.begin());
    fabric_.apply(scenario_.faults, host_of_rank_);
    transport_.on_links_changed();
    capacity_gbps_ = fabric_.capacity_gbps(workload_->pairs());
    if (scenario_.workload.is_finite() && capacity_gbps_ > best_capacity_gbps_) {
      best_capacity_gbps_ = capacity_gbps_;
      record_.ideal_time = workload_->ideal_time(capacity_gbps_);
    }
    if (events_.now() != scenario_.warmup) return;
    record_.first_measured = record_.samples.size() - 1;
    fabric_.medium().statistics = {};
    for (ConnectionId id = 0; id < workload_->connections(); ++id) {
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
    for (ConnectionId id = 0; id < std::min(workload_->connections(), Sample::kFollowed); ++id) {
      next.followed.push_back({transport_.delivered_bytes(id), transport_.window(id)});
    }
    record_.samples.push_back(std::move(next));
  }

  double part_done() const {
    const double by_time = std::chrono::duration<double>(events_.now()) / scenario_.end();
    if (!scenario_.workload.is_finite()) return by_time;
    const auto delivered = static_cast<double>(record_.samples.back().totals.delivered_bytes);
    return std::max(by_time, delivered / workload_->total_bytes());
  }

  const Scenario& scenario_;
  const std::vector<uint32_t> host_of_rank_;
  EventQueue events_;
  Fabric fabric_;
  std::unique_ptr<Workload> workload_;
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

Progress part_of(const Progress& whole, size_t index, size_t count) {
  if (!whole) return {};
  return [=, &whole](double part) {
    whole((static_cast<double>(index) + part) / static_cast<double>(count));
  };
}

Result simulate_one(const Scenario& scenario, const Progress& progress) {
  const size_t runs = scenario.compare == Reference::kNone ? 1 : 2;
  Record record = Run(scenario).run(part_of(progress, 0, runs));
  Metrics metrics = measure(scenario, record);
  if (scenario.compare != Reference::kNone) {
    const Scenario reference = reference_for(scenario);
    compare(scenario, measure(reference, Run(reference).run(part_of(progress, 1, runs))), metrics);
  }
  return {std::move(metrics), std::move(record.samples), slowdown_by_size(record),
          std::move(record.outcome.completion_times)};
}

}  // namespace

Result simulate(const Scenario& scenario, const Progress& progress) {
  const std::vector<Contender>& contenders = scenario.contenders;
  if (contenders.empty()) return simulate_one(scenario, progress);
  std::vector<Result> results(contenders.size());
  std::vector<Metrics*> metrics;
  for (size_t i = 0; i < contenders.size(); ++i) {
    results[i] =
        simulate_one(scenario.as_run_by(contenders[i]), part_of(progress, i, contenders.size()));
    metrics.push_back(&results[i].metrics);
  }
  rank_contenders(scenario, metrics);
  Result all = results.front();
  for (size_t i = 0; i < contenders.size(); ++i) {
    for (const auto& [name, decimals] : kMetrics)
      all.metrics.set(contenders[i].name + '.' + std::string(name), results[i].metrics[name]);
  }
  all.contenders = std::move(results);
  return all;
}

}  // namespace braid::sim
