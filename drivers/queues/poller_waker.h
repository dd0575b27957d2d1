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
/// A completion that is part of a stream wakes them only once the client's backlog of sends is
/// running out, or the worker is about to sleep for lack of work. Until then, each wake-up would
/// cost the worker an interrupt and often its core. The shim's kSleepInBulk bounds the delay. Any
/// other completion wakes them at once.
class PollerWaker {
 public:
  /// A message this long is part of a bulk transfer, for which cores matter more than microseconds.
  static constexpr uint32_t kBulkBytes = 256 << 10;

  /// About what a worker sends during the longest sleep.
  static constexpr uint64_t kAmpleBacklogBytes = 2 << 20;

  struct Requests {
    uint64_t count = 0;
    uint64_t bytes = 0;
  };

  /// One send queue's part of the backlog: its signaled requests that have not completed.
  /// Unsignaled requests are left out, since no completion reports their end.
  class Backlog {
   public:
    explicit Backlog(PollerWaker& waker) : total_(waker.backlog_) {}
    Backlog(const Backlog&) = delete;
    ~Backlog() { clear(); }

    void add(uint64_t bytes) {
      for (Requests* each : {&own_, &total_}) *each = {each->count + 1, each->bytes + bytes};
    }

    void remove(uint64_t bytes) {
      subtract({std::min<uint64_t>(own_.count, 1), std::min(own_.bytes, bytes)});
    }

    /// Leaves the worker's total alone if the queue has no part in it, because the control thread
    /// destroys a queue whose creation has failed.
    void clear() {
      if (own_.count > 0 || own_.bytes > 0) subtract(own_);
    }

   private:
    void subtract(Requests gone) {
      for (Requests* each : {&own_, &total_}) {
        *each = {each->count - gone.count, each->bytes - gone.bytes};
      }
    }

    Requests& total_;
    Requests own_;
  };

  explicit PollerWaker(channel::PollerSignal& signal) : signal_(signal) {}

  /// Whether the message is long, or at least half as long as the mean of an ample backlog. A
  /// shorter one is likely to be urgent, and so is an error.
  bool is_part_of_stream(const ibv_wc& completion) const {
    const uint64_t bytes = completion.byte_len;
    const bool is_typical = has_ample_backlog() && 2 * bytes * backlog_.count >= backlog_.bytes;
    return completion.status == IBV_WC_SUCCESS && (bytes >= kBulkBytes || is_typical);
  }

  void on_completion(bool in_stream) {
    pending_ = std::max(pending_, in_stream ? Pending::kBulk : Pending::kUrgent);
  }

  /// Returns whether a wake-up was due, even if no thread was asleep.
  bool wake_if_due() {
    const bool can_wait = pending_ == Pending::kBulk && has_ample_backlog();
    return !can_wait && wake_if_any();
  }

  /// As `wake_if_due`, whatever the backlog. For a worker that has nothing to send.
  bool wake_if_any() {
    if (pending_ == Pending::kNone) return false;
    pending_ = Pending::kNone;
    ++signal_.announced;
    std::atomic<uint32_t>& asleep = signal_.asleep;
    if (asleep.load() != 0 && asleep.exchange(0) != 0) futex_wake_all(asleep);
    return true;
  }

 private:
  enum class Pending : uint8_t { kNone, kBulk, kUrgent };

  bool has_ample_backlog() const { return backlog_.bytes > kAmpleBacklogBytes; }

  channel::PollerSignal& signal_;
  Requests backlog_;
  Pending pending_ = Pending::kNone;  // The most pressing completion since the last wake-up.
};

}  // namespace braid::device
