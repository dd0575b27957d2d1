// `braid sim`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace braid::sim {

struct Options {
  /// A scenario's file or, with `check`, a directory of them.
  std::filesystem::path scenario;
  bool json = false;
  std::optional<uint64_t> seed;  // Instead of the scenario's.
  std::filesystem::path out;     // For time series and plots; empty for none.
  std::string profile;  // One of kBuiltinProfiles instead of the scenario's; empty for none.

  /// Runs five seeds in a row, and reports the worst value beside each target.
  bool check = false;

  /// Runs only these of the scenario's contenders; empty for all.
  std::vector<std::string> contenders;
};

/// Results go to standard output and progress to standard error. Throws a UsageError for a wrong
/// call or file, and std::runtime_error when `check` finds a target missed.
void run_command(const Options& options);

}  // namespace braid::sim
