#include "perf/sweep/results.h"

#include <algorithm>

#include "drivers/config/units.h"
#include "drivers/os/format.h"

namespace braid::sweep {

std::optional<Spread> Spread::of(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  const double median = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
  return Spread{median, values.front(), values.back()};
}

std::optional<Spread> Row::goodput_gbps() const {
  std::vector<double> rates(samples.size());
  std::ranges::transform(samples, rates.begin(), &Sample::gbps);
  return Spread::of(std::move(rates));
}

std::optional<Spread> Row::goodput_against(const Row& lossless) const {
  std::vector<double> shares(std::min(samples.size(), lossless.samples.size()));
  for (size_t i = 0; i < shares.size(); ++i) {
    shares[i] = 100 * samples[i].gbps() / lossless.samples[i].gbps();
  }
  return Spread::of(std::move(shares));
}

std::optional<Spread> Row::latency_us(uint32_t per_mille) const {
  std::vector<double> times;
  for (const Sample& sample : samples) {
    if (const auto time = sample.latency.percentile(per_mille)) times.push_back(*time);
  }
  return Spread::of(std::move(times));
}

Sample Row::total() const {
  Sample sum;
  for (const Sample& sample : samples) {
    sum.bytes += sample.bytes;
    sum.elapsed += sample.elapsed;
    sum.latency += sample.latency;
    sum.counts += sample.counts;
    sum.verified_bytes += sample.verified_bytes;
    sum.flows_used = std::max(sum.flows_used, sample.flows_used);
    sum.profile = sample.profile;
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
  if (point.is_braid()) text += " " + point.operation;
  if (!point.profile.empty()) text += ", " + point.profile;
  if (point.flows != 0) text += format(", {} flow{}", point.flows, point.flows == 1 ? "" : "s");
  text += ", " + format_size(point.size);
  if (point.delay > 0s) text += format(", {} delay", format_time(point.delay));
  text += format(", {:g}% loss", point.loss_percent);
  if (!point.burst.is_independent()) text += " in bursts of " + point.burst.to_string();
  return text;
}

std::string format_size(uint32_t bytes) {
  if (bytes % (1 << 20) == 0) return format("{} MiB", bytes >> 20);
  return bytes % (1 << 10) == 0 ? format("{} KiB", bytes >> 10) : format("{} B", bytes);
}

}  // namespace braid::sweep
