#pragma once

#include <cstdint>

#include "drivers/os/scheduling.h"

namespace braid::device {

/// Estimates the CPU time of a worker's passes that find work. That leaves out polling in vain,
/// and time in which another thread has the core.
///
/// Reading a thread's CPU time is a system call, so one pass in kStride is timed and stands for the
/// others. The stride is prime, so that it does not fall in step with the traffic.
class BusyCpuMeter {
 public:
  void begin_pass() {
    if (++passes_ == kStride) began_ = thread_cpu_time();
  }

  void end_pass(bool busy) {
    if (passes_ < kStride) return;
    passes_ = 0;
    if (busy) total_ += kStride * (thread_cpu_time() - began_);
  }

  Nanos total() const { return total_; }

 private:
  static constexpr uint32_t kStride = 61;

  uint32_t passes_ = 0;
  Nanos began_{};
  Nanos total_{};
};

}  // namespace braid::device
