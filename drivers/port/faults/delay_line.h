#pragma once

#include <cstdint>
#include <queue>
#include <span>
#include <utility>

#include "transport/base/ring.h"
#include "transport/base/time.h"
#include "transport/wire/datagram.h"

namespace braid {

/// Holds datagrams until they are due; equal times leave in order of arrival. A constant delay uses
/// only the FIFO. The heap is for a datagram that is due before the FIFO's last.
class DelayLine {
 public:
  size_t size() const { return in_order_.size() + overtakers_.size(); }
  bool empty() const { return in_order_.empty() && overtakers_.empty(); }
  Nanos next_deadline() const { return empty() ? kNever : first().due; }

  void hold(const Datagram& datagram, Nanos due) {
    const Held held{due, arrivals_++, datagram};
    if (in_order_.empty() || in_order_[in_order_.size() - 1].due <= due) {
      in_order_.push_back(held);
    } else {
      overtakers_.push(held);
    }
  }

  /// Moves the datagrams that are due into `room`, and returns how many.
  size_t take(std::span<Datagram> room, Nanos now) {
    size_t count = 0;
    while (count < room.size() && !empty() && first().due <= now) {
      room[count++] = first().datagram;
      overtaker_is_first() ? overtakers_.pop() : void(in_order_.pop_front());
    }
    return count;
  }

 private:
  struct Held {
    Nanos due;
    uint64_t order;
    Datagram datagram;

    /// The earliest is the greatest, as std::priority_queue wants it.
    bool operator<(const Held& other) const {
      return std::pair(due, order) > std::pair(other.due, other.order);
    }
  };

  bool overtaker_is_first() const {
    return !overtakers_.empty() && (in_order_.empty() || in_order_.front() < overtakers_.top());
  }
  const Held& first() const { return overtaker_is_first() ? overtakers_.top() : in_order_.front(); }

  Ring<Held> in_order_;
  std::priority_queue<Held> overtakers_;
  uint64_t arrivals_ = 0;
};

}  // namespace braid
