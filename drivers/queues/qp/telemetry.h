// What the extension API and `braid status` show of a QP. For the worker's thread.
#pragma once

#include "braid/verbs.h"
#include "drivers/queues/qp/rc_qp.h"

namespace braid::device {

/// The QP must be connected.
braid_qp_info telemetry_of(const RcQp& qp);
braid_flow_info telemetry_of(const TxFlow& flow);

}  // namespace braid::device
