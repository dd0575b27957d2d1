// A context whose daemon has gone is *orphaned*, and the shim then ends its work, as a NIC's driver
// does after a fatal error. The rings still hold every WQE that has not been retired. Each is
// flushed only as it is polled for, so no CQ can overflow. The first of the program's threads to
// poll, wait, or end the use of a buffer does the takeover.
#pragma once

#include "drivers/shim/verbs/qp.h"

namespace braid::shim {

// Each of these two orphans the context when it first returns true. Neither may be called under a
// lock.

/// Makes a system call only when the workers' heartbeat has been missing for a while.
bool has_lost_daemon(Context& context);
bool finds_daemon_gone(Context& context);

/// Has the CQs of an orphaned QP flush its WQEs, and wakes the threads that wait on those CQs.
void flush_posted(Qp& qp);

}  // namespace braid::shim
