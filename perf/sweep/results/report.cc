#include "perf/sweep/results/report.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "drivers/os/format.h"

namespace braid::sweep {
namespace {

using Document = nlohmann::ordered_json;

constexpr std::array<std::pair<const char*, uint32_t>, 3> kPercentiles{
    {{"p50", 500}, {"p99", 990}, {"p999", 999}}};

// More digits would only be noise. A figure that a job printed has as many as it chose.
constexpr int kDigits = 5;
constexpr int kJobFigureDigits = 12;

Document figure(std::optional<double> value, int digits = kDigits) {
  if (!value || !std::isfinite(*value)) return {};
  return std::strtod(format("{:.{}g}", *value, digits).c_str(), nullptr);
}

Document ratio(double part, uint64_t whole) {
  return figure(whole > 0 ? std::optional(part / whole) : std::nullopt);
}

template <class T>
Document unless_empty(const T& value) {
  return value == T() ? Document() : Document(value);
}

using MaybeEstimate = std::optional<Estimate>;

void add_range(Document& json, const std::string& name, const MaybeEstimate& estimate,
               int digits = kDigits) {
  json[name + "_min"] = estimate ? figure(estimate->min, digits) : Document();
  json[name + "_max"] = estimate ? figure(estimate->max, digits) : Document();
}

void add_median(Document& json, const std::string& name, const MaybeEstimate& estimate,
                int digits = kDigits) {
  json[name] = estimate ? figure(estimate->median, digits) : Document();
  add_range(json, name, estimate, digits);
}

void add_interval(Document& json, const std::string& name, const MaybeEstimate& estimate,
                  int digits = kDigits) {
  const bool known = estimate && estimate->interval;
  json[name + "_low"] = known ? figure(estimate->interval->low, digits) : Document();
  json[name + "_high"] = known ? figure(estimate->interval->high, digits) : Document();
}

void add_counts(Document& json, const Counts& counts) {
  json["loss_seen_percent"] = ratio(100.0 * (counts.dropped + counts.overflows), counts.arrived);
  json["burst_seen"] = ratio(counts.dropped, counts.bursts);
  json["needed_retransmits_percent"] =
      ratio(100.0 * counts.needed_retransmits, counts.data_packets);
  json["spurious_retransmits_percent"] =
      ratio(100.0 * counts.spurious_retransmits, counts.data_packets);
  json["arrived_packets"] = counts.arrived;
  json["dropped_packets"] = counts.dropped;
  json["overflowed_packets"] = counts.overflows;
  json["data_packets"] = counts.data_packets;
  json["needed_retransmits"] = counts.needed_retransmits;
  json["spurious_retransmits"] = counts.spurious_retransmits;
}

Document summary_of(const Sample& sample) {
  Document json{{"goodput_gbps", figure(sample.gbps())},
                {"bytes", sample.bytes},
                {"seconds", figure(sample.elapsed / 1.0s)},
                {"latency_samples", sample.latency.samples()}};
  for (const auto& [name, per_mille] : kPercentiles) {
    json[format("latency_{}_us", name)] = figure(sample.latency.percentile(per_mille));
  }
  add_counts(json, sample.counts);
  json["of_lossless_percent"] = figure(sample.share_of_lossless());
  if (sample.job_figure) json["job_figure"] = *sample.job_figure;
  return json;
}

void add_job(Document& json, const Row& row, const Sample& total) {
  const MaybeEstimate seconds = row.estimate([](const Sample& run) { return run.elapsed / 1.0s; });
  const MaybeEstimate picked = row.estimate([](const Sample& run) { return run.job_figure; });
  add_median(json, "job_seconds", seconds);
  add_interval(json, "job_seconds", seconds);
  add_median(json, "job_figure", picked, kJobFigureDigits);
  add_interval(json, "job_figure", picked, kJobFigureDigits);
  const size_t runs = std::max<size_t>(row.samples.size(), 1);
  const auto timeouts = total.counters.find("tx_timeout_retransmits");
  json["megabytes_per_run"] = ratio(total.bytes / 1e6, runs);
  json["timeouts_per_run"] = ratio(timeouts != total.counters.end() ? timeouts->second : 0, runs);
  json["counters"] = total.counters;
}

// New fields go last, since they are the columns of the CSV file too.
Document summary_of(const Row& row, const Method& method, double precision) {
  const Point& point = row.point;
  const Trial trial{point, method};
  const Sample total = row.total();
  Document json{{"transport", point.is_kernel_tcp() ? "tcp-" + point.transport : point.transport},
                {"operation", unless_empty(point.operation)},
                {"profile", unless_empty(total.profile.empty() ? point.profile : total.profile)},
                {"flows", point.is_braid() && !point.is_job() ? Document(point.flows) : Document()},
                {"size_bytes", unless_empty(point.size)},
                {"delay_us", point.delay / 1.0us},
                {"burst", point.burst.packets},
                {"loss_percent", point.loss_percent},
                {"outcome", name_of(row.outcome())},
                {"repeats", row.samples.size()}};
  const MaybeEstimate goodput = row.estimate([](const Sample& sample) { return sample.gbps(); });
  const MaybeEstimate share = row.share_of_lossless();
  add_median(json, "goodput_gbps", goodput);
  add_median(json, "of_lossless_percent", share);
  json["latency_size_bytes"] = unless_empty(trial.latency_size());
  json["latency_samples"] = total.latency.samples();
  for (const auto& percentile : kPercentiles) {
    const std::string name = format("latency_{}_us", percentile.first);
    const auto time = [&](const Sample& each) {
      return each.latency.percentile(percentile.second);
    };
    json[name] = row.failure ? Document() : figure(time(total));
    add_range(json, name, row.estimate(time));
  }
  add_counts(json, total.counts);
  json["depth"] = point.is_kernel_tcp() || point.is_job() ? Document() : Document(trial.depth());
  json["flows_used"] = unless_empty(total.flows_used);
  json["verified_bytes"] = total.verified_bytes;
  json["burst_us"] = point.burst.time / 1.0us;
  json["rate_gbps"] = point.rate_gbps;
  json["reorder_percent"] = point.reorder_percent;
  json["qps"] = point.is_job() ? Document() : Document(point.qps);
  json["reordered_packets"] = total.counts.reordered;
  add_interval(json, "goodput_gbps", goodput);
  add_interval(json, "of_lossless_percent", share);
  json["goodput_gbps_overall"] = goodput ? figure(total.gbps()) : Document();
  const std::optional<Verdict> verdict = row.verdict(precision);
  json["verdict"] = verdict ? Document(name_of(*verdict)) : Document();
  json["failure"] = unless_empty(total.failure);
  if (point.is_job()) add_job(json, row, total);
  json["samples"] = Document::array();
  for (const Sample& sample : row.samples) json["samples"].push_back(summary_of(sample));
  return json;
}

std::string csv_cell(const Document& value) {
  if (!value.is_string()) return value.is_null() ? "" : value.dump();
  std::string text = value;
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

}  // namespace

Document summarize(const std::vector<Row>& rows, const Method& method, double precision) {
  Document points = Document::array();
  for (const Row& row : rows) {
    if (row.was_tried()) points.push_back(summary_of(row, method, precision));
  }
  return points;
}

std::string as_csv(const Document& points) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : points.front().items()) {
    if (!value.is_structured()) keys.push_back(key);
  }
  std::string text = format("{}\n", fmt::join(keys, ","));
  for (const Document& point : points) {
    for (const std::string& key : keys) text += csv_cell(point.at(key)) + ',';
    text.back() = '\n';
  }
  return text;
}

}  // namespace braid::sweep
