#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "transport/base/list.h"
#include "transport/base/time.h"

namespace braid {

/// Decides when a worker wakes the copier of one staging ring. A wake-up costs as much as copying a
/// dozen packets, and takes longer than a short message's whole journey.
///
/// - In a stream, the copier sleeps on until a full run is waiting, or a pass adds nothing.
/// - A short copy is first left to a thread that polls a CQ, which makes it without a wake-up. If
///   none does so in time, the copier is woken, and at once for ever more of the next short copies.
class CopierWaker {
 public:
  static constexpr uint32_t kStreamBytes = 32 << 10;  // Fewer suggest a short message.
  static constexpr Nanos kWaitForPoller = 25us;

  /// The wakers of one worker.
  class Group {
   public:
    /// `may_wait` says whether the worker can go on polling without keeping a program from its
    /// core.
    void begin_pass(Nanos now, bool may_wait) {
      now_ = now;
      may_wait_ = may_wait;
    }

    /// Wakes each copier whose wait has ended.
    void end_pass();

    /// Whether a stream's copier has yet to be woken. The worker must then make another pass.
    bool has_stream() const { return !streams_.empty(); }

    /// Wakes the copiers that wait for a poller. The worker must call this before it sleeps.
    void stop_waiting();

    /// Whether a copier has had a full run waiting since the last call. The worker should then
    /// yield: a copier on the same core would otherwise fall behind until packets are refused.
    bool take_backlog() { return std::exchange(backlog_, false); }

    /// Whether a copier has been woken since the last call.
    bool take_woken() { return std::exchange(woken_, false); }

   private:
    friend class CopierWaker;
    List<CopierWaker> streams_;
    List<CopierWaker> left_to_pollers_;  // The earliest deadline is first.
    Nanos now_{};
    bool may_wait_ = false;
    bool backlog_ = false;
    bool woken_ = false;
  };

  explicit CopierWaker(Group& group) : group_(group) {}

  /// `asleep` is channel::StagingHeader::copier_asleep.
  void attach(std::atomic<uint32_t>& asleep) { asleep_ = &asleep; }

  /// The ring has new copies, and now `bytes` in all.
  void on_posted(uint64_t bytes, bool has_full_run);
  void on_finished(bool all);
  void cancel();

 private:
  // How many short copies wake the copier at once after a wait in vain. A program that never polls
  // thus pays for the wait too seldom to see it in a 99th percentile.
  static constexpr uint32_t kLeastBackoff = 4;
  static constexpr uint32_t kMostBackoff = 1024;

  void wake();
  void give_up_on_poller();

  Group& group_;
  std::atomic<uint32_t>* asleep_ = nullptr;
  Link<CopierWaker> stream_link_{this};
  Link<CopierWaker> poller_link_{this};
  bool posted_in_pass_ = false;
  Nanos wake_at_{};  // While it waits for a poller.
  uint32_t backoff_ = kLeastBackoff;
  uint32_t wakes_left_ = 0;  // Before it next waits for a poller.
};

}  // namespace braid
