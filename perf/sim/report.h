// Results for people, programs and plots.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>

#include "perf/sim/simulation.h"

namespace braid::sim {

/// "0.973", or "none" for a metric that is absent.
std::string format_metric(std::string_view name, std::optional<double> value);

/// "at least 0.97".
std::string format_target(const Target& target);

nlohmann::ordered_json target_json(const Target& target, std::optional<double> value);

/// Indented, with a newline at the end.
std::string to_text(const nlohmann::ordered_json& json);

std::string text_report(const Scenario& scenario, const Metrics& metrics);
std::string json_report(const Scenario& scenario, const Metrics& metrics);

/// Writes result.json, fabric.csv and connections.csv into a directory that exists. With
/// contenders, those are the first one's, and contenders.csv has them all. A Poisson workload adds
/// slowdown.csv.
void write_series(const Scenario& scenario, const Result& result, const std::filesystem::path& out);

}  // namespace braid::sim
