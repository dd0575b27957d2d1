#include <algorithm>
#include <array>

#include "transport/qp/sender.h"

namespace braid {
namespace {

constexpr Nanos kFirstLaneProbeInterval = 200us;
constexpr Nanos kLongestLaneProbeInterval = 100ms;

// A lane's probes are identified by its index, and then by how many have been answered.
constexpr uint16_t kRttProbe = 0xffff;
constexpr uint16_t kPeerProbe = 0xfffe;

}  // namespace

// Sending only moves a flow's deadline later, so the timer is left to find that out when it fires.
void Sender::watch(const TxFlow& flow) {
  context_.timers.arm_by(timer_, std::min(recovery_.deadline_of(flow), own_deadline()));
}

Nanos Sender::own_deadline() const {
  if (!is_waiting()) return kNever;
  return std::min({peer_watch_.give_up_deadline(host_heard_at()),
                   peer_watch_.echo_deadline(host_heard_at()),
                   outstanding_ > 0 ? window_.evaluation_deadline() : kNever});
}

// A QP with a packet to send will learn the state of the peer's QP from that packet. A QP that only
// waits for a response has to ask.
Nanos Sender::host_heard_at() const {
  return outstanding_ > 0 || awaits_turn() ? host_.heard_at : 0ns;
}

void Sender::on_timer() {
  const Nanos now = context_.now;
  if (const Nanos stall = now - timer_.deadline() - 1ms; stall > 0ns) {
    peer_watch_.on_local_stall(stall, host_heard_at(), now);
  }
  // A read behind a message that waits out a BRNR cannot be answered yet.
  if (outstanding_ == 0 && qp_.held_tags > 0) peer_watch_.restart(now);
  if (is_waiting() && peer_watch_.give_up_deadline(host_heard_at()) <= now) {
    qp_.fail_all_tags({.status = Status::kRetryExceeded, .cause = peer_watch_.diagnosis()});
    return;
  }

  // By index: a timeout that gives a lane up may add flows to the others.
  for (size_t id = 0; id < flows_.size(); ++id) {
    if (recovery_.deadline_of(*flows_[id]) <= now) on_flow_timer(*flows_[id]);
  }
  if (is_waiting() && peer_watch_.echo_deadline(host_heard_at()) <= now) probe_peer();
  if (window_.evaluation_deadline() <= now) window_.evaluate(now, outstanding_, qp_.backlog);
  Nanos next = own_deadline();
  for (const TxFlow* flow : flows_) next = std::min(next, recovery_.deadline_of(*flow));
  context_.timers.arm(timer_, next);
}

void Sender::on_flow_timer(TxFlow& flow) {
  Tracker& tracker = flow.tracker;
  if (requests_held_) {
    // Requests wait for the hold to end, and have not failed; only responses can time out.
    tracker.make_due([](const SentPacket& each) { return !is_response(each.message->operation); },
                     Resend::kHrnr);
    if (tracker.in_network() == 0) return;
  }
  if (peer_watch_.on_unanswered(tracker.last_sent_at(), context_.now) && profile_.outage_probes &&
      context_.now >= host_.probed_until) {
    peer_watch_.probe_every(recovery_.probe_delay(flow));
  }
  if (recovery_.probes_next(flow)) {
    ++flow.probes;
    probe_flow(flow);
    return;
  }

  const bool lane_silent = flow.lane->heard_at < tracker.last_sent_at();
  flow.timeouts += flow.timeouts < UINT8_MAX ? 1 : 0;
  force_timeout(flow);
  if (flow.is_short()) {
    flow.short_window = 1;
  } else {
    window_.on_timeout(flow, flow.forced);
  }
  if (flow.timeouts % profile_.timeouts_per_entropy == 0) change_path(flow);
  enlist(flow);
  if (flow.timeouts % profile_.timeouts_per_plane == 0 && lane_silent &&
      lanes_.on_silence(*flow.lane)) {
    on_lanes_changed();
  }
}

void Sender::probe_flow(TxFlow& flow) {
  flow.tracker.probe();
  flow.forced = 1;
  enlist(flow);
}

void Sender::force_timeout(TxFlow& flow) {
  flow.forced = std::min(profile_.rto_packets, flow.tracker.outstanding());
  flow.tracker.time_out(flow.forced);
  if (!requests_held_) return;

  // The oldest may all be held. If no response went instead, the timer would fire again at once.
  int left = flow.forced;
  flow.tracker.make_due(
      [&](const SentPacket& each) { return is_response(each.message->operation) && left-- > 0; },
      Resend::kTimeout);
}

void Sender::on_planes_changed() {
  if (lanes_.on_local_planes(context_.ready_planes)) on_lanes_changed();
}

void Sender::on_lanes_changed() {
  for (TxFlow* flow : flows_) {
    Lane& lane = lanes_.place(*flow);
    if (&lane == flow->lane) continue;
    const Lane& old = *flow->lane;
    if (!old.usable) ++context_.counters.plane_failovers;
    // What went into a dead plane will not be heard of again, so there is no point in waiting.
    if (old.suspect || !context_.planes[old.path.plane].link_up) force_timeout(*flow);
    delist(*flow);
    flow->resend_link.unlink();
    flow->lane = &lane;
    flow->rtt = {};
    flow->probes = flow->timeouts = 0;
    enlist(*flow);
    watch(*flow);
  }
  for (Lane& lane : lanes_.all()) {
    if (lane.usable) refill(lane);
  }
  wake();

  if (!lanes_.has_suspects()) {
    lane_probe_interval_ = 0ns;
  } else if (lane_probe_interval_ == 0ns) {
    lane_probe_interval_ = kFirstLaneProbeInterval;
  }
}

// The flows that belong on a lane may have lost their windows while it was away, and a QP that is
// at its limit would never activate them again. They take over from flows on the fullest lanes.
void Sender::refill(Lane& lane) {
  const std::span<Lane> lanes = lanes_.all();
  std::array<uint32_t, wire::kMaxPlanes> windows{};
  const auto window_of = [&](const Lane* each) -> uint32_t& {
    return windows[each - lanes.data()];
  };
  for (const TxFlow* flow : flows_) window_of(flow->lane) += flow->window;

  const auto gain = [&](const TxFlow* flow) {
    return flow->window > 0 ? int64_t{window_of(flow->lane)} - flow->window - window_of(&lane) : 0;
  };
  for (uint32_t id = short_flows_ + lanes_.first_flow_of(lane); id < flow_limit_ && !flows_.empty();
       id += lanes.size()) {
    TxFlow& donor = **std::ranges::max_element(flows_, {}, gain);
    if (gain(&donor) <= 0 || 4 * window_of(&lane) >= 3 * window_of(donor.lane)) return;
    TxFlow& taker = flow_at(id);
    if (taker.window > 0) continue;
    window_of(&lane) += donor.window;
    window_of(donor.lane) -= donor.window;
    window_.transfer(donor, taker);
  }
}

// Runs when data is sent and the interval has passed, so an idle QP sends no probes.
void Sender::probe_lanes() {
  for (Lane& lane : lanes_.all()) {
    if (!lane.suspect) continue;
    lane.good_probes = 0;
    send_lane_probe(lane);
  }
  const Nanos round_trips = 2 * LaneSet::kProbesToRecover * window_.rtt().smoothed();
  next_lane_probe_at_ = context_.now + std::max(lane_probe_interval_, round_trips);
  lane_probe_interval_ = std::min(lane_probe_interval_ * 5 / 4, kLongestLaneProbeInterval);
}

void Sender::send_lane_probe(Lane& lane) {
  const auto index = static_cast<uint16_t>(&lane - lanes_.all().data());
  send_echo(lane, data_dscp_, index << 8 | lane.good_probes);
}

void Sender::probe_peer() {
  const std::span<Lane> lanes = lanes_.all();
  const Lane* lane = nullptr;
  do {
    lane = &lanes[peer_probes_++ % lanes.size()];
  } while (!lane->usable);
  const auto reader = std::ranges::find_if(tags_, &Tag::awaits_response);
  send_echo(*lane, profile_.ack_dscp, kPeerProbe, reader != tags_.end() ? (*reader)->number() : 0);
  host_.probed_until = std::max(host_.probed_until, peer_watch_.on_echo_sent(context_.now));
  ++context_.counters.tx_peer_probes;
}

// After an outage, flows need not wait out the timeouts that have grown during it.
void Sender::on_peer_probe_answered(const wire::Echo& echo) {
  const Nanos now = context_.now;
  const Nanos sent_at = time_of(echo.timestamp);
  host_.heard_at = host_.probed_until = now;
  if (sent_at < now) host_.throttle.on_unloaded_rtt(now - sent_at);
  // The NAK for a read that was already acknowledged is sent only once, and may have been lost.
  const bool in_vain = echo.state == wire::EchoState::kUnknownTag && outstanding_ == 0 &&
                       peer_watch_.has_waited_since(sent_at);
  if (Tag* tag = tags_.find(echo.tag); tag != nullptr && in_vain) tag->fail_unanswered_read();
  const bool well = echo.state == wire::EchoState::kNoError;
  if (!peer_watch_.on_echo_answered(sent_at, well, now) || requests_held_) return;
  for (TxFlow* flow : flows_) {
    const Tracker& tracker = flow->tracker;
    if (tracker.in_network() > 0 && flow->forced == 0 && tracker.last_sent_at() < sent_at)
      probe_flow(*flow);
  }
}

void Sender::measure_unloaded_rtt(const TxFlow& flow) {
  send_echo(*flow.lane, profile_.ack_dscp, kRttProbe);
}

void Sender::send_echo(const Lane& lane, uint32_t dscp, uint16_t identifier, uint8_t tag) {
  context_.reply({lane.path.plane, {lane.path.peer, context_.entropy.next()}}, dscp,
                 wire::Echo{.connection = {0, remote_qp_, local_qp_},
                            .identifier = identifier,
                            .timestamp = static_cast<uint32_t>(context_.now.count()),
                            .tag = tag,
                            .flow_count = static_cast<uint16_t>(flow_limit_),
                            .active_ports = context_.active_port_set});
}

void Sender::on_echo_response(const wire::Echo& echo) {
  if (echo.identifier == kRttProbe) window_.on_unloaded_rtt(context_.now - time_of(echo.timestamp));
  if (echo.identifier == kPeerProbe) on_peer_probe_answered(echo);
  const size_t index = echo.identifier >> 8;
  if (index >= lanes_.all().size()) return;
  Lane& lane = lanes_.all()[index];
  if (!lane.suspect || (echo.identifier & 0xff) != lane.good_probes) return;
  if (lanes_.on_probe_answered(lane)) on_lanes_changed();
  if (lane.suspect) send_lane_probe(lane);
}

}  // namespace braid
