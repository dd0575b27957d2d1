// Starting and ending other programs.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "drivers/os/bare/fd.h"
#include "transport/base/time.h"

namespace braid {

using Command = std::vector<std::string>;

/// Changes to this process's variables; nullopt removes one.
using Environment = std::map<std::string, std::optional<std::string>>;

/// Replaces this process. Throws std::system_error when it cannot.
[[noreturn]] void execute(const Command& command, const Environment& environment);

/// A child, which is killed when this object or this thread ends, unless it was detached.
class Process {
 public:
  struct Options {
    Environment environment;
    int output = -1;  // Each is inherited when negative.
    int errors = -1;
    bool detached = false;  // In a session of its own, and outlives us once released.
  };

  /// Throws std::system_error when the program cannot be run.
  Process(const Command& command, const Options& options);
  Process(Process&& other) noexcept = default;
  ~Process();

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  void release() { handle_ = Fd(); }

  /// The exit status, or 128 plus the signal that ended it; nullopt while it still runs.
  std::optional<int> wait(Nanos limit);

 private:
  pid_t pid_;
  Fd handle_;  // Empty once the child has been reaped or released.
  std::optional<int> status_;
};

/// Signals the process that `handle`, from open_process, refers to. False, with errno set, if not.
bool signal_process(const Fd& handle, int number);

}  // namespace braid
