#pragma once

#include <unistd.h>

#include <cstdio>
#include <string>
#include <utility>

#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::sim {

/// Shows on standard error how far a run has got: in place on a terminal, and otherwise as a line
/// now and then. A run that is over quickly shows nothing.
class ProgressLine {
 public:
  explicit ProgressLine(std::string label) : label_(std::move(label)) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (terminal_) std::fputs("\r\033[K", stderr);
  }

  void operator()(double part) {
    const Nanos now = monotonic_now();
    if (now - shown_at_ < (terminal_ ? 200ms : 2s)) return;
    shown_at_ = now;
    fmt::print(stderr, "{}: {:.0f}%{}", label_, 100 * part, terminal_ ? "\033[K\r" : "\n");
  }

 private:
  std::string label_;
  bool terminal_ = isatty(STDERR_FILENO) == 1;
  Nanos shown_at_ = monotonic_now();
};

}  // namespace braid::sim
