// Scheduling settings of the calling thread. A setting that the kernel refuses is ignored.
#pragma once

#include <string>

#include "transport/base/time.h"

namespace braid {

/// Whether this process is allowed on that CPU.
bool may_run_on(int cpu);

void pin_this_thread(int cpu);
/// Moves the thread to another of the CPUs that it may run on, if there is one.
void leave_this_core();

void name_this_thread(const std::string& name);

Nanos thread_cpu_time();

/// Lets other threads have this core, and returns how long they kept it.
Nanos yield_core(Nanos negligible);

}  // namespace braid
