#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "perf/sweep/options.h"

namespace braid::sweep {

/// The files in --out.
class Output {
 public:
  /// Throws a UsageError, before anything is measured, if they cannot be written or would replace
  /// others without --overwrite. Nothing is replaced until the first `save` or `log`.
  explicit Output(const Options& options);

  /// Writes sweep.json and sweep.csv, each whole or not at all.
  void save(const nlohmann::ordered_json& document);

  /// Adds to the log of the job's output.
  void log(const std::string& text);

  /// Draws what was saved.
  void draw() const;

 private:
  void claim_directory();

  std::filesystem::path directory_;
  bool may_replace_;
  std::ofstream log_;
};

/// `--plot`: draws earlier results together.
void draw_results(const Options& options);

}  // namespace braid::sweep
