#pragma once

#include <unistd.h>

#include "drivers/shim/verbs/copier/gpu_copies.h"

namespace braid::shim {

/// The GPU memory that is registered on one open device. Any thread may call.
///
/// Each of the device's copiers has a stream in each context that has such memory, and in no other.
/// So a copy never waits for set-up, and a program may destroy a context once it has deregistered
/// that context's memory.
class GpuMemory {
 public:
  /// What one MR holds.
  struct Range {
    uint64_t start = 0;
    uint64_t end = 0;
    uint64_t registration = 0;  // Zero if the MR is in host memory.
  };

  /// The driver whose memory is at the address. Null for host memory, and without --gpu-memory.
  static const GpuDriver* driver_for(uint64_t address);

  const AllocationTable& allocations() const { return allocations_; }

  /// Returns an errno, having said why. A failure leaves `added` as it was.
  int add(const GpuDriver& driver, uint64_t address, uint64_t length, bool writable, Range& added);
  void remove(const Range& range);

  /// The range is being registered as host memory, so it is no GPU's any more.
  void note_host_memory(uint64_t address, uint64_t length);

  /// Called for each new QP, with its worker's copier. Returns an errno, having said why.
  int attach(GpuCopies& copier);

  /// Gives everything back to the driver. The copiers have stopped.
  void close();

 private:
  // These need `mutex_`.
  int add_allocation(const GpuAllocation& allocation, bool writable);
  int open_context(GpuContext context);
  void close_unused_contexts();

  const pid_t process_ = getpid();  // The child of a fork must not call its parent's driver.
  AllocationTable allocations_;
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;  // Held across calls that may wait for a GPU.
  const GpuDriver* driver_ = nullptr;
  uint64_t registrations_ = 0;
  std::array<GpuContext, GpuCopies::kMaxContexts> contexts_{};  // By slot, and null if it is free.
  List<GpuCopies> copiers_;
};

}  // namespace braid::shim
