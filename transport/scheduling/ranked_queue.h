#pragma once

#include <array>
#include <cstdint>

#include "transport/base/timer_wheel.h"
#include "transport/congestion/urgency.h"
#include "transport/scheduling/transmit_scheduler.h"

namespace braid {

/// The lanes that wait for one plane under `shortest-first`, in order of urgency. A turn is one
/// packet.
///
/// No packet can overtake those that are already in the NIC. So the queue estimates how long the
/// link needs for what has been sent, and while that is too long it serves only urgency 0.
class RankedQueue final : public LaneQueue {
 public:
  explicit RankedQueue(uint32_t gbps) : gbps_(gbps) {}

  bool has_output() const override { return !(pause_.armed() ? by_urgency_[0] : by_wait_).empty(); }
  Turn next_turn(bool shared) override;

  /// Queues the lane, or moves it if its urgency has changed.
  void place(Lane& lane, uint8_t urgency);
  static void remove(Lane& lane);

  /// `nic_queue` is the most time that the NIC may have left to send, or zero for no limit.
  void on_sent(const Turn& turn, Nanos nic_queue, Nanos now, TimerWheel& timers);

 private:
  Lane& next_lane();
  void resume() {}  // The timer's expiry is all that it takes.

  const uint32_t gbps_;
  std::array<List<Lane>, kUrgencies> by_urgency_;
  uint32_t occupied_ = 0;      // A bit for each of those lists that may not be empty.
  List<Lane> by_wait_;         // The same lanes, by when they last sent.
  uint32_t since_oldest_ = 0;  // Packets since the front of `by_wait_` had the turn.
  Nanos link_free_at_{};
  Timer pause_ = Timer::calling<&RankedQueue::resume>(this);
};

}  // namespace braid
