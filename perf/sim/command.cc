#include "perf/sim/command.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "perf/plot.h"
#include "perf/sim/progress.h"
#include "perf/sim/report.h"

namespace braid::sim {
namespace {

namespace fs = std::filesystem;

constexpr int kCheckedSeeds = 5;

Scenario load(const fs::path& file, const Options& options) {
  Scenario scenario = Scenario::load(file);
  scenario.seed = options.seed.value_or(scenario.seed);
  if (!options.profile.empty() && scenario.transport.is_rival())
    throw UsageError(format("--profile is for Braid, and {} runs a rival", file.string()));
  if (!options.profile.empty()) scenario.use_profile(options.profile);
  for (const std::string& name : options.contenders) {
    if (std::ranges::count(scenario.contenders, name, &Contender::name) == 0)
      throw UsageError(format("{} has no contender named '{}'", file.string(), name));
  }
  std::erase_if(scenario.contenders, [&](const Contender& each) {
    return !options.contenders.empty() && std::ranges::count(options.contenders, each.name) == 0;
  });
  return scenario;
}

Result simulate_aloud(const Scenario& scenario) {
  ProgressLine line(format("{}, seed {}", scenario.name, scenario.seed));
  return simulate(scenario, std::ref(line));
}

void plot(const fs::path& out) {
  if (run_plotter("sim/plot.py", {out}) != 0) {
    throw std::runtime_error(
        format("{} has the time series but no plots, which need python3-matplotlib", out.string()));
  }
}

void run_one(const Options& options) {
  if (fs::is_directory(options.scenario)) {
    throw UsageError(
        format("{} is a directory; name a scenario in it, or run them all with --check",
               options.scenario.string()));
  }
  const Scenario scenario = load(options.scenario, options);
  if (std::error_code error;
      !options.out.empty() && (fs::create_directories(options.out, error), error)) {
    throw UsageError(format("cannot make {}: {}", options.out.string(), error.message()));
  }
  const Result result = simulate_aloud(scenario);
  fmt::print("{}", (options.json ? json_report : text_report)(scenario, result.metrics));
  std::fflush(stdout);
  if (!options.out.empty()) {
    write_series(scenario, result, options.out);
    plot(options.out);
  }
}

// All are read before any is run, so that a mistake in the last does not wait for the others.
std::vector<Scenario> load_all(const Options& options) {
  std::vector<fs::path> files{options.scenario};
  if (fs::is_directory(options.scenario)) {
    files.assign(fs::directory_iterator(options.scenario), {});
    std::erase_if(files, [](const fs::path& f) {
      return f.extension() != ".yaml" && f.extension() != ".yml";
    });
    std::ranges::sort(files, {}, &fs::path::stem);
  }
  std::vector<Scenario> scenarios(files.size());
  std::ranges::transform(files, scenarios.begin(),
                         [&](const fs::path& f) { return load(f, options); });
  std::erase_if(scenarios, [](const Scenario& each) { return each.targets.empty(); });
  if (scenarios.empty()) throw UsageError(options.scenario.string() + " has no targets to check");
  return scenarios;
}

// A metric that one seed never reached is the worst there is.
std::optional<double> worst_of(std::span<const Metrics> runs, const Target& target) {
  std::vector<double> values;
  for (const Metrics& run : runs) {
    if (!run[target.metric]) return std::nullopt;
    values.push_back(*run[target.metric]);
  }
  return target.is_ceiling ? std::ranges::max(values) : std::ranges::min(values);
}

void check(const Options& options) {
  if (!options.out.empty()) throw UsageError("--out is for a single run, not for --check");
  if (!options.contenders.empty())
    throw UsageError("--contender is for a single run: the targets are against them all");
  constexpr const char* kRow = "{:<22} {:<30} {:>10}   {:<15} {}\n";
  std::vector<Scenario> scenarios = load_all(options);
  if (!options.json) {
    fmt::print("Simulated; the worst of {} seeds.\n\n", kCheckedSeeds);
    fmt::print(kRow, "scenario", "metric", "worst", "target", "result");
  }
  nlohmann::ordered_json rows;
  int missed = 0;
  for (Scenario& scenario : scenarios) {
    std::vector<Metrics> runs;
    for (; runs.size() < kCheckedSeeds; ++scenario.seed)
      runs.push_back(simulate_aloud(scenario).metrics);
    for (const Target& target : scenario.targets) {
      const std::optional<double> worst = worst_of(runs, target);
      const bool met = target.is_met_by(worst);
      missed += met ? 0 : 1;
      rows.push_back(target_json(target, worst));
      rows.back()["scenario"] = scenario.name;
      if (options.json) continue;
      fmt::print(kRow, scenario.name, target.metric, format_metric(target.metric, worst),
                 format_target(target), met ? "pass" : "FAIL");
      std::fflush(stdout);
    }
  }
  if (options.json)
    fmt::print("{}", to_text({{"simulated", true}, {"seeds", kCheckedSeeds}, {"targets", rows}}));
  std::fflush(stdout);
  if (missed > 0)
    throw std::runtime_error(format("{} of {} targets were missed", missed, rows.size()));
}

}  // namespace

void run_command(const Options& options) { options.check ? check(options) : run_one(options); }

}  // namespace braid::sim
