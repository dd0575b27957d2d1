#include "transport/qp/lane_monitor.h"

#include <algorithm>
#include <array>

namespace braid {
namespace {

constexpr Nanos kFirstProbeInterval = 200us;
constexpr Nanos kLongestProbeInterval = 100ms;

}  // namespace

void LaneMonitor::on_lanes_changed() {
  for (TxFlow* flow : flows_.all()) {
    const Lane& from = *flow->lane;
    Lane& to = lanes().place(*flow);
    if (&to == &from) continue;
    if (!from.usable) ++context_.counters.plane_failovers;
    // Packets that went into a dead plane are lost, so there is no point in waiting for a timeout.
    const bool dead = from.suspect || !context_.planes[from.path.plane].link_up;
    if (dead) flows_.time_out(*flow, profile_.rto_packets);
    flows_.move(*flow, to);
  }
  for (Lane& lane : lanes().all()) {
    if (lane.usable) refill(lane);
  }
  policy_.wake();

  if (!lanes().has_suspects()) {
    probe_interval_ = 0ns;
  } else if (probe_interval_ == 0ns) {
    probe_interval_ = kFirstProbeInterval;
  }
}

// Gives the lane's empty flows the windows of flows on the fullest lanes. They may have lost their
// own while the lane was unusable, and a QP that is at its limit would never activate them again.
void LaneMonitor::refill(Lane& lane) {
  if (flows_.all().empty()) return;
  std::array<uint32_t, wire::kMaxPlanes> windows{};
  const auto window_of = [&](const Lane* each) -> uint32_t& {
    return windows[lanes().index_of(*each)];
  };
  for (const TxFlow* flow : flows_.all()) window_of(flow->lane) += flow->window;

  const auto gain = [&](const TxFlow* flow) {
    return flow->window > 0 ? int64_t{window_of(flow->lane)} - flow->window - window_of(&lane) : 0;
  };
  for (uint32_t id = flows_.reserved() + lanes().first_flow_of(lane); id < flows_.limit();
       id += lanes().size()) {
    TxFlow& donor = **std::ranges::max_element(flows_.all(), {}, gain);
    if (gain(&donor) <= 0 || 4 * window_of(&lane) >= 3 * window_of(donor.lane)) return;
    TxFlow& taker = flows_.at(id);
    if (taker.window > 0) continue;
    window_of(&lane) += donor.window;
    window_of(donor.lane) -= donor.window;
    window_.transfer(donor, taker);
  }
}

void LaneMonitor::probe_suspects() {
  for (Lane& lane : lanes().all()) {
    if (!lane.suspect) continue;
    lane.good_probes = 0;
    probe(lane);
  }
  const Nanos round_trips = 2 * LaneSet::kProbesToRecover * window_.rtt().smoothed();
  next_probe_at_ = context_.now + std::max(probe_interval_, round_trips);
  probe_interval_ = std::min(probe_interval_ * 5 / 4, kLongestProbeInterval);
}

// The low byte counts the answers so far, so that a late or repeated answer can be ignored.
void LaneMonitor::probe(const Lane& lane) {
  send_echo(lane, flows_.dscp(), lanes().index_of(lane) << 8 | lane.good_probes);
}

void LaneMonitor::on_lane_probe_answered(uint16_t identifier) {
  const uint32_t index = identifier >> 8;
  if (index >= lanes().size()) return;
  Lane& lane = lanes().all()[index];
  if (!lane.suspect || (identifier & 0xff) != lane.good_probes) return;
  if (lanes().on_probe_answered(lane)) on_lanes_changed();
  if (lane.suspect) probe(lane);
}

// A stalled client sends no data, so its QP cannot learn that it has given up the wrong lanes. Its
// echoes therefore try them all.
void LaneMonitor::probe_peer(uint8_t tag) {
  const bool any_lane = qp_.batches->is_stalled();
  while (!any_lane && !lanes().all()[peer_probes_ % lanes().size()].usable) ++peer_probes_;
  send_echo(lanes().all()[peer_probes_++ % lanes().size()], profile_.ack_dscp, kPeerProbe, tag);
  ++context_.counters.tx_peer_probes;
}

void LaneMonitor::send_echo(const Lane& lane, uint32_t dscp, uint16_t identifier, uint8_t tag) {
  context_.reply({lane.path.plane, {lane.path.peer, context_.entropy.next()}}, dscp,
                 wire::Echo{.connection = qp_.connection(0),
                            .identifier = identifier,
                            .timestamp = static_cast<uint32_t>(context_.now.count()),
                            .tag = tag,
                            .flow_count = static_cast<uint16_t>(flows_.limit()),
                            .active_ports = context_.active_port_set});
}

}  // namespace braid
