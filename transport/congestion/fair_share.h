#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>

#include "transport/base/list.h"
#include "transport/base/time.h"

namespace braid {

inline constexpr uint32_t kUrgencies = 32;

/// Urgency 0 goes first, and is for a last packet. Each doubling of `packets_left` adds two.
constexpr uint8_t urgency_of(uint32_t packets_left) {
  if (packets_left < 2) return 0;
  const uint32_t octave = std::bit_width(packets_left) - 1;
  return std::min(2 * octave + (packets_left >> (octave - 1) & 1) - 1, kUrgencies - 1);
}

static_assert(urgency_of(1) == 0 && urgency_of(2) == 1 && urgency_of(3) == 2 &&
              urgency_of(5) == 3 && urgency_of(65536) == kUrgencies - 1);

/// One packet in this many goes to whatever has waited longest, so that nothing starves.
inline constexpr uint32_t kPacketsPerOldest = 20;

/// The receiver's estimate of how many QPs are sending to it, and so of each one's share (6.3.1).
/// Ranked senders pool their shares, and most of the pool goes to the one nearest to finishing.
class FairShare {
 public:
  /// A sender that is silent for this long no longer counts. A sender normally announces its end,
  /// so this matters only for one that dies or is held.
  static constexpr Nanos kSilence = 10ms;

  /// One QP's membership. It must `leave` before it is destroyed.
  struct Member {
    Link<Member> link{this};
    Nanos heard_at{};
    std::optional<uint8_t> urgency;  // Set by `rank`.
  };

  /// A desired rate of zero says that the sender is within a window of its end.
  void on_data(Member& sender, uint32_t desired_gbps, Nanos now) {
    if (desired_gbps == 0) {
      leave(sender);
      return;
    }
    if (!sender.link.linked()) count(sender, 1);
    sender.heard_at = now;
    by_last_heard_.push_back(sender.link);
  }

  void rank(Member& sender, uint8_t urgency) {
    if (sender.link.linked()) count(sender, -1);
    sender.urgency = urgency;
    if (sender.link.linked()) count(sender, 1);
  }

  void leave(Member& sender) {
    if (sender.link.linked()) count(sender, -1);
    sender.link.unlink();
  }

  uint32_t active_senders(Nanos now) {
    while (count_ > 0 && now - by_last_heard_.front()->heard_at > kSilence) {
      leave(*by_last_heard_.front());
    }
    return count_;
  }

  /// The rate hint in whole Gb/s, rounded up, and never zero.
  uint16_t hint_for(const Member& sender, uint32_t capacity_gbps, Nanos now) {
    const uint32_t active = active_senders(now);
    const uint32_t senders = active + (sender.link.linked() ? 0 : 1);
    const uint32_t gbps = sender.urgency ? ranked_share(sender, capacity_gbps, senders)
                                         : (capacity_gbps + senders - 1) / senders;
    return std::clamp<uint32_t>(gbps, 1, UINT16_MAX);
  }

 private:
  // Each place in the ranking is offered this part of what the place before is offered. The first
  // is offered the whole pool. That overcommits the link on purpose, since the first sender may be
  // busy with a shorter message to another host.
  static constexpr float kNextPlace = 0.5;

  void count(const Member& sender, int change) {
    count_ += change;
    if (!sender.urgency) return;
    ranked_ += change;
    by_urgency_[*sender.urgency] += change;
  }

  uint32_t ranked_share(const Member& sender, uint32_t capacity_gbps, uint32_t senders) const {
    // A sender within a window of its end has left the ranking, and is offered the whole pool.
    if (!sender.link.linked()) return (capacity_gbps * (ranked_ + 1) + senders - 1) / senders;

    const auto* own = by_urgency_.begin() + *sender.urgency;
    const auto ahead = static_cast<float>(std::accumulate(by_urgency_.begin(), own, 0U));
    const auto tied = static_cast<float>(*own);
    // Tied senders share the places that they cover.
    const float places = (1 - std::pow(kNextPlace, tied)) / (1 - kNextPlace);
    const float part = std::max(std::pow(kNextPlace, ahead) * places / tied,
                                1 / static_cast<float>(kPacketsPerOldest * ranked_));
    const float pool = static_cast<float>(capacity_gbps * ranked_) / static_cast<float>(senders);
    return static_cast<uint32_t>(std::ceil(pool * part));
  }

  List<Member> by_last_heard_;
  uint32_t count_ = 0;
  uint32_t ranked_ = 0;  // Of those senders, the ones that have an urgency.
  std::array<uint32_t, kUrgencies> by_urgency_{};
};

}  // namespace braid
