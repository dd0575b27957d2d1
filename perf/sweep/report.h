// The results as JSON, CSV and a table, which all show the same figures.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "perf/sweep/results.h"

namespace braid::sweep {

/// Raised when a field of sweep.json changes its meaning or goes. plot.py names it too.
inline constexpr int kFormatVersion = 1;

/// `points` in sweep.json: the rows that have been tried.
nlohmann::ordered_json summarize(const std::vector<Row>& rows, const Method& method);

std::string as_csv(const nlohmann::ordered_json& points);
std::string as_table(const nlohmann::ordered_json& points);

}  // namespace braid::sweep
