#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace braid::sweep {

/// `points` from `summarize`, for a terminal.
std::string as_table(const nlohmann::ordered_json& points);

}  // namespace braid::sweep
