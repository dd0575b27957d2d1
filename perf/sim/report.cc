#include "perf/sim/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::sim {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<const char*, kHops> kHopNames{"host_up",   "leaf_up",    "spine_up",
                                                   "core_down", "spine_down", "last_hop"};

constexpr std::array kBalancingNames{"ecmp", "flowlet", "packet"};

// Without its contender, if it has one.
const MetricInfo& info_of(std::string_view name) {
  return *std::ranges::find(kMetrics, name.substr(name.find('.') + 1), &MetricInfo::name);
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

// The tables of the contenders one after another, with a column that says whose each row is.
std::string joined_csv(const Scenario& scenario, const Result& result,
                       std::string (*table_of)(const Result&)) {
  const bool alone = scenario.contenders.empty();
  std::string csv;
  for (size_t i = 0; i < (alone ? 1 : result.contenders.size()); ++i) {
    std::istringstream rows(table_of(alone ? result : result.contenders[i]));
    const std::string name = alone ? scenario.transport.name() : scenario.contenders[i].name;
    std::string row;
    std::getline(rows, row);
    if (i == 0) csv = "contender," + row + '\n';
    while (std::getline(rows, row)) csv += format("{},{}\n", name, row);
  }
  return csv;
}

std::string slowdown_csv(const Result& result) {
  std::string csv = "longest_bytes,slowdown_p50,slowdown_p99\n";
  for (const auto& [bytes, p50, p99] : result.slowdowns)
    csv += format("{},{:.3f},{:.3f}\n", bytes, p50, p99);
  return csv;
}

const char* verdict(const Target& target, const Metrics& metrics) {
  return target.is_met_by(metrics[target.metric]) ? "met" : "MISSED";
}

const char* balancing_of(const Contender& contender) {
  return kBalancingNames[static_cast<size_t>(contender.fabric.balancing)];
}

// A column for each contender, then what each is, then the targets.
std::string contest_table(const Scenario& scenario, const Metrics& metrics) {
  const auto row = [&](std::string_view label, const auto& cell_of) {
    std::string line = format("  {:<24}", label);
    for (const Contender& each : scenario.contenders)
      line += format(" {:>{}}", cell_of(each), std::max<size_t>(each.name.size() + 1, 10));
    return line + '\n';
  };
  std::string text = row("", [](const Contender& each) { return each.name; });
  for (const MetricInfo& metric : kMetrics) {
    const auto value_of = [&](const Contender& each) {
      return metrics[format("{}.{}", each.name, metric.name)];
    };
    const auto has_value = [&](const Contender& each) { return value_of(each).has_value(); };
    if (std::ranges::none_of(scenario.contenders, has_value)) continue;
    text += row(metric.name,
                [&](const Contender& each) { return format_metric(metric.name, value_of(each)); });
  }
  text += '\n';
  for (const Contender& each : scenario.contenders) {
    text += format("  {:<24} {}; balancing {}{}{}\n", each.name,
                   scenario.as_run_by(each).describe_hosts(), balancing_of(each),
                   each.fabric.ecn ? "" : "; no ECN", each.fabric.pause_bytes > 0 ? "; PFC" : "");
  }
  if (!scenario.targets.empty()) text += '\n';
  for (const Target& target : scenario.targets) {
    text += format("  {} is {}; {}: {}\n", target.metric,
                   format_metric(target.metric, metrics[target.metric]), format_target(target),
                   verdict(target, metrics));
  }
  return text;
}

void describe_transport(const Scenario& scenario, Json& json) {
  json["transport"] = scenario.transport.name();
  if (scenario.transport.is_rival()) {
    json["profile"] = nullptr;
    json["parameters"] = scenario.transport.set_name;
  } else {
    json["profile"] = scenario.profile.name;
  }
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
  const bool alone = scenario.contenders.empty();
  std::string text = format("{} (simulated; {}seed {})\n", scenario.name,
                            alone ? scenario.describe_hosts() + "; " : "", scenario.seed);
  if (!scenario.description.empty()) text += scenario.description + '\n';
  text += '\n';
  if (!alone) return text + contest_table(scenario, metrics);
  for (const auto& [name, decimals] : kMetrics) {
    std::string verdicts;
    for (const Target& target : scenario.targets) {
      if (target.metric != name) continue;
      verdicts += format("   {}: {}", format_target(target), verdict(target, metrics));
    }
    if (!metrics[name] && verdicts.empty()) continue;
    text += format("  {:<24}{:>10}{}\n", name, format_metric(name, metrics[name]), verdicts);
  }
  return text;
}

std::string json_report(const Scenario& scenario, const Metrics& metrics) {
  Json report{{"scenario", scenario.name},        {"simulated", true},
              {"profile", scenario.profile.name}, {"seed", scenario.seed},
              {"metrics", Json::object()},        {"targets", Json::array()}};
  const auto add_metrics = [&](const std::string& prefix) {
    for (const auto& [bare, decimals] : kMetrics) {
      const std::string name = prefix + std::string(bare);
      const std::optional<double> value = metrics[name];
      if (!value) continue;
      const auto whole = static_cast<int64_t>(*value);
      report["metrics"][name] =
          decimals == 0 && static_cast<double>(whole) == *value ? Json(whole) : Json(*value);
    }
  };
  add_metrics("");
  describe_transport(
      scenario.contenders.empty() ? scenario : scenario.as_run_by(scenario.contenders.front()),
      report);
  for (const Contender& each : scenario.contenders) {
    add_metrics(each.name + '.');
    Json entry{{"name", each.name},
               {"balancing", balancing_of(each)},
               {"ecn", each.fabric.ecn.has_value()},
               {"pfc", each.fabric.pause_bytes > 0}};
    describe_transport(scenario.as_run_by(each), entry);
    report["contenders"].push_back(entry);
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
  if (!scenario.contenders.empty()) {
    write_file(out / "contenders.csv", joined_csv(scenario, result, [](const Result& each) {
                 return fabric_csv(each.samples);
               }));
  }
  if (scenario.workload.pattern == Pattern::kPoisson)
    write_file(out / "slowdown.csv", joined_csv(scenario, result, slowdown_csv));
}

}  // namespace braid::sim
