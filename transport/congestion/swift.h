#pragma once

#include "braid/congestion.h"

namespace braid {

/// Delay-based control after Swift (Kumar et al., SIGCOMM 2020), for fabrics with no ECN. It keeps
/// the RTT under the least seen plus `omega`, and allows a small window more, since that means many
/// senders. Above that target the window falls by `beta` times the excess's part of the RTT, and by
/// no more than `lambda` of itself in a round trip. It uses only the public interface.
extern const braid_cc_algorithm kSwift;

}  // namespace braid
