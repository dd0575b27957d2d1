#include "perf/sweep/options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "drivers/config/units.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "perf/sweep/sim_rig.h"
#include "transport/congestion/profile.h"

namespace braid::sweep {
namespace {

constexpr const char* kTime = "a time such as 50us or 2s";
constexpr const char* kSize = "a size such as 4096 or 64KiB";

// One packet, so that a short trial has enough samples for the tail.
constexpr uint32_t kUsualLatencySize = 4096;

// Whatever is too large stays so.
std::optional<uint32_t> parse_size(const std::string& text) {
  const std::optional<uint64_t> bytes = parse_bytes(text);
  return bytes ? std::optional<uint32_t>(std::min<uint64_t>(*bytes, UINT32_MAX)) : std::nullopt;
}

std::optional<uint32_t> parse_count(const std::string& text) {
  uint32_t count = 0;
  return absl::SimpleAtoi(text, &count) ? std::optional(count) : std::nullopt;
}

std::optional<double> parse_loss(const std::string& text) {
  return parse_number(std::string(absl::StripSuffix(text, "%")));
}

std::optional<std::string> parse_name(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

template <class Parser>
auto parsed(const char* flag, const std::string& text, Parser parse, const char* expected) {
  const auto value = parse(text);
  if (!value) throw UsageError(format("{} takes {}, not '{}'", flag, expected, text));
  return *value;
}

/// Replaces each point with one for each value in the list.
template <class Value, class Parser>
void vary(std::vector<Point>& points, Value Point::* field, const char* flag,
          const std::string& list, Parser parse, const char* expected) {
  std::vector<Value> values;
  for (const absl::string_view item : absl::StrSplit(list, ',')) {
    const std::string text(absl::StripAsciiWhitespace(item));
    const Value value = parsed(flag, text, parse, expected);
    if (std::ranges::count(values, value) > 0)
      throw UsageError(format("{} has {} twice", flag, text));
    values.push_back(value);
    if (points.size() * values.size() > Options::kMaxPoints) {
      throw UsageError(format("the lists make more than {} points", Options::kMaxPoints));
    }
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
  vary(all, &Point::operation, "--operation", operation, parse_name, "write, read or send");
  if (!profile.empty()) vary(all, &Point::profile, "--profile", profile, parse_name, "names");
  vary(all, &Point::flows, "--flows", flows, parse_count, "whole numbers");
  vary(all, &Point::size, "--size", size, parse_size, kSize);
  vary(all, &Point::delay, "--delay", delay, parse_time, kTime);
  vary(all, &Point::burst, "--burst", burst, Burst::parse, Burst::kExpected);
  vary(all, &Point::loss_percent, "--loss", loss, parse_loss, "percentages such as 0,0.1,1");
  for (const Point& point : all) {
    Trial{point, method()}.validate();
    if (sim) SimRig::validate({point, method()});
    // Only a daemon's own configuration can give a profile more flows.
    if (peer.empty() && settings.empty()) check_flows(point);
  }
  return all;
}

Method Options::method() const {
  uint32_t latency_bytes = parsed("--latency-size", latency_size, parse_size, kSize);
  // A list of sizes asks for the latency of each.
  if (latency_bytes == 0 && parse_size(size) > kUsualLatencySize) latency_bytes = kUsualLatencySize;
  return {.duration = parsed("--duration", duration, parse_time, kTime),
          .timeout = parsed("--timeout", timeout, parse_time, kTime),
          .depth = depth,
          .latency_size = latency_bytes,
          .shared_memory = shared_memory};
}

}  // namespace braid::sweep
