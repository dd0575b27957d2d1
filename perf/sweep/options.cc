#include "perf/sweep/options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "drivers/config/units.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "perf/sweep/pattern.h"
#include "perf/sweep/rigs/sim_rig.h"
#include "transport/congestion/profile.h"

namespace braid::sweep {
namespace {

constexpr const char* kTime = "a time such as 50us or 2s";
constexpr const char* kPercentages = "percentages such as 0,0.1,1";
constexpr const char* kSize = "a size such as 4096 or 64KiB";

// One packet, so that a short trial has enough samples for the tail.
constexpr uint32_t kUsualLatencySize = 4096;

// A turn is short, so that the host's speed seldom changes between two. With a delay it is longer,
// so that the windows have opened.
constexpr Nanos kLongestUsualDuration = 500ms;
constexpr int kDelaysInATurn = 1000;

constexpr Nanos kUsualBudget = 120s;
constexpr Nanos kUsualJobBudget = 600s;
constexpr Nanos kLongestJob = 12h;
constexpr Nanos kLongestBudget = 168h;

// Whatever is too large stays so.
std::optional<uint32_t> parse_size(const std::string& text) {
  const std::optional<uint64_t> bytes = parse_bytes(text);
  return bytes ? std::optional<uint32_t>(std::min<uint64_t>(*bytes, UINT32_MAX)) : std::nullopt;
}

std::optional<uint32_t> parse_count(const std::string& text) {
  uint32_t count = 0;
  return absl::SimpleAtoi(text, &count) ? std::optional(count) : std::nullopt;
}

std::optional<double> parse_percentage(const std::string& text) {
  return parse_number(std::string(absl::StripSuffix(text, "%")));
}

std::optional<std::string> parse_name(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

template <class Parser>
auto parsed(const char* flag, const std::string& text, Parser parse, const char* expected) {
  const auto value = parse(text);
  if (!value) throw UsageError(format("{} takes {}, not '{}'", flag, expected, printable(text)));
  return *value;
}

/// The values of a list with commas, which has at most `most`, and none twice.
template <class Parser>
auto parsed_list(const char* flag, const std::string& list, Parser parse, const char* expected,
                 size_t most = Options::kMaxPoints) {
  std::vector<decltype(parsed(flag, list, parse, expected))> values;
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    const std::string text(absl::StripAsciiWhitespace(item));
    const auto value = parsed(flag, text, parse, expected);
    if (std::ranges::count(values, value) > 0) {
      throw UsageError(format("{} has {} twice", flag, printable(text)));
    }
    if (values.size() == most) throw UsageError(format("{} takes at most {} values", flag, most));
    values.push_back(value);
  }
  return values;
}

/// Replaces each point with one for each of the values.
template <class Value>
void vary(std::vector<Point>& points, Value Point::* field, const std::vector<Value>& values) {
  if (points.size() * values.size() > Options::kMaxPoints) {
    throw UsageError(format("the lists make more than {} points", Options::kMaxPoints));
  }
  for (Point point : std::exchange(points, {})) {
    for (const Value& value : values) {
      point.*field = value;
      points.push_back(point);
    }
  }
}

void check_flows(const Point& point) {
  const std::optional<Profile> profile =
      builtin_profile(point.profile.empty() ? "default" : point.profile, kIdealHost);
  if (!profile || point.flows <= profile->tx_flows) return;
  throw UsageError(format("--flows is at most {}, the tx_flows of the profile {}, not {}",
                          profile->tx_flows, profile->name, point.flows));
}

}  // namespace

std::vector<Point> Options::points() const {
  std::vector<Point> all(1);
  vary(all, &Point::rate_gbps,
       parsed_list("--rate", rate, parse_gbps, "rates such as 8G or 500M", kMaxRates));
  if (job.empty()) {
    vary(all, &Point::operation,
         parsed_list("--operation", operation, parse_name, "write, read or send"));
    if (!profile.empty()) {
      vary(all, &Point::profile, parsed_list("--profile", profile, parse_name, "names"));
    }
    vary(all, &Point::qps, parsed_list("--qps", qps, parse_count, "whole numbers"));
    vary(all, &Point::flows, parsed_list("--flows", flows, parse_count, "whole numbers"));
    vary(all, &Point::size, parsed_list("--size", size, parse_size, kSize));
  }
  vary(all, &Point::delay, parsed_list("--delay", delay, parse_time, kTime));
  vary(all, &Point::reorder_percent,
       parsed_list("--reorder", reorder, parse_percentage, kPercentages));
  vary(all, &Point::burst, parsed_list("--burst", burst, Burst::parse, Burst::kExpected));
  vary(all, &Point::loss_percent, parsed_list("--loss", loss, parse_percentage, kPercentages));
  const Method how = method();
  for (const Point& point : all) {
    point.validate_faults();
    if (!job.empty()) continue;
    Trial{point, how}.validate();
    if (sim) SimRig::validate({point, how});
    // Only a daemon's own configuration can give a profile more flows.
    if (peer.empty() && !lab && settings.empty()) check_flows(point);
  }
  return all;
}

Method Options::method() const {
  const Nanos limit = parsed("--timeout", timeout, parse_time, kTime);
  if (!job.empty()) {
    if (limit < 1ms || limit > kLongestJob) throw UsageError("--timeout is from 1ms to 12 hours");
    if (!pattern.empty()) const Pattern proof_that_it_compiles(pattern);
    return {.timeout = limit};
  }
  const Nanos longest_delay = std::min<Nanos>(
      std::ranges::max(parsed_list("--delay", delay, parse_time, kTime)), kLongestUsualDuration);
  const Nanos usual_duration =
      std::clamp(longest_delay * kDelaysInATurn, Method().duration, kLongestUsualDuration);
  uint32_t latency_bytes = parsed("--latency-size", latency_size, parse_size, kSize);
  // A list of sizes asks for the latency of each.
  if (latency_bytes == 0 && parse_size(size) > kUsualLatencySize) latency_bytes = kUsualLatencySize;
  return {.duration =
              duration.empty() ? usual_duration : parsed("--duration", duration, parse_time, kTime),
          .timeout = limit,
          .depth = depth,
          .latency_size = latency_bytes,
          .shared_memory = shared_memory};
}

Effort Options::effort() const {
  Effort chosen{.precision = parsed("--precision", precision, parse_percentage, "a percentage")};
  if (chosen.precision < 0.01 || chosen.precision > 50) {
    throw UsageError("--precision is from 0.01 to 50 percent");
  }
  if (repeats != 0) chosen.most_repeats = repeats;
  if (!budget.empty()) {
    chosen.budget = parsed("--budget", budget, parse_time, "a time such as 300s");
    if (chosen.budget > kLongestBudget) throw UsageError("--budget is at most a week");
  } else if (repeats == 0) {
    chosen.budget = job.empty() ? kUsualBudget : kUsualJobBudget;
    if (job.empty()) chosen.assured_rounds = Estimate::kFewestForInterval;
  }
  return chosen;
}

std::vector<std::string> Options::peers() const {
  std::vector<std::string> all = parsed_list("--peer", peer, parse_name, "addresses", kMaxPeers);
  if (job.empty() && all.size() > 1) {
    throw UsageError("--peer takes one address, unless a job is swept");
  }
  return all;
}

}  // namespace braid::sweep
