#pragma once

#include <functional>
#include <vector>

#include "perf/sim/metrics.h"
#include "perf/sim/record.h"
#include "perf/sim/scenario.h"

namespace braid::sim {

/// Told now and then what part of the work is done, from 0 to 1.
using Progress = std::function<void(double)>;

struct Result {
  Metrics metrics;
  std::vector<Sample> samples;
  std::vector<Decile> slowdowns;
  std::vector<Nanos> completion_times;

  /// With contenders, the rest is the first one's, and `metrics` also has "NAME.METRIC" for each.
  std::vector<Result> contenders;
};

/// Runs the scenario for each contender, and the one that it is compared with. The same scenario
/// and seed always give the same result.
Result simulate(const Scenario& scenario, const Progress& progress = {});

}  // namespace braid::sim
