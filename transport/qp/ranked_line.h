#pragma once

#include <array>
#include <cstdint>

#include "transport/base/list.h"
#include "transport/base/timer_wheel.h"
#include "transport/congestion/urgency.h"
#include "transport/multipath/lane.h"

namespace braid {

/// The lanes that wait for one plane under `shortest_first`, in order of what their messages have
/// left to send.
///
/// No order here can overtake what is already in the NIC. So it reckons how long the link needs for
/// what it has let through, and while that is too long it lets through only last packets.
class RankedLine {
 public:
  bool has_output() const { return !(paused() ? by_urgency_[0] : by_wait_).empty(); }

  bool has_other_than(const Lane& lane) const {
    return by_wait_.front() != &lane || lane.wait_link.next() != nullptr;
  }

  /// Queues the lane, or moves it if its urgency has changed.
  void file(Lane& lane, uint8_t urgency);
  static void remove(Lane& lane);

  /// Whose turn it is. There must be output.
  Lane& next();

  /// The lane has sent a packet that takes the link for `wire_time`.
  void on_sent(Lane& lane, Nanos wire_time, Nanos queue_limit, Nanos now, TimerWheel& timers);

 private:
  bool paused() const { return pause_.armed(); }
  void resume() {}

  std::array<List<Lane>, kUrgencies> by_urgency_;
  uint32_t occupied_ = 0;  // A bit for each of those that may not be empty.
  List<Lane> by_wait_;     // The same lanes, by when they last sent.
  uint32_t passed_over_ = 0;
  Nanos link_free_at_{};
  Timer pause_ = Timer::calling<&RankedLine::resume>(this);
};

}  // namespace braid
