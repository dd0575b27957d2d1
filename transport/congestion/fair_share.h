#pragma once

#include <algorithm>
#include <cstdint>

#include "transport/base/list.h"
#include "transport/base/time.h"

namespace braid {

/// The receiver's estimate of how many QPs are sending to it, and so of each one's share (6.3.1).
class FairShare {
 public:
  /// Only a sender that dies or is held stops without saying so.
  static constexpr Nanos kSilence = 10ms;

  /// One QP's membership. It must `leave` before it is destroyed.
  struct Sender {
    Link<Sender> link{this};
    Nanos heard_at{};
  };

  /// A desired rate of zero says that the sender is within a window of its end.
  void on_data(Sender& sender, uint32_t desired_gbps, Nanos now) {
    if (desired_gbps == 0) {
      leave(sender);
      return;
    }
    if (!sender.link.linked()) ++count_;
    sender.heard_at = now;
    by_last_heard_.push_back(sender.link);
  }

  void leave(Sender& sender) {
    if (sender.link.linked()) --count_;
    sender.link.unlink();
  }

  uint32_t active_senders(Nanos now) {
    while (count_ > 0 && now - by_last_heard_.front()->heard_at > kSilence) {
      leave(*by_last_heard_.front());
    }
    return count_;
  }

  /// Whole Gb/s, rounded up, and never zero.
  uint16_t hint_for(const Sender& sender, uint32_t capacity_gbps, Nanos now) {
    const uint32_t active = active_senders(now);
    const uint32_t senders = sender.link.linked() ? std::max(active, 1U) : active + 1;
    return std::clamp<uint32_t>((capacity_gbps + senders - 1) / senders, 1, UINT16_MAX);
  }

 private:
  List<Sender> by_last_heard_;
  uint32_t count_ = 0;
};

}  // namespace braid
