#pragma once

#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>

namespace braid {

/// Asks for precise timeouts for the calling thread and, since Linux 6.12, a short time slice,
/// which lets a waking thread preempt a spinning one. Neither needs a privilege.
inline void ask_for_prompt_wakeups() {
  constexpr uint64_t kShortestSliceNs = 100'000;
  constexpr unsigned long kTimerSlackNs = 1000;

  // The kernel's struct sched_attr, whose header conflicts with the C library's.
  struct {
    uint32_t size;
    uint32_t policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime_ns;
    uint64_t deadline_ns;
    uint64_t period_ns;
  } attributes{};

  prctl(PR_SET_TIMERSLACK, kTimerSlackNs);
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  if (attributes.policy != SCHED_OTHER) return;
  attributes.runtime_ns = kShortestSliceNs;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace braid
