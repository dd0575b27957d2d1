#pragma once

#include <sys/types.h>

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "apps/braidd/node.h"

namespace braid::daemon {

/// What `braid status --json` prints. Fields may be added, but none is renamed or removed.
nlohmann::ordered_json status_of(Node& node, std::optional<uid_t> only_clients_of);

}  // namespace braid::daemon
