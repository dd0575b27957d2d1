#include "transport/scheduling/ranked_queue.h"

#include <algorithm>
#include <bit>

namespace braid {

void RankedQueue::place(Lane& lane, uint8_t urgency) {
  if (lane.ready_link.linked() && lane.urgency == urgency) return;
  // A lane that has become more urgent goes to the front, so that its message is not interleaved.
  const bool gained = lane.ready_link.linked() && urgency < lane.urgency && urgency > 0;
  List<Lane>& peers = by_urgency_[urgency];
  gained ? peers.push_front(lane.ready_link) : peers.push_back(lane.ready_link);
  occupied_ |= 1U << urgency;
  lane.urgency = urgency;
  by_wait_.enlist(lane.wait_link);
}

void RankedQueue::remove(Lane& lane) {
  lane.ready_link.unlink();
  lane.wait_link.unlink();
}

Lane& RankedQueue::next_lane() {
  if (since_oldest_ + 1 >= kPacketsPerOldest) return *by_wait_.front();
  while (by_urgency_[std::countr_zero(occupied_)].empty()) occupied_ &= occupied_ - 1;
  return *by_urgency_[std::countr_zero(occupied_)].front();
}

Turn RankedQueue::next_turn(bool shared) {
  Lane& lane = next_lane();
  const bool contended = shared || by_wait_.front() != &lane || lane.wait_link.next() != nullptr;
  return {.lane = &lane, .limit = 1, .until_other = contended ? 1 : Turn::kUncontended};
}

void RankedQueue::on_sent(const Turn& turn, Nanos nic_queue, Nanos now, TimerWheel& timers) {
  Lane& lane = *turn.lane;
  since_oldest_ = (since_oldest_ + 1) % kPacketsPerOldest;
  by_wait_.push_back(lane.wait_link);
  if (lane.urgency == 0) by_urgency_[0].push_back(lane.ready_link);

  // Urgency 0 is served even during a pause, so the estimate needs a cap.
  const Nanos wire_time(8 * turn.bytes / gbps_);
  link_free_at_ = std::min(std::max(link_free_at_, now), now + 2 * nic_queue) + wire_time;
  if (nic_queue > 0ns && !pause_.armed() && link_free_at_ - now > nic_queue + wire_time) {
    timers.arm(pause_, link_free_at_ - nic_queue / 2);
  }
}

}  // namespace braid
