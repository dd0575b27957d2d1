#include "drivers/os/scheduling.h"

#include <pthread.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

#include "drivers/os/system.h"

namespace braid {
namespace {

constexpr size_t kMaxThreadName = 15;
constexpr uint64_t kShortestSliceNs = 100'000;
constexpr unsigned long kTimerSlackNs = 1000;

// The kernel's struct sched_attr, whose header conflicts with the C library's.
struct SchedulingAttributes {
  uint32_t size;
  uint32_t policy;
  uint64_t flags;
  int32_t nice;
  uint32_t priority;
  uint64_t runtime_ns;
  uint64_t deadline_ns;
  uint64_t period_ns;
};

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

void name_this_thread(const std::string& name) {
  pthread_setname_np(pthread_self(), name.substr(0, kMaxThreadName).c_str());
}

void ask_for_prompt_wakeups() {
  prctl(PR_SET_TIMERSLACK, kTimerSlackNs);
  SchedulingAttributes attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER) return;
  attributes.runtime_ns = kShortestSliceNs;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

Nanos thread_cpu_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1s + time.tv_nsec * 1ns;
}

// Checks for a context switch, because the clock alone would also count time that a hypervisor
// took.
Nanos yield_core() {
  const long preemptions = times_preempted();
  const Nanos before = monotonic_now();
  sched_yield();
  return times_preempted() != preemptions ? monotonic_now() - before : 0ns;
}

}  // namespace braid
