#include "drivers/os/scheduling.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include "drivers/os/system.h"

namespace braid {
namespace {

constexpr size_t kMaxThreadName = 15;

long times_preempted() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

}  // namespace

bool may_run_on(int cpu) {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_ISSET(cpu, &cpus);
}

void pin_this_thread(int cpu) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(cpu, &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
}

void leave_this_core() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(sched_getcpu(), &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

void name_this_thread(const std::string& name) {
  pthread_setname_np(pthread_self(), name.substr(0, kMaxThreadName).c_str());
}

Nanos thread_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1s + time.tv_nsec * 1ns;
}

// Checks for a context switch, because the clock alone would also count time that a hypervisor
// took.
Nanos yield_core(Nanos negligible) {
  const long preemptions = times_preempted();
  const Nanos before = monotonic_now();
  sched_yield();
  const Nanos lost = monotonic_now() - before;
  return lost > negligible && times_preempted() != preemptions ? lost : 0ns;
}

}  // namespace braid
