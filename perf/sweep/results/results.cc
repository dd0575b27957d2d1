#include "perf/sweep/results/results.h"

#include <algorithm>
#include <array>

#include "drivers/config/units.h"
#include "drivers/os/format.h"

namespace braid::sweep {
namespace {

// Other programs on the daemons count too, so one run without packets is proof enough.
bool carried_nothing(const Row& row) {
  return row.point.is_job() && std::ranges::any_of(row.samples, [](const Sample& sample) {
           return sample.counts.data_packets == 0;
         });
}

/// The row's speeds as shares of lossless or, where it has none, of their own median.
std::optional<Estimate> percentages_of(const Row& row) {
  if (const auto share = row.share_of_lossless(); share && row.point.loss_percent > 0) return share;
  const auto speed = row.estimate([](const Sample& each) { return each.speed(); });
  if (!speed) return std::nullopt;
  return row.estimate([&](const Sample& each) { return 100 * each.speed() / speed->median; });
}

}  // namespace

void Row::add(Sample sample) {
  if (sample.outcome == Outcome::kMeasured) return samples.push_back(std::move(sample));
  failure = std::move(sample);
  samples.clear();
}

std::optional<Estimate> Row::estimate(
    absl::FunctionRef<std::optional<double>(const Sample&)> figure) const {
  std::vector<double> values;
  for (const Sample& sample : samples) {
    if (const std::optional<double> value = figure(sample)) values.push_back(*value);
  }
  return Estimate::of(std::move(values));
}

std::optional<Estimate> Row::share_of_lossless() const {
  if (carried_nothing(*this)) return std::nullopt;
  return estimate([](const Sample& sample) { return sample.share_of_lossless(); });
}

std::optional<Verdict> Row::verdict(double precision) const {
  if (samples.empty()) return std::nullopt;
  if (carried_nothing(*this)) return Verdict::kNoTraffic;
  const std::optional<Estimate> percent = percentages_of(*this);
  return percent ? judge(*percent, precision) : Verdict::kNoise;
}

bool Row::needs_repeats(double precision) const {
  if (carried_nothing(*this)) return false;
  const std::optional<Estimate> percent = percentages_of(*this);
  return !percent || !is_settled(*percent, precision);
}

Sample Row::total() const {
  if (failure) return *failure;
  Sample sum;
  for (const Sample& sample : samples) {
    sum.bytes += sample.bytes;
    sum.elapsed += sample.elapsed;
    sum.latency += sample.latency;
    sum.counts += sample.counts;
    sum.verified_bytes += sample.verified_bytes;
    sum.flows_used = std::max(sum.flows_used, sample.flows_used);
    sum.profile = sample.profile;
    for (const auto& [name, value] : sample.counters) sum.counters[name] += value;
  }
  return sum;
}

const Row* find_lossless(const std::vector<Row>& rows, const Row& row) {
  Point wanted = row.point;
  wanted.loss_percent = 0;
  const auto found = std::ranges::find(rows, wanted, &Row::point);
  return found != rows.end() ? &*found : nullptr;
}

std::string describe(const Point& point) {
  std::string text = point.is_kernel_tcp() ? "tcp " + point.transport : point.transport;
  if (point.is_braid()) text = point.is_job() ? "the job" : text + " " + point.operation;
  if (!point.profile.empty()) text += ", " + printable(point.profile);
  if (point.qps != 1)
    text += format(", {} {}", point.qps, point.is_braid() ? "QPs" : "connections");
  if (point.flows != 0) text += format(", {} flow{}", point.flows, point.flows == 1 ? "" : "s");
  if (!point.is_job()) text += ", " + format_size(point.size);
  if (point.rate_gbps > 0) text += format(", {:g} Gb/s link", point.rate_gbps);
  if (point.reorder_percent > 0) text += format(", {:g}% reordered", point.reorder_percent);
  if (point.delay > 0s) text += format(", {} delay", format_time(point.delay));
  text += format(", {:g}% loss", point.loss_percent);
  if (!point.burst.is_independent()) text += " in bursts of " + point.burst.to_string();
  return text;
}

const char* name_of(Outcome outcome) {
  constexpr std::array kNames{"measured",   "nothing moved", "QP failed",
                              "job failed", "timed out",     "no figure"};
  return kNames.at(static_cast<size_t>(outcome));
}

const char* name_of(Verdict verdict) {
  constexpr std::array kNames{"tight", "rough", "too few repeats", "noise", "no bytes on Braid"};
  return kNames.at(static_cast<size_t>(verdict));
}

std::string format_size(uint32_t bytes) {
  if (bytes % (1 << 20) == 0) return format("{} MiB", bytes >> 20);
  return bytes % (1 << 10) == 0 ? format("{} KiB", bytes >> 10) : format("{} B", bytes);
}

}  // namespace braid::sweep
