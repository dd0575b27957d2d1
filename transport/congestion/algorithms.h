// The built-in congestion-control algorithms. They use only the public interface.
#pragma once

#include "braid/congestion.h"

namespace braid {

/// The default profile's algorithm. Losses cost window only in a round trip where ECN marks,
/// queueing delay or a burst of losses show congestion, and the window grows quickly while nothing
/// does.
extern const braid_cc_algorithm kLossAware;

/// kLossAware without its pacing. It suits the `shortest-first` policy, whose rate hints are grants
/// that may change at any moment, and not equal shares.
extern const braid_cc_algorithm kGranted;

/// Delay-based control after Swift (Kumar et al., SIGCOMM 2020), for fabrics with no ECN. It keeps
/// the RTT under the least seen plus `omega`, and allows a small window more, since that means many
/// senders. Above that target the window falls by `beta` times the excess's part of the RTT, and by
/// no more than `lambda` of itself in a round trip.
extern const braid_cc_algorithm kSwift;

}  // namespace braid
