#include "perf/sweep/results/table.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "drivers/os/format.h"
#include "perf/sweep/results/results.h"

namespace braid::sweep {
namespace {

using Document = nlohmann::ordered_json;

/// Two lines of heading, and then the points.
using Column = std::vector<std::string>;

/// A column's field, its heading, and how it shows a point.
struct Field {
  std::string key;
  const char* above;
  const char* below;
  std::string (*show)(const Document& point, const std::string& key);
};

std::string setting(const Document& point, const std::string& key) {
  const Document& value = point.at(key);
  if (value.is_null()) return "-";
  if (value.is_string()) return printable(value.get<std::string>());
  if (key == "size_bytes") return format_size(value);
  if (key == "flows" && value == 0) return "all";
  if (key == "rate_gbps" && value == 0) return "none";
  return format("{:g}", value.get<double>());
}

std::string three_digits(const Document& point, const std::string& key) {
  if (point.at(key).is_null()) return "-";
  const double number = point.at(key);
  if (number >= 1) return format("{:.{}f}", number, number >= 99.95 ? 0 : number >= 9.995 ? 1 : 2);
  return number == 0 ? "0" : number < 1e-4 ? format("{:.6f}", number) : format("{:#.2g}", number);
}

std::string interval(const Document& point, const std::string& key) {
  const bool is_trivial = key == "of_lossless_percent" && point.at("loss_percent") == 0;
  if (point.at(key + "_low").is_null() || is_trivial) return "-";
  return three_digits(point, key + "_low") + "-" + three_digits(point, key + "_high");
}

// A share that is noise is left out, so that nobody quotes it.
std::string share(const Document& point, const std::string& key) {
  const bool is_noise = point.at("verdict") == name_of(Verdict::kNoise);
  return is_noise && point.at("loss_percent") > 0 ? "-" : three_digits(point, key);
}

// A note under the table tells of too few repeats.
std::string remark(const Document& point, const std::string& key) {
  const Document& verdict = point.at(key);
  if (verdict.is_null()) return point.at("outcome");
  return verdict == name_of(Verdict::kTight) || verdict == name_of(Verdict::kTooFew) ? "" : verdict;
}

// Only those in which the points differ, and always the first and the last.
std::vector<Field> setting_fields(const Document& points) {
  std::vector<Field> fields{{"transport", "", "transport", setting},
                            {"rate_gbps", "link", "Gb/s", setting},
                            {"operation", "", "operation", setting},
                            {"profile", "", "profile", setting},
                            {"qps", "", "QPs", setting},
                            {"flows", "", "flows", setting},
                            {"size_bytes", "", "size", setting},
                            {"delay_us", "delay", "us", setting},
                            {"reorder_percent", "reorder", "%", setting},
                            {"burst", "", "burst", setting},
                            {"burst_us", "burst", "us", setting},
                            {"loss_percent", "loss", "%", setting}};
  std::erase_if(fields, [&](const Field& field) {
    const auto differs = [&](const Document& point) {
      return !point.at(field.key).is_null() && point.at(field.key) != points.front().at(field.key);
    };
    return field.key != "transport" && field.key != "loss_percent" &&
           std::ranges::none_of(points, differs);
  });
  return fields;
}

std::vector<Field> fields_of(const Document& points) {
  const bool is_job = points.front().contains("job_seconds");
  const bool has_figure = is_job && std::ranges::any_of(points, [](const Document& point) {
                            return !point.at("job_figure").is_null();
                          });
  std::vector<Field> fields = setting_fields(points);
  const auto add_estimate = [&](const Field& median) {
    fields.insert(fields.end(), {median, {median.key, "95%", "interval", interval}});
  };
  fields.push_back({"loss_seen_percent", "seen", "%", three_digits});
  add_estimate(is_job ? Field{"job_seconds", "time", "s", three_digits}
                      : Field{"goodput_gbps", "median", "Gb/s", three_digits});
  if (has_figure) add_estimate({"job_figure", "", "figure", three_digits});
  add_estimate({"of_lossless_percent", "% of", "lossless", share});
  fields.push_back({"repeats", "", "n", setting});
  if (is_job) {
    fields.insert(fields.end(), {{"megabytes_per_run", "MB", "a run", three_digits},
                                 {"timeouts_per_run", "timeouts", "a run", three_digits}});
  } else {
    fields.insert(fields.end(), {{"latency_p50_us", "p50", "us", three_digits},
                                 {"latency_p99_us", "p99", "us", three_digits},
                                 {"latency_p999_us", "p99.9", "us", three_digits}});
  }
  fields.insert(fields.end(),
                {{"needed_retransmits_percent", "resent %", "needed", three_digits},
                 {"spurious_retransmits_percent", "resent %", "spurious", three_digits},
                 {"verdict", "", "", remark}});
  return fields;
}

}  // namespace

std::string as_table(const Document& points) {
  std::vector<std::string> lines(2 + points.size());
  const std::vector<Field> fields = fields_of(points);
  for (const Field& field : fields) {
    Column column{field.above, field.below};
    for (const Document& point : points) column.push_back(field.show(point, field.key));
    const size_t width = std::ranges::max(column, {}, &std::string::size).size();
    const bool is_text = &field == &fields.front() || &field == &fields.back();
    for (size_t i = 0; i < lines.size(); ++i) {
      lines[i] +=
          is_text ? format("{:<{}}  ", column[i], width) : format("{:>{}}  ", column[i], width);
    }
  }
  for (std::string& line : lines) absl::StripTrailingAsciiWhitespace(&line);
  return format("{}\n", fmt::join(lines, "\n"));
}

}  // namespace braid::sweep
