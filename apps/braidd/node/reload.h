#pragma once

#include <string>
#include <vector>

#include "apps/braidd/node/node.h"

namespace braid::daemon {

/// Paths of keys, such as "devices[0].qp_timeout", whose values differed from those in use.
struct Reloaded {
  std::vector<std::string> applied;
  std::vector<std::string> need_restart;
};

/// Puts into effect the settings that belong to the process, and not to a device. If it throws,
/// nothing has changed.
void apply_daemon_settings(const Config& config, Node& node);

/// Reads the file again, applies what can change, and logs the outcome. If it throws, nothing has
/// changed.
Reloaded reload(Node& node);

}  // namespace braid::daemon
