#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "perf/sweep/options.h"

namespace braid::sweep {

/// The files in --out.
class Output {
 public:
  /// Throws a UsageError, before anything is measured, if they cannot be written or would replace
  /// others without --overwrite. Nothing is replaced until the first `save`.
  explicit Output(const Options& options);

  /// Writes sweep.json and sweep.csv, each whole or not at all.
  void save(const nlohmann::ordered_json& document);

  /// Draws what was saved.
  void draw() const;

 private:
  std::filesystem::path directory_;
  bool may_replace_;
};

/// `--plot`: draws earlier results together.
void draw_results(const Options& options);

}  // namespace braid::sweep
