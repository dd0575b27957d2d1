#include "transport/qp/ranked_line.h"

#include <algorithm>
#include <bit>

namespace braid {

void RankedLine::file(Lane& lane, uint8_t urgency) {
  if (lane.ready_link.linked() && lane.urgency == urgency) return;
  // One that has just come nearer to its end than the others there goes on, and is not interleaved.
  const bool gained = lane.ready_link.linked() && urgency < lane.urgency && urgency > 0;
  List<Lane>& peers = by_urgency_[urgency];
  gained ? peers.push_front(lane.ready_link) : peers.push_back(lane.ready_link);
  occupied_ |= 1U << urgency;
  lane.urgency = urgency;
  by_wait_.enlist(lane.wait_link);
}

void RankedLine::remove(Lane& lane) {
  lane.ready_link.unlink();
  lane.wait_link.unlink();
}

Lane& RankedLine::next() {
  if (passed_over_ + 1 >= kPatientShare) return *by_wait_.front();
  while (by_urgency_[std::countr_zero(occupied_)].empty()) occupied_ &= occupied_ - 1;
  return *by_urgency_[std::countr_zero(occupied_)].front();
}

void RankedLine::on_sent(Lane& lane, Nanos wire_time, Nanos queue_limit, Nanos now,
                         TimerWheel& timers) {
  passed_over_ = (passed_over_ + 1) % kPatientShare;
  by_wait_.push_back(lane.wait_link);
  if (lane.urgency == 0) by_urgency_[0].push_back(lane.ready_link);

  // Last packets go whatever the backlog, so they must not run up a debt without limit.
  link_free_at_ = std::min(std::max(link_free_at_, now), now + 2 * queue_limit) + wire_time;
  if (queue_limit > 0ns && !paused() && link_free_at_ - now > queue_limit + wire_time) {
    timers.arm(pause_, link_free_at_ - queue_limit / 2);
  }
}

}  // namespace braid
