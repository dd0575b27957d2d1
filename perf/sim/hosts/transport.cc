#include "perf/sim/hosts/transport.h"

#include "perf/sim/hosts/braid_transport.h"

namespace braid::sim {

std::unique_ptr<Transport> Transport::create(const Scenario& scenario, Fabric& fabric,
                                             Application& application) {
  switch (scenario.transport) {
    case TransportKind::kBraid:
      break;
  }
  return make_braid_transport(scenario, fabric, application);
}

}  // namespace braid::sim
