#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "transport/multipath/lane.h"

namespace braid {

/// A run of packets from one lane. A LaneQueue grants the turn, and the lane's Sender uses it.
struct Turn {
  static constexpr uint32_t kUncontended = UINT32_MAX;

  bool goes_on() const { return !blocked && packets < limit; }

  Lane* lane = nullptr;
  uint32_t limit = 0;        // The most packets that the turn may have.
  uint32_t until_other = 0;  // The packets that the lane may send before another QP has the plane.

  uint32_t packets = 0;  // Sent so far, with their size on the wire.
  uint32_t bytes = 0;
  bool blocked = false;   // The lane can send no more for now,
  bool finished = false;  // and its QP has no backlog either.
};

/// The lanes that wait for one plane under one scheduling policy, which adds and removes them.
class LaneQueue {
 public:
  virtual ~LaneQueue() = default;
  virtual bool has_output() const = 0;

  /// Requires output. If `shared`, another queue has output too, and the turn is of one packet.
  virtual Turn next_turn(bool shared) = 0;
};

/// Decides which QP sends the next data on one plane. The QPs of each scheduling policy have a
/// queue of their own, and the queues that have output alternate, a packet each.
class TransmitScheduler {
 public:
  using MakeQueue = std::unique_ptr<LaneQueue> (*)(uint32_t gbps, uint32_t turn_packets);

  /// The plane's queue of the kind that `make` makes, which is called the first time only.
  LaneQueue& queue(MakeQueue make, uint32_t gbps, uint32_t turn_packets) {
    const auto found = std::ranges::find(queues_, make, &Entry::kind);
    if (found != queues_.end()) return *found->queue;
    return *queues_.emplace_back(Entry{make, make(gbps, turn_packets)}).queue;
  }

  bool has_output() const { return std::ranges::any_of(queues_, kHasOutput); }

  /// The turn has no lane if nothing waits.
  Turn next_turn() {
    if (queues_.size() == 1) return has_output() ? queues_[0].queue->next_turn(false) : Turn{};
    const auto first = std::ranges::find_if(queues_, kHasOutput);
    if (first == queues_.end()) return {};
    const bool shared = std::ranges::any_of(first + 1, queues_.end(), kHasOutput);
    std::rotate(first, first + 1, queues_.end());
    return queues_.back().queue->next_turn(shared);
  }

 private:
  struct Entry {
    MakeQueue kind;
    std::unique_ptr<LaneQueue> queue;
  };
  static constexpr auto kHasOutput = [](const Entry& each) { return each.queue->has_output(); };

  std::vector<Entry> queues_;  // The one that was served last is at the back.
};

}  // namespace braid
