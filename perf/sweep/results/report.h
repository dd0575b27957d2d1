// The results as JSON, from which the CSV file, the table and the plot are made.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "perf/sweep/results/results.h"

namespace braid::sweep {

/// Raised when a field of sweep.json changes its meaning or goes. result_file.py names it too.
inline constexpr int kFormatVersion = 1;

/// `points` in sweep.json: the rows that have been tried.
nlohmann::ordered_json summarize(const std::vector<Row>& rows, const Method& method,
                                 double precision);

std::string as_csv(const nlohmann::ordered_json& points);

}  // namespace braid::sweep
