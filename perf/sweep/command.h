// `braid sweep`.
#pragma once

#include "perf/sweep/options.h"

namespace braid::sweep {

/// Measures, serves or draws, as the options say. A sweep that fails or is interrupted still
/// reports what it had finished, and then throws.
void run_command(const Options& options);

}  // namespace braid::sweep
