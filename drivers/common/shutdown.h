#pragma once

#include <atomic>

namespace braid::device {

/// Clients that are cut off once this is set keep what is in their rings: their shims need it, to
/// flush the requests that are left.
inline std::atomic<bool> daemon_is_stopping = false;

}  // namespace braid::device
