#include "transport/qp/retransmit_timer.h"

#include <algorithm>

namespace braid {

void RetransmitTimer::watch(const TxFlow& flow) {
  context_.timers.arm_by(timer_, std::min(recovery_.deadline_of(flow), qp_deadline()));
}

Nanos RetransmitTimer::qp_deadline() const {
  return std::min(peer_.deadline(),
                  flows_.outstanding() > 0 ? window_.evaluation_deadline() : kNever);
}

void RetransmitTimer::expire() {
  const Nanos now = context_.now;
  if (peer_.fail_if_timed_out(timer_.deadline())) return;
  // By index, because a timeout that gives up a lane may add flows to the other lanes.
  for (size_t id = 0; id < flows_.all().size(); ++id) {
    if (recovery_.deadline_of(*flows_.all()[id]) <= now) expire_flow(*flows_.all()[id]);
  }
  peer_.probe_if_due();
  if (window_.evaluation_deadline() <= now) window_.evaluate(now);
  Nanos next = qp_deadline();
  for (const TxFlow* flow : flows_.all()) next = std::min(next, recovery_.deadline_of(*flow));
  context_.timers.arm(timer_, next);
}

void RetransmitTimer::expire_flow(TxFlow& flow) {
  if (flows_.requests_held()) {
    // Requests wait for the hold to end, and have not failed. Only responses can time out.
    flows_.hold_requests(flow);
    if (flow.tracker.in_network() == 0) return;
  }
  const Nanos sent_at = flow.tracker.last_sent_at();
  if (peer_.on_unanswered(sent_at) && profile_.outage_probes) {
    peer_.probe_every(recovery_.probe_delay(flow));
  }
  if (recovery_.probes_next(flow)) {
    ++flow.probes;
    flows_.probe(flow);
    return;
  }

  if (flow.timeouts < UINT8_MAX) ++flow.timeouts;
  flows_.time_out(flow, profile_.rto_packets);
  if (!flow.is_reserved()) fast_start_.on_timeout();
  window_.on_timeout(flow);
  if (flow.timeouts % profile_.timeouts_per_entropy == 0) {
    flows_.change_path(flow);
    ++context_.counters.entropy_changes;
  }
  flows_.enlist(flow);
  if (flow.timeouts % profile_.timeouts_per_plane == 0 && flow.lane->heard_at < sent_at &&
      flows_.lanes().on_silence(*flow.lane)) {
    monitor_.on_lanes_changed();
  }
}

void RetransmitTimer::on_outage_ended(Nanos time) {
  if (flows_.requests_held()) return;
  for (TxFlow* flow : flows_.all()) {
    const bool silent = flow->tracker.in_network() > 0 && flow->tracker.last_sent_at() < time;
    if (silent && flow->forced == 0) flows_.probe(*flow);
  }
}

}  // namespace braid
