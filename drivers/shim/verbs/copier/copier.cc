#include "drivers/shim/verbs/copier/copier.h"

#include <sys/resource.h>

#include <csignal>

#include "drivers/os/bare/futex.h"
#include "drivers/os/bare/huge_pages.h"
#include "drivers/os/bare/prompt_wakeups.h"
#include "drivers/shim/common/refusal.h"
#include "drivers/shim/verbs/copier/core_follower.h"

namespace braid::shim {

using channel::StagingHeader;

namespace {

// A real-time thread that spins on a flag never gives its core to one of the same priority.
void outrank_real_time_caller(pthread_t thread) {
  const int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
  sched_param priority{};
  if ((policy != SCHED_FIFO && policy != SCHED_RR) || sched_getparam(0, &priority) != 0) return;
  ++priority.sched_priority;
  if (pthread_setschedparam(thread, policy, &priority) == 0) return;
  explain_once(
      "the copier's thread cannot have a higher real-time priority than the program's, so it needs "
      "a core of its own; raise `ulimit -r` by one");
}

}  // namespace

Owned<Copier> Copier::start(Fd file, WorkerSignal worker, bool shares_cores,
                            const AllocationTable& on_gpus) {
  if (rlimit limit{};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < StagingHeader::kFileBytes) {
    return null_with(refuse(EFBIG, "a QP needs a file of %u bytes in memory; raise `ulimit -f`",
                            StagingHeader::kFileBytes));
  }
  Mapping ring = Mapping::of_huge_page(file.get());
  if (!ring) return null_with(refuse_for_mapping());
  // The kernel looks up each page of the file that it copies. With small pages, that takes longer
  // than the copy.
  use_huge_pages({ring.data(), ring.size()});
  Owned<Copier> copier =
      make<Copier>(std::move(file), std::move(ring), worker, shares_cores, &on_gpus);
  if (copier == nullptr) return null_with(ENOMEM);

  // The thread inherits this mask, so it takes none of the program's signals.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto run = [](void* own) -> void* {
    static_cast<Copier*>(own)->run();
    return nullptr;
  };
  const int error = pthread_create(&copier->thread_, nullptr, run, copier.get());
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error == 0) {
    outrank_real_time_caller(copier->thread_);
    return copier;
  }
  return null_with(refuse(error,
                          "a QP needs a thread, and this program cannot start one: %s; raise "
                          "`ulimit -u`, or the container's limit of processes",
                          strerror(error)));
}

Copier::Copier(Fd file, Mapping ring, WorkerSignal worker, bool shares_cores,
               const AllocationTable* on_gpus)
    : file_(std::move(file)),
      ring_(std::move(ring)),
      worker_(worker),
      shares_cores_(shares_cores),
      gpu_(*on_gpus, {ring_.data(), ring_.size()}) {}

void Copier::halt() {
  stopping_ = true;
  const Lock wait_for_copies(copying_);
}

void Copier::stop() {
  if (getpid() != process_) return;
  const NoCancellation uninterrupted;
  stopping_ = true;
  header().copier_asleep = 0;
  futex_wake_all(header().copier_asleep);
  pthread_join(thread_, nullptr);
}

bool Copier::has_work() const {
  return header().stopped.load() == 0 && header().finished.load() != header().posted.load();
}

void Copier::run() {
  prctl(PR_SET_NAME, "braid-copier");
  ask_for_prompt_wakeups();
  CoreFollower follower(shares_cores_);
  std::atomic<uint32_t>& asleep = header().copier_asleep;
  while (!stopping_) {
    if (has_work()) {
      follower.follow(header().worker_core.load(std::memory_order_relaxed));
      pthread_mutex_lock(&copying_);
      make_copies_and_unlock(true);
      continue;
    }
    asleep = 1;
    if (!has_work() && !stopping_) futex_wait(asleep, 1);
    asleep = 0;
  }
}

bool Copier::try_to_lock() { return getpid() == process_ && pthread_mutex_trylock(&copying_) == 0; }

bool Copier::try_to_load(uint64_t address, MutableBytes into) {
  if (!try_to_lock()) return false;
  const NoCancellation uninterrupted;
  const bool loaded = host_.load_into(address, into);
  pthread_mutex_unlock(&copying_);
  return loaded;
}

bool Copier::help() {
  if (!has_work() || !try_to_lock()) return false;
  const NoCancellation uninterrupted;
  return make_copies_and_unlock(false);
}

// The worker may take the core as it wakes, so the lock is released first.
bool Copier::make_copies_and_unlock(bool on_own_thread) {
  const bool progressed = make_posted_copies(on_own_thread);
  pthread_mutex_unlock(&copying_);
  if (progressed) worker_.wake();
  return progressed;
}

// Makes the copies that had been posted at the call, as far as the end of the array that has them.
// Returns whether it made or failed any.
bool Copier::make_posted_copies(bool on_own_thread) {
  StagingHeader& shared = header();
  if (shared.stopped.load() != 0) return false;
  uint32_t finished = shared.finished.load();
  const uint32_t first = finished % StagingHeader::kMaxCopies;
  const uint32_t count =
      std::min(shared.posted.load() - finished, StagingHeader::kMaxCopies - first);
  std::span<const channel::StagedCopy> left(shared.copies.data() + first, count);
  bool progressed = false;
  while (!left.empty() && !stopping_) {
    const size_t for_host = gpu_.count_for_host(left);
    if (for_host == 0 && !on_own_thread) break;
    const Copied copied = for_host > 0 ? host_.make(left.first(for_host)) : gpu_.make(left, host_);
    progressed = true;
    finished += copied.count;
    shared.finished.store(finished);
    if (copied.failed) {
      shared.good_bytes.store(copied.good_bytes);
      shared.stopped.store(1);
      break;
    }
    left = left.subspan(copied.count);
    // After a GPU's copies the worker must hear at once, so that the next group is a full one.
    if (for_host == 0) break;
  }
  return progressed;
}

}  // namespace braid::shim
