#pragma once

#include <memory>

#include "perf/sim/hosts/transport.h"

namespace braid::sim {

/// An Engine on each host. A connection is a QP, and a message is a write with immediate.
/// Messages that need no order each take a tag that is idle.
std::unique_ptr<Transport> make_braid_transport(const Scenario& scenario, Fabric& fabric,
                                                Application& application);

}  // namespace braid::sim
