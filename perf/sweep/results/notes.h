#pragma once

#include <string>
#include <vector>

#include "perf/sweep/results/results.h"

namespace braid::sweep {

/// Sentences for under the table: what failed, and which figures are not to be trusted.
std::vector<std::string> notes_on_results(const std::vector<Row>& rows, double precision);

/// The same for what a real path did that the points did not ask for. A link's rate is that of each
/// of the `planes`.
std::vector<std::string> notes_on_path(const std::vector<Row>& rows, uint32_t planes);

}  // namespace braid::sweep
