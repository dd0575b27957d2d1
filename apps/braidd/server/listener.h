#pragma once

#include <filesystem>
#include <optional>

#include "drivers/common/device_set.h"
#include "drivers/os/bare/fd.h"

namespace braid::daemon {

/// The daemon's socket, which any local user may connect to. A stale socket is replaced.
class Listener {
 public:
  /// Throws when the path is in use, or is not a socket.
  explicit Listener(const std::filesystem::path& path, std::optional<DeviceSet> offered = {});
  ~Listener();

  int fd() const { return socket_.get(); }

  /// Empty when no connection is waiting, or there is no descriptor for it.
  Fd accept();

  const std::optional<DeviceSet> for_jobs;  // Set for a job socket: the devices that it offers.

 private:
  const std::filesystem::path path_;
  Fd socket_;
  Fd spare_;  // When descriptors run out, closed to make room to accept and drop a connection.
};

}  // namespace braid::daemon
