#pragma once

#include "braid/congestion.h"

namespace braid {

/// The default profile's algorithm. Losses cost window only in a round trip where ECN marks,
/// queueing delay or a burst of losses show congestion, and the window grows quickly while nothing
/// does. It uses only the public interface.
extern const braid_cc_algorithm kLossAware;

/// The same for `shortest_first`, where a hint is a grant that may change at any moment, and not an
/// equal share to be paced to.
extern const braid_cc_algorithm kGranted;

}  // namespace braid
