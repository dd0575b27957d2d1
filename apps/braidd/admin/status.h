#pragma once

#include <absl/functional/function_ref.h>
#include <sys/types.h>

#include <nlohmann/json_fwd.hpp>

#include "apps/braidd/node/node.h"

namespace braid::daemon {

/// What `braid status --json` prints. Fields may be added, but none is renamed or removed. The
/// clients of users that are not shown are only counted.
nlohmann::ordered_json status_of(Node& node, DeviceSet devices,
                                 absl::FunctionRef<bool(uid_t)> is_shown);

}  // namespace braid::daemon
