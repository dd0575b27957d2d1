#pragma once

#include <cstdint>

#include "drivers/os/scheduling.h"

namespace braid::device {

/// Estimates the CPU time of a worker's passes that find work. That leaves out polling in vain,
/// and time in which another thread has the core.
///
/// Reading a thread's CPU time is a system call, so one busy pass in kStride is timed and stands
/// for the others. Idle passes do not count towards the stride: the call delays a pass, which is
/// then more likely to find work. The stride is prime, so as not to fall in step with the traffic.
class BusyCpuMeter {
 public:
  void begin_pass() {
    if (busy_passes_ == kStride - 1) began_ = thread_cpu_time();
  }

  void end_pass(bool busy) {
    if (!busy || ++busy_passes_ < kStride) return;
    busy_passes_ = 0;
    total_ += kStride * (thread_cpu_time() - began_);
  }

  Nanos total() const { return total_; }

 private:
  static constexpr uint32_t kStride = 61;

  uint32_t busy_passes_ = 0;
  Nanos began_{};
  Nanos total_{};
};

}  // namespace braid::device
