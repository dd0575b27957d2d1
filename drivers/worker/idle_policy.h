#pragma once

#include <algorithm>
#include <cstdint>

#include "drivers/common/settings.h"
#include "transport/base/time.h"

namespace braid::device {

/// What a worker does with its core while it has no work.
///
/// Polling on a shared core keeps the program that we wait for from running, so there it yields for
/// a few round trips, and then sleeps. A `prompt` worker yields for far longer, because a core that
/// has gone idle can take milliseconds to wake, above all in a virtual machine.
class IdlePolicy {
 public:
  enum class Step : uint8_t {
    kPoll,
    kYield,
    kPause,  // Sleeps for kPauseTime with the wake-ups off, so that no peer pays for an interrupt.
    kSleep,
  };

  /// At 25 Gb/s, a ring drains by 38 full packets in this time, of the hundreds that it holds.
  static constexpr Nanos kPauseTime = 50us;

  /// A yield that takes longer than this was to a thread that does not yield in turn.
  static constexpr Nanos kLongestYield = 500us;

  IdlePolicy(Idle idle, bool shares_core) : idle_(idle), shares_core_(shares_core) {}

  void on_work(Nanos now) { worked_at_ = now; }
  void on_traffic(Nanos now) { traffic_at_ = now; }  // Work other than a control call.
  void on_large_burst(Nanos now) { streamed_at_ = now; }

  /// Other threads kept the core for `lost` after a yield. A long loss suggests a spinning thread,
  /// beside which a sleep gets the core back sooner than a yield. So yields stop for a while.
  void on_yield(Nanos now, Nanos lost) {
    if (lost <= kLongestYield) return;
    const bool still_crowded = now - crowded_until_ < kRelapse;
    backoff_ = still_crowded ? std::min(2 * backoff_, kMostBackoff) : kLeastBackoff;
    const Nanos resume_at = std::max(crowded_until_, now - kGrace) + backoff_ * lost;
    crowded_until_ = std::min(resume_at, now + kLongestCrowded);
  }

  bool shares_core() const { return shares_core_; }
  Nanos quiet_for(Nanos now) const { return now - worked_at_; }

  /// `backed_up` says that no port takes more frames, mostly because its transmit ring is full.
  /// Polling then gains nothing, and takes the ring's cache lines from whoever is draining it.
  Step after_empty_pass(Nanos now, bool prompt, bool backed_up) const {
    if (idle_ == Idle::kSpin || (!shares_core_ && quiet_for(now) < kLingerOnOwnCore))
      return Step::kPoll;
    const Nanos linger = prompt ? kLingerWhenPrompt : kLingerOnSharedCore;
    const bool stays_awake = yields_freely(now) && now - traffic_at_ < linger;
    const bool in_stream = now - streamed_at_ < kLingerInStream;
    if (in_stream && backed_up && !prompt) return Step::kPause;
    return in_stream || stays_awake ? Step::kYield : Step::kSleep;
  }

  /// Whether to yield instead of sleeping. After a completion, a yield spares the program a wait
  /// for the end of the worker's time slice.
  bool yields_freely(Nanos now) const { return shares_core_ && now >= crowded_until_; }

  /// Whether the worker stays awake for a while after traffic.
  bool may_poll(Nanos now) const { return !shares_core_ || yields_freely(now); }

 private:
  static constexpr Nanos kLingerOnOwnCore = 1ms;

  // Outlasts a round trip in which the peer has to be woken. Otherwise, once one end had slept, the
  // two would go on waking each other.
  static constexpr Nanos kLingerOnSharedCore = 200us;

  // Long enough to outlast a peer whose core the hypervisor has taken.
  static constexpr Nanos kLingerWhenPrompt = 10ms;

  // In a bulk transfer the next burst is moments away, and a sleep would cost both ends an
  // interrupt.
  static constexpr Nanos kLingerInStream = 500us;

  // A yield that loses more than kLongestYield stops yields for `backoff_` times the loss, less
  // kGrace, so that a kernel thread that runs once does not count as spinning. Each retry loses a
  // time slice, so `backoff_` doubles until retries are too rare to show in a 99th percentile.
  static constexpr Nanos kGrace = 200ms;
  static constexpr Nanos kRelapse = 20ms;
  static constexpr int kLeastBackoff = 32;
  static constexpr int kMostBackoff = 1024;
  static constexpr Nanos kLongestCrowded = 2s;

  const Idle idle_;
  const bool shares_core_;
  Nanos worked_at_{};
  Nanos traffic_at_{};
  Nanos streamed_at_{};
  Nanos crowded_until_{};
  int backoff_ = kLeastBackoff;
};

}  // namespace braid::device
