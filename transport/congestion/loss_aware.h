#pragma once

#include "braid/congestion.h"

namespace braid {

/// The default profile's algorithm. Losses cost window only in a round trip where ECN marks,
/// queueing delay or a burst of losses show congestion, and the window grows quickly while nothing
/// does. It uses only the public interface.
extern const braid_cc_algorithm kLossAware;

/// kLossAware without its pacing. It suits the `shortest-first` policy, whose rate hints are grants
/// that may change at any moment, and not equal shares.
extern const braid_cc_algorithm kGranted;

}  // namespace braid
