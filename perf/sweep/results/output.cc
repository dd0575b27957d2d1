#include "perf/sweep/results/output.h"

#include <unistd.h>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "perf/plot.h"
#include "perf/sweep/results/report.h"

namespace braid::sweep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJson = "sweep.json";
constexpr const char* kCsv = "sweep.csv";
constexpr const char* kPlot = "sweep.png";
constexpr const char* kLog = "job-output.log";
constexpr const char* kComparison = "comparison.png";

void require_absent(const fs::path& directory, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!exists(directory / name)) continue;
    throw UsageError(format("{} exists; name another directory with --out, or add --overwrite",
                            (directory / name).string()));
  }
}

// The directory itself is made only when there is something to put in it.
void require_writable(const fs::path& directory) {
  fs::path existing = fs::absolute(directory);
  for (std::error_code error; !exists(existing, error);) existing = existing.parent_path();
  if (access((existing / ".").c_str(), W_OK | X_OK) == 0) return;
  throw UsageError(
      format("cannot write in {}: {}", directory.string(), std::generic_category().message(errno)));
}

void replace_file(const fs::path& path, const std::string& text) {
  const fs::path partial = path.string() + ".partial";
  write_file(partial, text);
  fs::rename(partial, path);
}

void plot(const fs::path& image, Command results) {
  results.insert(results.begin(), image);
  const int status = run_plotter("sweep/plot.py", results);
  if (status == kExitUsage) throw UsageError(image.string() + " was not drawn");
  if (status != 0) {
    throw std::runtime_error(image.string() + " was not drawn; plots need python3-matplotlib");
  }
}

}  // namespace

Output::Output(const Options& options) : directory_(options.out), may_replace_(options.overwrite) {
  require_writable(directory_);
  if (!may_replace_) require_absent(directory_, {kJson, kCsv, kPlot, kLog});
}

void Output::claim_directory() {
  // Another sweep may have begun there meanwhile.
  if (!may_replace_) require_absent(directory_, {kJson});
  may_replace_ = true;
  fs::create_directories(directory_);
}

void Output::log(const std::string& text) {
  claim_directory();
  if (!log_.is_open()) log_.open(directory_ / kLog);
  if (!(log_ << text << std::flush)) throw_errno("cannot write " + (directory_ / kLog).string());
}

void Output::save(const nlohmann::ordered_json& document) {
  claim_directory();
  if (!log_.is_open()) fs::remove(directory_ / kLog);  // It is another sweep's.
  fs::remove(directory_ / kPlot);                      // It shows another result.
  replace_file(directory_ / kJson,
               document.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n');
  replace_file(directory_ / kCsv, as_csv(document.at("points")));
}

void Output::draw() const {
  plot(directory_ / kPlot, {directory_ / kJson});
  fmt::print(stderr, "wrote {}, {} and {} in {}\n", kJson, kCsv, kPlot, directory_.string());
}

void draw_results(const Options& options) {
  const char* name = options.plot.size() > 1 ? kComparison : kPlot;
  require_writable(options.out);
  if (!options.overwrite) require_absent(options.out, {name});
  plot(options.out / name, options.plot);
  fmt::print(stderr, "wrote {}\n", (options.out / name).string());
}

}  // namespace braid::sweep
