#include "perf/sim/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::sim {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<const char*, kHops> kHopNames{"host_up",   "leaf_up",    "spine_up",
                                                   "core_down", "spine_down", "last_hop"};

const MetricInfo& info_of(std::string_view name) {
  return *std::ranges::find(kMetrics, name, &MetricInfo::name);
}

double gbps(double bytes, const Sample& from, const Sample& to) {
  return 8 * bytes / static_cast<double>((to.at - from.at).count());
}

double micros(Nanos time) { return static_cast<double>(time.count()) / 1000; }

// Hosts queue nothing, so the first hop has no column.
std::string fabric_csv(std::span<const Sample> samples) {
  std::string csv = "time_us,goodput_gbps,capacity_gbps,data_packets,retransmits";
  for (size_t hop = 1; hop < kHops; ++hop) csv += format(",queue_{}_bytes", kHopNames[hop]);
  for (size_t i = 1; i < samples.size(); ++i) {
    const Sample& from = samples[i - 1];
    const Sample& to = samples[i];
    const auto delivered =
        static_cast<double>(to.totals.delivered_bytes - from.totals.delivered_bytes);
    csv += format("\n{:.3f},{:.3f},{:.3f},{},{}", micros(to.at), gbps(delivered, from, to),
                  gbps(to.capacity_bytes - from.capacity_bytes, from, to),
                  to.totals.data_packets - from.totals.data_packets,
                  to.totals.retransmits - from.totals.retransmits);
    for (size_t hop = 1; hop < kHops; ++hop) csv += format(",{}", to.deepest_bytes[hop]);
  }
  return csv + '\n';
}

std::string connections_csv(std::span<const Sample> samples) {
  std::string csv = "time_us,connection,goodput_gbps,window_packets\n";
  for (size_t i = 1; i < samples.size(); ++i) {
    const Sample& from = samples[i - 1];
    const Sample& to = samples[i];
    for (size_t id = 0; id < to.followed.size(); ++id) {
      const auto delivered =
          static_cast<double>(to.followed[id].delivered_bytes - from.followed[id].delivered_bytes);
      csv += format("{:.3f},{},{:.3f},{}\n", micros(to.at), id, gbps(delivered, from, to),
                    to.followed[id].window);
    }
  }
  return csv;
}

}  // namespace

std::string format_metric(std::string_view name, std::optional<double> value) {
  return value ? format("{:.{}f}", *value, info_of(name).decimals) : "none";
}

std::string format_target(const Target& target) {
  return format("at {} {}", target.is_ceiling ? "most" : "least", target.bound);
}

Json target_json(const Target& target, std::optional<double> value) {
  return {{"metric", target.metric},
          {"value", value ? Json(*value) : Json()},
          {target.is_ceiling ? "at_most" : "at_least", target.bound},
          {"met", target.is_met_by(value)}};
}

// A file's name need not be UTF-8.
std::string to_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string text_report(const Scenario& scenario, const Metrics& metrics) {
  std::string text = format("{} (simulated; profile {}; seed {})\n", scenario.name,
                            scenario.profile.name, scenario.seed);
  if (!scenario.description.empty()) text += scenario.description + '\n';
  text += '\n';
  for (const auto& [name, decimals] : kMetrics) {
    std::string verdicts;
    for (const Target& target : scenario.targets) {
      if (target.metric != name) continue;
      verdicts += format("   {}: {}", format_target(target),
                         target.is_met_by(metrics[name]) ? "met" : "MISSED");
    }
    if (!metrics[name] && verdicts.empty()) continue;
    text += format("  {:<22}{:>12}{}\n", name, format_metric(name, metrics[name]), verdicts);
  }
  return text;
}

std::string json_report(const Scenario& scenario, const Metrics& metrics) {
  Json report{{"scenario", scenario.name},        {"simulated", true},
              {"profile", scenario.profile.name}, {"seed", scenario.seed},
              {"metrics", Json::object()},        {"targets", Json::array()}};
  for (const auto& [name, decimals] : kMetrics) {
    const std::optional<double> value = metrics[name];
    if (!value) continue;
    const auto whole = static_cast<int64_t>(*value);
    report["metrics"][name] =
        decimals == 0 && static_cast<double>(whole) == *value ? Json(whole) : Json(*value);
  }
  for (const Target& target : scenario.targets) {
    report["targets"].push_back(target_json(target, metrics[target.metric]));
  }
  return to_text(report);
}

void write_series(const Scenario& scenario, const Result& result,
                  const std::filesystem::path& out) {
  write_file(out / "result.json", json_report(scenario, result.metrics));
  write_file(out / "fabric.csv", fabric_csv(result.samples));
  write_file(out / "connections.csv", connections_csv(result.samples));
}

}  // namespace braid::sim
