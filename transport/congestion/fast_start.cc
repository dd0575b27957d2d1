#include "transport/congestion/fast_start.h"

#include <algorithm>

namespace braid {

void FastStart::on_flight_begins(Nanos now) {
  flight_began_at_ = now;
  const Nanos idle_limit = profile_.fast_start_idle;
  if (active_ || idle_limit == 0ns || now - last_feedback_at_ < idle_limit) return;
  window_.clear();
  active_ = true;
}

void FastStart::on_feedback(const Feedback& feedback, Nanos now) {
  last_feedback_at_ = now;
  if (feedback.data_pending || feedback.marked > 0) active_ = false;
}

uint32_t FastStart::limit() const {
  return std::min(window_.qwnd_max(), std::max(profile_.initial_qwnd, window_.qwnd_min()));
}

bool FastStart::goes_on(Nanos now) const {
  const RttEstimate& rtt = window_.rtt();
  const Nanos round_trip =
      rtt.known() ? std::max(rtt.smoothed(), profile_.omega) : profile_.default_rtt;
  const bool overdue = window_.qwnd() >= window_.qwnd_min() && now - flight_began_at_ > round_trip;
  return window_.qwnd() < limit() && !overdue;
}

// Until the first feedback, a lane may catch up with the others even after fast start has ended.
// Otherwise a host that stalls between two planes would leave the whole window on the first.
bool FastStart::is_behind(const Lane& lane) const {
  const auto is_ahead = [&](const Lane& other) { return other.start_packets > lane.start_packets; };
  return !window_.rtt().known() && std::ranges::any_of(flows_.lanes().all(), is_ahead);
}

// The lane's flows take a burst each, and then a packet each in turn (figure 6.3).
TxFlow* FastStart::open_flow(Lane& lane, Nanos now) {
  LaneSet& lanes = flows_.lanes();
  active_ = active_ && goes_on(now);
  if (!lane.usable || !(active_ || is_behind(lane))) return nullptr;

  const uint32_t first = flows_.reserved() + lanes.first_flow_of(lane);
  // A lane with no flow of its own may have taken over flow 0 from a failed lane.
  if (first >= flows_.limit()) return flows_.at(0).lane == &lane ? widen(flows_.at(0)) : nullptr;

  if (window_.qwnd() == 0) {
    for (Lane& each : lanes.all()) each.start_step = each.start_packets = 0;
  }
  // Lone packets keep to the first flow, or every QP would use the plane that is served first.
  const bool needs_window = flows_.outstanding() + qp_.backlog > std::max(window_.qwnd(), 1U);
  if (first != flows_.reserved() && !needs_window && lanes.home_of(0).usable) return nullptr;
  // A port that takes a long burst must leave the other planes their part of the first flight.
  if (lane.start_packets * std::min(lanes.usable_count(), flows_.limit()) >= limit())
    return nullptr;
  ++lane.start_packets;
  const uint32_t count = (flows_.limit() - first + lanes.size() - 1) / lanes.size();
  TxFlow& flow = flows_.at(first + lane.start_step % count * lanes.size());
  if (flow.window + 1U >= profile_.fast_start_burst) ++lane.start_step;
  return widen(flow);
}

TxFlow* FastStart::widen(TxFlow& flow) {
  if (flow.window >= profile_.fwnd_max) return nullptr;
  window_.resize(flow, flow.window + 1);
  return flow.is_open() ? &flow : nullptr;
}

}  // namespace braid
