#include "perf/sweep/report.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>

#include "drivers/os/format.h"

namespace braid::sweep {
namespace {

using Document = nlohmann::ordered_json;

constexpr std::array<std::pair<const char*, uint32_t>, 3> kPercentiles{
    {{"p50", 500}, {"p99", 990}, {"p999", 999}}};

// More digits would only be noise.
Document figure(std::optional<double> value) {
  return value ? Document(std::stod(format("{:.5g}", *value))) : Document();
}

Document ratio(double part, uint64_t whole) {
  return figure(whole > 0 ? std::optional(part / whole) : std::nullopt);
}

template <class T>
Document unless_empty(const T& value) {
  return value == T() ? Document() : Document(value);
}

void add_range(Document& json, const std::string& name, const std::optional<Spread>& spread) {
  json[name + "_min"] = spread ? figure(spread->min) : Document();
  json[name + "_max"] = spread ? figure(spread->max) : Document();
}

void add_spread(Document& json, const std::string& name, const std::optional<Spread>& spread) {
  json[name] = spread ? figure(spread->median) : Document();
  add_range(json, name, spread);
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
  return json;
}

Document summary_of(const Row& row, const Row* lossless, const Method& method) {
  const Point& point = row.point;
  const Trial trial{point, method};
  const Sample total = row.total();
  Document json{{"transport", point.is_kernel_tcp() ? "tcp-" + point.transport : point.transport},
                {"operation", unless_empty(point.operation)},
                {"profile", unless_empty(total.profile.empty() ? point.profile : total.profile)},
                {"flows", point.is_braid() ? Document(point.flows) : Document()},
                {"size_bytes", point.size},
                {"delay_us", point.delay / 1.0us},
                {"burst", point.burst.packets},
                {"loss_percent", point.loss_percent},
                {"outcome", row.stalled ? "nothing moved" : "measured"},
                {"repeats", row.samples.size()}};
  add_spread(json, "goodput_gbps", row.goodput_gbps());
  add_spread(json, "of_lossless_percent",
             lossless != nullptr ? row.goodput_against(*lossless) : std::nullopt);
  json["latency_size_bytes"] = trial.latency_size();
  json["latency_samples"] = total.latency.samples();
  for (const auto& [percentile, per_mille] : kPercentiles) {
    const std::string name = format("latency_{}_us", percentile);
    json[name] = figure(total.latency.percentile(per_mille));
    add_range(json, name, row.latency_us(per_mille));
  }
  add_counts(json, total.counts);
  json["depth"] = point.is_kernel_tcp() ? Document() : Document(trial.depth());
  json["flows_used"] = unless_empty(total.flows_used);
  json["verified_bytes"] = total.verified_bytes;
  json["burst_us"] = point.burst.time / 1.0us;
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

std::string three_digits(const Document& value) {
  if (value.is_null()) return "-";
  const double number = value;
  if (number >= 1) return format("{:.{}f}", number, number >= 99.95 ? 0 : number >= 9.995 ? 1 : 2);
  return number == 0 ? "0" : number < 1e-4 ? format("{:.6f}", number) : format("{:#.2g}", number);
}

/// A column of the table: two lines of heading, and then the points.
using Column = std::vector<std::string>;

std::string show_setting(const std::string& key, const Document& value) {
  if (value.is_null()) return "-";
  if (value.is_string()) return value;
  if (key == "size_bytes") return format_size(value);
  if (key == "flows" && value == 0) return "all";
  return format("{:g}", value.get<double>());
}

// Only those in which the points differ, and always the first and the last.
std::vector<Column> setting_columns(const Document& points) {
  constexpr std::array<std::array<const char*, 3>, 9> kSettings{{{"transport", "", "transport"},
                                                                 {"operation", "", "operation"},
                                                                 {"profile", "", "profile"},
                                                                 {"flows", "", "flows"},
                                                                 {"size_bytes", "", "size"},
                                                                 {"delay_us", "delay", "us"},
                                                                 {"burst", "", "burst"},
                                                                 {"burst_us", "burst", "us"},
                                                                 {"loss_percent", "loss", "%"}}};
  std::vector<Column> columns;
  for (const auto& setting : kSettings) {
    const auto& [key, above, below] = setting;
    Column column{above, below};
    bool shown = &setting == &kSettings.front() || &setting == &kSettings.back();
    for (const Document& point : points) {
      column.push_back(show_setting(key, point.at(key)));
      shown |= !point.at(key).is_null() && point.at(key) != points.front().at(key);
    }
    if (shown) columns.push_back(std::move(column));
  }
  return columns;
}

std::vector<Column> figure_columns(const Document& points) {
  constexpr std::array<std::array<const char*, 3>, 10> kFigures{
      {{"loss_seen_percent", "seen", "%"},
       {"goodput_gbps", "median", "Gb/s"},
       {"goodput_gbps_min", "min", "Gb/s"},
       {"goodput_gbps_max", "max", "Gb/s"},
       {"of_lossless_percent", "% of", "lossless"},
       {"latency_p50_us", "p50", "us"},
       {"latency_p99_us", "p99", "us"},
       {"latency_p999_us", "p99.9", "us"},
       {"needed_retransmits_percent", "resent %", "needed"},
       {"spurious_retransmits_percent", "resent %", "spurious"}}};
  std::vector<Column> columns;
  for (const auto& [key, above, below] : kFigures) {
    Column& column = columns.emplace_back(Column{above, below});
    for (const Document& point : points) column.push_back(three_digits(point.at(key)));
  }
  Column& remarks = columns.emplace_back(2);
  for (const Document& point : points) {
    remarks.push_back(point.at("outcome") == "measured" ? "" : point.at("outcome"));
  }
  return columns;
}

}  // namespace

Document summarize(const std::vector<Row>& rows, const Method& method) {
  Document points = Document::array();
  for (const Row& row : rows) {
    if (!row.stalled && row.samples.empty()) continue;
    points.push_back(summary_of(row, find_lossless(rows, row), method));
  }
  return points;
}

std::string as_csv(const Document& points) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : points.front().items()) {
    if (!value.is_array()) keys.push_back(key);
  }
  std::string text = format("{}\n", fmt::join(keys, ","));
  for (const Document& point : points) {
    for (const std::string& key : keys) text += csv_cell(point.at(key)) + ',';
    text.back() = '\n';
  }
  return text;
}

std::string as_table(const Document& points) {
  std::vector<Column> columns = setting_columns(points);
  std::ranges::move(figure_columns(points), std::back_inserter(columns));
  std::vector<std::string> lines(columns.front().size());
  for (const Column& column : columns) {
    const size_t width = std::ranges::max(column, {}, &std::string::size).size();
    for (size_t i = 0; i < lines.size(); ++i) {
      lines[i] += &column == &columns.front() ? format("{:<{}}", column[i], width)
                                              : format("  {:>{}}", column[i], width);
    }
  }
  for (std::string& line : lines) absl::StripTrailingAsciiWhitespace(&line);
  return format("{}\n", fmt::join(lines, "\n"));
}

}  // namespace braid::sweep
