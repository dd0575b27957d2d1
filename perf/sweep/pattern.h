#pragma once

#include <regex.h>

#include <optional>
#include <string>

namespace braid::sweep {

/// `--pattern`: an extended regular expression, as `grep -E` takes, that picks a number from a
/// line.
class Pattern {
 public:
  static constexpr size_t kMaxBytes = 1000;

  /// Throws a UsageError that says what is wrong with it.
  explicit Pattern(const std::string& text);
  Pattern(const Pattern&) = delete;
  Pattern& operator=(const Pattern&) = delete;
  ~Pattern() { regfree(&compiled_); }

  /// What the first group matches, or the whole pattern if it has no group. Nullopt unless that is
  /// a number from 0 up.
  std::optional<double> figure_in(const std::string& line) const;

 private:
  regex_t compiled_{};
};

}  // namespace braid::sweep
