#pragma once

#include <sys/inotify.h>

#include "drivers/os/bare/fd.h"
#include "drivers/os/error.h"

namespace braid::test {

/// Counts how often this process opens a file or a directory and reads from it.
class Scans {
 public:
  explicit Scans(const char* path) {
    checked(inotify_add_watch(events_.get(), path, IN_ACCESS | IN_CLOSE), "inotify_add_watch");
  }

  /// Since the last call. The kernel merges the reads between two closes into one event.
  size_t count() const {
    size_t scans = 0;
    for (inotify_event event{}; read(events_.get(), &event, sizeof event) > 0;) {
      scans += (event.mask & IN_ACCESS) != 0 ? 1 : 0;
    }
    return scans;
  }

 private:
  const Fd events_{checked(inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "inotify_init1")};
};

}  // namespace braid::test
