// Notices a job that has fallen back to something other than Braid.
#pragma once

#include <string>

namespace braid::cli {

/// Starts a process that prints `warning` when this one ends, unless it has been dismissed by then,
/// as it is by any descendant that opens a device. It is nobody's parent or child, so this process
/// can become the user's program with its pid, signals and exit status untouched.
///
/// Returns the value for channel::kWatcherVariable; empty if no watcher can be started.
std::string start_watcher(const std::string& warning);

}  // namespace braid::cli
