#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "perf/sweep/pattern.h"

namespace braid::sweep {

/// Follows what a job prints, in bounded memory however much that is.
class JobOutput {
 public:
  /// The pattern sees only this much of a line.
  static constexpr size_t kMaxLineBytes = 4096;

  /// `pattern` may be empty.
  explicit JobOutput(const std::string& pattern);

  void add(std::string_view text);

  /// From the last line that has one. The last line needs no newline.
  std::optional<double> figure() const;

  /// The last JobRun::kMaxOutputBytes.
  const std::string& tail() const { return tail_; }

 private:
  std::optional<Pattern> pattern_;
  std::optional<double> figure_;  // From the finished lines.
  std::string line_;
  std::string tail_;
};

}  // namespace braid::sweep
