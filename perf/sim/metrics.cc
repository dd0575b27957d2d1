#include "perf/sim/metrics.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "perf/sim/record.h"
#include "perf/sim/sizes.h"

namespace braid::sim {
namespace {

// A ratio to a run that is itself slow would flatter.
constexpr double kLeastReferenceUtilization = 0.97;

constexpr double kRecoveredUtilization = 0.95;
constexpr size_t kRecoverySamples = 5;
constexpr double kShareTolerance = 0.1;

double real(uint64_t count) { return static_cast<double>(count); }
double real(Nanos time) { return static_cast<double>(time.count()); }
double micros(Nanos time) { return real(time) / 1000; }

double utilization(const Sample& from, const Sample& to) {
  return real(to.totals.delivered_bytes - from.totals.delivered_bytes) /
         (to.capacity_bytes - from.capacity_bytes);
}

double jain_index(std::span<const uint64_t> shares) {
  double sum = 0;
  double squares = 0;
  for (const uint64_t share : shares) {
    sum += real(share);
    squares += real(share) * real(share);
  }
  return sum * sum / (real(shares.size()) * squares);
}

// Counted from 1: the least rank with that part of `count` at or below it.
uint64_t nearest_rank(double part, uint64_t count) {
  return static_cast<uint64_t>(std::ceil(part * real(count)));
}

double depth_percentile(const Record& record, LinkStatistics::Depths at_most, double part) {
  std::partial_sum(at_most.begin(), at_most.end(), at_most.begin());
  const auto bucket = std::ranges::lower_bound(at_most, nearest_rank(part, at_most.back()));
  return real((bucket - at_most.begin()) * record.bytes_per_depth_bucket);
}

struct Settling {
  double rounds = 0;
  Nanos time{};
};

// The sender's round trips until its window is near `share` for good. One ends with the first
// acknowledgment of a packet that was sent after it began, but silence cannot stretch it past the
// longest that the sender measured.
std::optional<Settling> settling_of(std::span<const Acknowledgment> acks, double share) {
  const auto is_astray = [&](const Acknowledgment& ack) {
    return std::abs(ack.window - share) > std::max(1.0, kShareTolerance * share);
  };
  const auto last_astray = std::find_if(acks.rbegin(), acks.rend(), is_astray);
  if (last_astray == acks.rbegin()) return std::nullopt;
  const Nanos settled_at = last_astray.base()->at;

  const Nanos longest = std::ranges::max(acks, {}, &Acknowledgment::rtt).rtt();
  double rounds = 0;
  Nanos began_at = acks.front().at;
  for (const Acknowledgment& ack : acks) {
    if (ack.sent_at < began_at) continue;
    const Nanos round = std::min(ack.at - began_at, longest);
    rounds += real(std::min(ack.at, settled_at) - began_at) / real(round);
    if (ack.at >= settled_at) return Settling{rounds, settled_at - acks.front().at};
    began_at = ack.at;
  }
  return std::nullopt;
}

// A share is the window that gives a sender its fair rate, at the round trip that it really has.
std::optional<Settling> convergence(const Scenario& scenario, const Record& record,
                                    double fair_packets_per_ns) {
  Settling worst;
  for (const std::vector<Acknowledgment>& acks : record.outcome.acknowledgments) {
    const auto measured = std::ranges::lower_bound(acks, scenario.warmup, {}, &Acknowledgment::at);
    if (measured == acks.end()) return std::nullopt;
    Nanos sum{};
    for (const Acknowledgment& ack : std::span(measured, acks.end())) sum += ack.rtt();
    const std::optional<Settling> own =
        settling_of(acks, fair_packets_per_ns * real(sum / (acks.end() - measured)));
    if (!own) return std::nullopt;
    worst = {std::max(worst.rounds, own->rounds), std::max(worst.time, own->time)};
  }
  return worst;
}

// From `from` to the end of the first stretch of samples after which every stretch is good, until
// the faults next change.
std::optional<double> time_to_recover(const Scenario& scenario, const Record& record, Nanos from) {
  Nanos until = kNever;
  for (const Fault& fault : scenario.faults) {
    for (const Nanos change : {fault.at, fault.until}) {
      if (change > from) until = std::min(until, change);
    }
  }
  const std::span samples(std::ranges::lower_bound(record.samples, from, {}, &Sample::at),
                          std::ranges::upper_bound(record.samples, until, {}, &Sample::at));
  std::optional<double> recovered;
  for (size_t end = kRecoverySamples; end < samples.size(); ++end) {
    if (!(utilization(samples[end - kRecoverySamples], samples[end]) >= kRecoveredUtilization)) {
      recovered.reset();
    } else if (!recovered) {
      recovered = micros(samples[end].at - from);
    }
  }
  return recovered;
}

void measure_completions(const Outcome& outcome, Metrics& metrics) {
  std::vector<Nanos> times = outcome.completion_times;
  std::ranges::sort(times);
  metrics.set("completed_operations", real(times.size()));
  metrics.set("failed_operations", real(outcome.failed_operations));
  if (times.empty()) return;
  const auto percentile = [&](double part) {
    return micros(times[nearest_rank(part, times.size()) - 1]);
  };
  metrics.set("completion_p50_us", percentile(0.5));
  metrics.set("completion_p99_us", percentile(0.99));
  metrics.set("completion_p999_us", percentile(0.999));
  metrics.set("completion_max_us", percentile(1));
}

void measure_packets(const Record& record, Metrics& metrics) {
  const auto count = [&](uint64_t TransportTotals::* total) {
    return real(record.samples.back().totals.*total -
                record.samples[record.first_measured].totals.*total);
  };
  metrics.set("data_packets", count(&TransportTotals::data_packets));
  metrics.set("ack_packets", count(&TransportTotals::acks));
  metrics.set("retransmits", count(&TransportTotals::retransmits));
  metrics.set("retransmit_fraction",
              count(&TransportTotals::retransmits) / count(&TransportTotals::data_packets));
  metrics.set("spurious_retransmits", count(&TransportTotals::spurious_retransmits));
  metrics.set("timeout_retransmits", count(&TransportTotals::timeout_retransmits));
  metrics.set("marked_packets", real(record.links.marked));
  metrics.set("overflowed_packets", real(record.links.overflowed));
  metrics.set("lost_packets", real(record.links.lost));

  uint64_t deepest = 0;
  for (const Sample& sample : std::span(record.samples).subspan(record.first_measured + 1)) {
    deepest = std::max(deepest, std::ranges::max(sample.deepest_bytes));
  }
  metrics.set("queue_p50_bytes", depth_percentile(record, record.links.depth_counts, 0.5));
  metrics.set("queue_p99_bytes", depth_percentile(record, record.links.depth_counts, 0.99));
  metrics.set("queue_max_bytes", real(deepest));
  for (const auto& [name, hop] : {std::pair("leaf_up_p99_bytes", Hop::kLeafUp),
                                  std::pair("spine_down_p99_bytes", Hop::kSpineDown),
                                  std::pair("last_hop_p99_bytes", Hop::kLastHop)}) {
    const LinkStatistics::Depths& counts = record.links.hop_depth_counts[static_cast<size_t>(hop)];
    metrics.set(name, depth_percentile(record, counts, 0.99));
  }
}

std::vector<Delivery> by_size(const Record& record) {
  std::vector<Delivery> deliveries = record.outcome.deliveries;
  std::ranges::sort(deliveries, {}, &Delivery::bytes);
  return deliveries;
}

Decile summarise(std::span<const Delivery> rising) {
  std::vector<float> slowdowns(rising.size());
  std::ranges::transform(rising, slowdowns.begin(), &Delivery::slowdown);
  std::ranges::sort(slowdowns);
  return {rising.back().bytes, slowdowns[nearest_rank(0.5, rising.size()) - 1],
          slowdowns[nearest_rank(0.99, rising.size()) - 1]};
}

// The groups go by the workload's own quantiles, so that messages of one size are never split.
void measure_slowdowns(const Scenario& scenario, const Record& record, Metrics& metrics) {
  const std::vector<Delivery> all = by_size(record);
  const auto group = [&](const std::string& name, uint32_t least, uint32_t most) {
    const std::span members(std::ranges::lower_bound(all, least, {}, &Delivery::bytes),
                            std::ranges::upper_bound(all, most, {}, &Delivery::bytes));
    if (members.empty()) return;
    const Decile summary = summarise(members);
    metrics.set(name + "_slowdown_p50", summary.p50);
    metrics.set(name + "_slowdown_p99", summary.p99);
  };
  group("one_packet", 0, scenario.fabric.mtu);
  group("short", 0, size_at(scenario.workload, 0.5));
  group("long", size_at(scenario.workload, 0.9), UINT32_MAX);
  metrics.set("unfinished_messages", real(record.outcome.unfinished_messages));
}

std::optional<double> ratio_of(std::optional<double> value, std::optional<double> to) {
  return value && to ? std::optional(*value / *to) : std::nullopt;
}

}  // namespace

void Metrics::set(std::string_view name, std::optional<double> value) {
  if (value && std::isfinite(*value)) values_[std::string(name)] = *value;
}

std::optional<double> Metrics::operator[](std::string_view name) const {
  const auto found = values_.find(name);
  return found != values_.end() ? std::optional(found->second) : std::nullopt;
}

Metrics measure(const Scenario& scenario, const Record& record) {
  const Sample& first = record.samples[record.first_measured];
  const Sample& last = record.samples.back();
  const std::optional<Nanos> finished_at = record.outcome.finished_at;
  const double elapsed = real(finished_at.value_or(last.at) - first.at);
  const double delivered = real(last.totals.delivered_bytes - first.totals.delivered_bytes);
  const double capacity_per_ns =
      (last.capacity_bytes - first.capacity_bytes) / real(last.at - first.at);

  Metrics metrics;
  metrics.set("goodput_gbps", 8 * delivered / elapsed);
  metrics.set("utilization", delivered / elapsed / capacity_per_ns);
  metrics.set("measured_rtts", elapsed / real(scenario.fabric.round_trip));
  measure_completions(record.outcome, metrics);
  measure_packets(record, metrics);
  if (scenario.fabric.pause_bytes > 0) {
    metrics.set("pauses", real(record.links.pauses));
    metrics.set("host_pauses", real(record.links.host_pauses));
  }

  if (scenario.workload.is_finite()) {
    metrics.set("ideal_us", micros(record.ideal_time));
    if (finished_at) metrics.set("finish_us", micros(*finished_at));
    if (finished_at) metrics.set("efficiency", real(record.ideal_time) / real(*finished_at));
    return metrics;
  }
  const std::span<const uint64_t> shares = record.delivered_bytes;
  const uint32_t bystanding_pairs = scenario.workload.bystanders / 2;
  const auto aside = shares.last(bystanding_pairs * scenario.workload.connections);
  if (scenario.workload.pattern == Pattern::kPoisson) {
    measure_slowdowns(scenario, record, metrics);
  } else {
    metrics.set("jain_fairness", jain_index(shares.first(shares.size() - aside.size())));
    metrics.set("bystander_gbps",
                8 * real(std::reduce(aside.begin(), aside.end())) / elapsed / bystanding_pairs);
  }
  if (scenario.workload.join_at > 0ns) {
    const double fair = capacity_per_ns / scenario.fabric.mtu / real(record.delivered_bytes.size());
    if (const std::optional<Settling> worst = convergence(scenario, record, fair)) {
      metrics.set("convergence_rtts", worst->rounds);
      metrics.set("convergence_us", micros(worst->time));
    }
  }
  const auto timed =
      std::ranges::find_if(scenario.faults, [](const Fault& f) { return f.at > 0ns; });
  if (timed != scenario.faults.end()) {
    metrics.set("recovery_us", time_to_recover(scenario, record, timed->at));
    metrics.set("return_us", time_to_recover(scenario, record, timed->until));
  }
  return metrics;
}

std::vector<Decile> slowdown_by_size(const Record& record) {
  const std::vector<Delivery> all = by_size(record);
  std::vector<Decile> deciles;
  for (size_t i = 0; all.size() >= 10 && i < 10; ++i) {
    const size_t first = all.size() * i / 10;
    deciles.push_back(summarise(std::span(all).subspan(first, all.size() * (i + 1) / 10 - first)));
  }
  return deciles;
}

void rank_contenders(const Scenario& scenario, std::span<Metrics* const> contenders) {
  // The best among the contenders of one kind or, with none given, among all the rivals.
  const auto best = [&](std::string_view name, bool highest, std::optional<TransportKind> kind) {
    std::optional<double> found;
    for (size_t i = 0; i < contenders.size(); ++i) {
      const TransportSpec& transport = scenario.contenders[i].transport;
      const std::optional<double> value = (*contenders[i])[name];
      if (!value || (kind ? transport.kind != *kind : !transport.is_rival())) continue;
      if (!found || (*value > *found) == highest) found = value;
    }
    return found;
  };
  for (Metrics* each : contenders) {
    const auto against = [&](std::string_view name, std::optional<TransportKind> kind) {
      return ratio_of((*each)[name], best(name, false, kind));
    };
    if (scenario.workload.is_finite()) {
      each->set("speedup", ratio_of(1, against("finish_us", {})));
    } else if (scenario.workload.pattern != Pattern::kPoisson) {
      each->set("speedup", ratio_of((*each)["goodput_gbps"], best("goodput_gbps", true, {})));
    }
    each->set("p99_vs_homa", against("one_packet_slowdown_p99", TransportKind::kHoma));
    each->set("p99_gain_over_dctcp",
              ratio_of(1, against("short_slowdown_p99", TransportKind::kDctcp)));
    each->set("long_gain_over_dctcp",
              ratio_of(1, against("long_slowdown_p50", TransportKind::kDctcp)));
  }
}

void compare(const Scenario& scenario, const Metrics& reference, Metrics& metrics) {
  const bool lossless = scenario.compare == Reference::kLossless;
  metrics.set(lossless ? "lossless_utilization" : "one_plane_utilization",
              reference["utilization"]);
  if (reference["utilization"].value_or(0) < kLeastReferenceUtilization) return;
  const double ratio = *metrics["goodput_gbps"] / *reference["goodput_gbps"];
  metrics.set(lossless ? "goodput_vs_lossless" : "scaling_efficiency",
              lossless ? ratio : ratio / scenario.fabric.planes);
}

}  // namespace braid::sim
