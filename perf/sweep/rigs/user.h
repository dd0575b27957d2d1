#pragma once

#include <sys/types.h>

#include <string>

#include "drivers/os/process.h"

namespace braid::sweep {

/// `--user`: who runs the ends or the job, while root injects the faults.
struct User {
  /// Takes a name or a number. Throws a UsageError unless it exists and this process is root's.
  explicit User(const std::string& text);

  /// The command that runs `command` as this user.
  Command running(Command command) const;
  Environment environment() const { return {{"HOME", home}, {"USER", name}, {"LOGNAME", name}}; }

  std::string name;
  std::string home;
  uid_t uid;
  gid_t gid;
};

}  // namespace braid::sweep
