#pragma once

#include <pthread.h>

#include <atomic>

#include "drivers/os/bare/fd.h"
#include "drivers/shim/common/support.h"
#include "drivers/shim/common/worker_signal.h"
#include "drivers/shim/verbs/copier/gpu_copies.h"
#include "drivers/shim/verbs/copier/host_copies.h"

namespace braid::shim {

/// Makes the copies that one worker posts to its staging ring. It has a thread, because a peer's
/// reads and writes must go on while the program makes no call.
class Copier {
 public:
  /// Null, having said why, when the program cannot have the ring or the thread.
  static Owned<Copier> start(Fd file, WorkerSignal worker, bool shares_cores,
                             const AllocationTable& on_gpus);

  /// For `start` alone.
  Copier(Fd file, Mapping ring, WorkerSignal worker, bool shares_cores,
         const AllocationTable* on_gpus);

  GpuCopies& gpu() { return gpu_; }

  /// When this returns, no thread is making a copy, and none will.
  void halt();

  /// Ends the thread, once it has finished the copy that it is making.
  void stop();

  /// Makes the waiting copies on the caller's thread, unless another thread is making them. Returns
  /// whether it made any. A thread that polls then need not give up its core to the copier's. It
  /// stops at the first copy of GPU memory.
  bool help();

  /// Loads host memory on the caller's thread. False if the memory cannot be read, or if another
  /// thread is making copies.
  bool try_to_load(uint64_t address, MutableBytes into);

 private:
  channel::StagingHeader& header() const { return ring_.as<channel::StagingHeader>(); }
  bool has_work() const;
  bool try_to_lock();
  void run();
  bool make_copies_and_unlock(bool on_own_thread);
  bool make_posted_copies(bool on_own_thread);

  const Fd file_;
  const Mapping ring_;
  const WorkerSignal worker_;
  const bool shares_cores_;
  const pid_t process_ = getpid();  // The child of a fork has no thread, and must copy nothing.
  pthread_t thread_{};
  std::atomic<bool> stopping_ = false;
  pthread_mutex_t copying_ = PTHREAD_MUTEX_INITIALIZER;  // Guards `host_` and the ring's results.
  HostCopies host_{file_.get(), ring_.data()};
  GpuCopies gpu_;
};

}  // namespace braid::shim
