#include "perf/sweep/end/job_output.h"

#include <algorithm>

#include "perf/sweep/link.h"

namespace braid::sweep {

JobOutput::JobOutput(const std::string& pattern) {
  if (!pattern.empty()) pattern_.emplace(pattern);
}

void JobOutput::add(std::string_view text) {
  tail_ += text;
  tail_.erase(0, tail_.size() - std::min(tail_.size(), JobRun::kMaxOutputBytes));
  if (!pattern_) return;
  for (const char each : text) {
    if (each == '\n' || each == '\r') {
      figure_ = figure();
      line_.clear();
    } else if (line_.size() < kMaxLineBytes) {
      line_ += each;
    }
  }
}

std::optional<double> JobOutput::figure() const {
  const std::optional<double> latest = pattern_ ? pattern_->figure_in(line_) : std::nullopt;
  return latest ? latest : figure_;
}

}  // namespace braid::sweep
