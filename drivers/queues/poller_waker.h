#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "drivers/channel/rings.h"
#include "drivers/os/bare/futex.h"

namespace braid::device {

/// Wakes the threads of one client that sleep in ibv_poll_cq, for one worker's completions.
///
/// A message under channel::kBulkBytes, or an error, wakes them at once. A bulk message wakes them
/// only once the client's backlog of sends is running out, or the worker is about to sleep for
/// lack of work. Until then, each wake-up would cost the worker an interrupt and often its core.
/// The shim's kSleepInBulk bounds the delay.
class PollerWaker {
 public:
  /// About what a worker sends during the longest sleep.
  static constexpr uint64_t kAmpleBacklogBytes = 2 << 20;

  /// One send queue's part of the backlog: the bytes of its signaled requests that have not
  /// completed. Unsignaled requests are left out, since no completion reports their end.
  class Backlog {
   public:
    explicit Backlog(PollerWaker& waker) : total_(waker.backlog_bytes_) {}
    Backlog(const Backlog&) = delete;
    ~Backlog() { clear(); }

    void add(uint64_t bytes) {
      bytes_ += bytes;
      total_ += bytes;
    }

    void remove(uint64_t bytes) {
      bytes = std::min(bytes, bytes_);
      bytes_ -= bytes;
      total_ -= bytes;
    }

    /// Leaves the worker's total alone if the queue has no bytes, because the control thread
    /// destroys a queue whose creation has failed.
    void clear() {
      if (bytes_ > 0) remove(bytes_);
    }

   private:
    uint64_t& total_;
    uint64_t bytes_ = 0;
  };

  /// `asleep` is the client's channel::ClientHeader::poller_asleep.
  explicit PollerWaker(std::atomic<uint32_t>& asleep) : asleep_(asleep) {}

  void on_completion(const ibv_wc& completion) {
    const bool bulk =
        completion.status == IBV_WC_SUCCESS && completion.byte_len >= channel::kBulkBytes;
    pending_ = std::max(pending_, bulk ? Pending::kBulk : Pending::kUrgent);
  }

  /// Returns whether a wake-up was due, even if no thread was asleep.
  bool wake_if_due() {
    const bool can_wait = pending_ == Pending::kBulk && backlog_bytes_ > kAmpleBacklogBytes;
    return !can_wait && wake_if_any();
  }

  /// As `wake_if_due`, whatever the backlog. For a worker that has nothing to send.
  bool wake_if_any() {
    if (pending_ == Pending::kNone) return false;
    pending_ = Pending::kNone;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (asleep_.load() != 0 && asleep_.exchange(0) != 0) futex_wake_all(asleep_);
    return true;
  }

 private:
  enum class Pending : uint8_t { kNone, kBulk, kUrgent };

  std::atomic<uint32_t>& asleep_;
  uint64_t backlog_bytes_ = 0;
  Pending pending_ = Pending::kNone;  // The most pressing completion since the last wake-up.
};

}  // namespace braid::device
