#include "transport/qp/retransmit_timer.h"

#include <algorithm>

namespace braid {

void RetransmitTimer::watch(const TxFlow& flow) {
  in_.context.timers.arm_by(timer_, std::min(deadline_of(flow), qp_deadline()));
}

// While the peer is busy, only one of the QP's flows expires in each pause.
Nanos RetransmitTimer::deadline_of(const TxFlow& flow) const {
  const Nanos pause = in_.peer.retry_pause();
  if (pause == 0ns) return in_.recovery.deadline_of(flow);
  return std::max(in_.recovery.deadline_of(flow),
                  std::max(expired_at_, flow.tracker.last_sent_at()) + pause);
}

Nanos RetransmitTimer::qp_deadline() const {
  return std::min(in_.peer.deadline(),
                  in_.flows.outstanding() > 0 ? in_.window.evaluation_deadline() : kNever);
}

void RetransmitTimer::expire() {
  const Nanos now = in_.context.now;
  if (in_.peer.fail_if_timed_out(timer_.deadline())) return;
  // By index, because a timeout that gives up a lane may add flows to the other lanes.
  for (size_t id = 0; id < in_.flows.all().size(); ++id) {
    if (deadline_of(*in_.flows.all()[id]) <= now) expire_flow(*in_.flows.all()[id]);
  }
  in_.peer.probe_if_due(in_.monitor);
  if (in_.window.evaluation_deadline() <= now) in_.window.evaluate(now);
  Nanos next = qp_deadline();
  for (const TxFlow* flow : in_.flows.all()) next = std::min(next, deadline_of(*flow));
  in_.context.timers.arm(timer_, next);
}

void RetransmitTimer::expire_flow(TxFlow& flow) {
  expired_at_ = in_.context.now;
  if (in_.flows.requests_held()) {
    // Requests wait for the hold to end, and have not failed. Only responses can time out.
    in_.flows.hold_requests(flow);
    if (flow.tracker.in_network() == 0) return;
  }
  const Nanos sent_at = flow.tracker.last_sent_at();
  if (in_.peer.on_unanswered(sent_at) && in_.profile.outage_probes) {
    in_.peer.probe_every(in_.recovery.probe_delay(flow));
  }
  if (in_.recovery.probes_next(flow)) {
    ++flow.probes;
    in_.flows.probe(flow);
    return;
  }

  if (flow.timeouts < UINT8_MAX) ++flow.timeouts;
  in_.flows.time_out(flow, in_.profile.rto_packets);
  // A busy peer refuses every response, which says nothing about congestion.
  if (!in_.peer.is_peer_busy()) {
    if (!flow.is_reserved()) in_.fast_start.on_timeout();
    in_.window.on_timeout(flow);
  }
  if (flow.timeouts % in_.profile.timeouts_per_entropy == 0) {
    in_.flows.change_path(flow);
    ++in_.context.counters.entropy_changes;
  }
  in_.flows.enlist(flow);
  if (flow.timeouts % in_.profile.timeouts_per_plane == 0 && flow.lane->heard_at < sent_at &&
      in_.flows.lanes().on_silence(*flow.lane)) {
    in_.monitor.on_lanes_changed();
  }
}

void RetransmitTimer::on_outage_ended(Nanos time) {
  if (in_.flows.requests_held()) return;
  for (TxFlow* flow : in_.flows.all()) {
    const bool silent = flow->tracker.in_network() > 0 && flow->tracker.last_sent_at() < time;
    if (silent && flow->forced == 0 && !flow->tracker.is_loading()) in_.flows.probe(*flow);
  }
}

}  // namespace braid
