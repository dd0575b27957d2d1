#include "perf/sim/hosts/transport.h"

#include "perf/sim/hosts/braid_transport.h"
#include "perf/sim/rivals/model.h"

namespace braid::sim {

std::unique_ptr<Transport> Transport::create(const Scenario& scenario, Fabric& fabric,
                                             Application& application) {
  switch (scenario.transport.kind) {
    case TransportKind::kRoce:
      return make_roce(scenario, fabric, application);
    case TransportKind::kHoma:
      return make_homa(scenario, fabric, application);
    case TransportKind::kTtpoe:
      return make_ttpoe(scenario, fabric, application);
    case TransportKind::kDctcp:
      return make_dctcp(scenario, fabric, application);
    case TransportKind::kBraid:
      break;
  }
  return make_braid_transport(scenario, fabric, application);
}

}  // namespace braid::sim
