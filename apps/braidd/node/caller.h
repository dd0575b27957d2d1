#pragma once

#include <sys/types.h>

#include <optional>

#include "apps/braidd/node/node.h"

namespace braid::daemon {

/// Who made a connection, as the kernel recorded it then, and what that entitles them to.
struct Caller {
  /// `for_jobs` is set on a job socket: the devices that the socket offers.
  Caller(int socket, const Node& node, const std::optional<DeviceSet>& for_jobs);

  pid_t pid;  // Zero when it is outside our PID namespace.
  uid_t uid;
  bool is_administrator;
  DeviceSet devices;  // The devices that the caller may see and open.
};

}  // namespace braid::daemon
