#pragma once

#include <filesystem>

#include "drivers/os/fd.h"

namespace braid::daemon {

/// The daemon's socket, which any local user may connect to. A stale one is replaced.
class Listener {
 public:
  /// Throws when the path is in use, or is not a socket.
  explicit Listener(const std::filesystem::path& path);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  int fd() const { return socket_.get(); }

  /// Empty when there was nobody after all, or no descriptor for them.
  Fd accept();

 private:
  const std::filesystem::path path_;
  Fd socket_;
  Fd spare_;  // Given up to turn a client away when descriptors run out.
};

}  // namespace braid::daemon
