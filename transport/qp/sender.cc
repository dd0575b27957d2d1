#include "transport/qp/sender.h"

#include <algorithm>
#include <bit>
#include <cassert>

#include "transport/message/packetizer.h"

namespace braid {
namespace {

using wire::AckStatus;

uint32_t mix(uint32_t local_qp, uint32_t remote_qp, uint32_t seed) {
  const uint64_t joined = (uint64_t{local_qp} << 32 | remote_qp) ^ seed;
  const uint64_t once = joined * 0x9e3779b97f4a7c15;
  return ((once ^ once >> 32) * 0xd6e8feb86659fd93) >> 32;
}

// A timestamp is the low 32 bits of the clock, and may run a few nanoseconds ahead of the clock.
Nanos time_of(uint32_t timestamp, Nanos now) {
  const Nanos latest = now + 64us;
  return latest - Nanos(static_cast<uint32_t>(latest.count()) - timestamp);
}

}  // namespace

Sender::Sender(const Peer& peer, TagSet& tags, TagOwner& qp, EngineContext& context)
    : tags_(tags),
      qp_(qp),
      context_(context),
      profile_(*peer.profile),
      host_(context.join(peer.paths.front().peer)),
      lanes_(peer.paths, mix(qp.local_qp, qp.remote_qp, context.settings.seed),
             profile_.port_debounce, profile_.shed_lossy_planes),
      flows_(lanes_, std::min(profile_.tx_flows, peer.max_flows),
             peer.dscp.value_or(profile_.data_dscp), context, [this](Lane& lane, bool has_due) {
               if (has_due || tags_.any_ready()) policy_->schedule(lane);
             }) {
  for (Lane& lane : lanes_.all()) {
    Plane& plane = context.planes[lane.path.plane];
    lane.sender = this;
    lane.queue = &plane.scheduler.queue(policy_of(profile_).make_queue, plane.gbps,
                                        context.settings.turn_packets);
  }
  lanes_.on_local_planes(context.ready_planes);
  if (profile_.prompt_worker) ++context_.prompt_qps;
}

Sender::~Sender() {
  assert(qp_.backlog == 0 && flows_.outstanding() == 0);  // The tags have given up their messages.
  if (profile_.prompt_worker) --context_.prompt_qps;
  context_.leave(lanes_.all().front().path.peer);
}

void Sender::set_timeout(Nanos timeout, uint8_t retry_count) {
  peer_watch_.set_timeout(timeout * (retry_count + 1));
  if (timeout > 0ns) recovery_.limit_initial_rto(timeout);
}

bool Sender::write_packet(Turn& turn, const Datagram& buffer) {
  const bool paced = context_.now < next_send_at_;
  if (paced) context_.timers.arm_by(pace_timer_, next_send_at_);
  turn.blocked = paced || !qp_.has_batch_room(Batch::Direction::kTransmit);
  if (turn.blocked) return false;

  if (!turn.lane->resending.empty() && write_retransmission(turn, buffer)) return true;
  turn.blocked = !write_new(turn, buffer);
  turn.finished = turn.blocked && qp_.backlog == 0;
  return !turn.blocked;
}

// A flow that may not resend now leaves the list; its next acknowledgment or timer brings it back.
bool Sender::write_retransmission(Turn& turn, const Datagram& buffer) {
  Lane& lane = *turn.lane;
  while (TxFlow* flow = lane.resending.pop_front()) {
    Tracker& tracker = flow->tracker;
    // A lost packet keeps its place in the window, unless the window has shrunk meanwhile.
    const uint32_t window = std::max(flow->window + flow->reserved_window, 1);
    if (flow->forced == 0 && tracker.in_network() >= window) continue;
    SentPacket* packet = tracker.next_due([this](const SentPacket& each) {
      return !flows_.requests_held() || may_retry_one_ || is_response(each.message->operation);
    });
    if (packet == nullptr) {
      flow->forced = 0;
      timer_.watch(*flow);
      continue;
    }
    // A packet that the peer refused was not lost, and is no sign of a crowded path.
    if (is_throttled(*flow, *packet->message, packet->due != Resend::kHrnr)) {
      lane.resending.push_front(flow->resend_link);
      return false;
    }

    may_retry_one_ = false;
    tracker.resend(*packet, context_.now);
    flow->forced = std::min<uint32_t>(std::max(flow->forced - 1, 0), tracker.due());
    if (tracker.due() > 0) lane.resending.push_back(flow->resend_link);

    Counters& counters = context_.counters;
    ++counters.tx_retransmits;
    if (packet->last == Resend::kHole) ++counters.tx_sack_retransmits;
    if (packet->last == Resend::kProbe) ++counters.tx_tail_probes;
    if (packet->last == Resend::kTimeout) ++counters.tx_timeout_retransmits;
    if (packet->last != Resend::kHrnr) {
      window_.on_retransmission(*flow, packet->last == Resend::kTimeout);
    }
    write(turn, *flow, *packet, true, buffer);
    timer_.watch(*flow);
    return true;
  }
  return false;
}

bool Sender::write_new(Turn& turn, const Datagram& buffer) {
  Lane& lane = *turn.lane;
  const bool held = flows_.requests_held();
  Tag* tag = tags_.next_ready(held);
  if (tag == nullptr) return false;
  if (flows_.outstanding() == 0) {
    fast_start_.on_flight_begins(context_.now);
    peer_watch_.on_flight_begins();
  }
  TxFlow* flow = turn.packets == 0 ? policy_->choose(lane, tag) : policy_->next_flow(lane);
  if (flow == nullptr) return false;
  assert(flow->lane == &lane);
  if (is_throttled(*flow, tag->next_message(held), false)) {
    flows_.enlist(*flow);  // Fast start may just have opened the flow.
    timer_.watch(*flow);
    return false;
  }

  const Fragment fragment = tag->take_fragment(held);
  tags_.end_turn(*tag);
  SentPacket& sent = flows_.send(*flow, fragment, context_.now);

  // A packet asks for an acknowledgment unless another on its flow is sure to follow soon: the flow
  // must come round again before the message ends or the QP loses the plane. If a full burst cuts
  // the turn short after all, that may cost a tail probe.
  const OutboundMessage& message = *fragment.message;
  const uint32_t rest_of_turn = turn.until_other - turn.packets - 1;
  const uint32_t rest_of_message = message.returned ? 0 : message.packets - fragment.posn - 1;
  const bool ack_request = !flow->is_open() || fast_start_.is_active() || host_.throttle.is_on() ||
                           rest_of_turn <= lane.open_count ||
                           rest_of_message <= lane.open_count * lanes_.usable_count() ||
                           ++flow->unrequested >= flow->window / profile_.acks_per_window ||
                           !tag->has_fragment(held);
  const uint32_t payload_bytes = write(turn, *flow, sent, ack_request, buffer);

  FlowSet::rotate(*flow, payload_bytes + wire::kMaxOverheadBytes, qp_.mtu);
  if (flow->tracker.in_network() == 1) timer_.watch(*flow);
  monitor_.on_data_sent();
  return true;
}

// Retries to a busy peer have a pace of their own, and must not take the turns of other QPs.
bool Sender::is_throttled(const TxFlow& flow, const OutboundMessage& message, bool retransmission) {
  const bool is_short = message.packets == 1 || flow.is_reserved();
  return uses_throttle_ && !peer_watch_.is_peer_busy() &&
         !host_.throttle.admits(*this, retransmission, is_short);
}

void Sender::pace(uint32_t bytes) {
  const float gbps = window_.rate_limit_gbps();
  if (gbps <= 0) return;
  const Nanos gap(static_cast<int64_t>(std::min(static_cast<float>(8 * bytes) / gbps, 1e9F)));
  // The slack makes up for timers and ports that run late, without allowing a real burst.
  const Nanos slack = std::max<Nanos>(1us, profile_.omega / 4);
  next_send_at_ = std::max(next_send_at_, context_.now - slack) + gap;
}

uint32_t Sender::desired_gbps() const {
  if (qp_.backlog < std::max(window_.qwnd(), 1U)) return 0;
  if (fast_start_.is_active() || !window_.rtt().known()) return context_.link_gbps;
  const uint64_t bits = uint64_t{window_.qwnd()} * 8 * qp_.mtu;
  return std::clamp<uint64_t>(bits / (window_.rtt().smoothed().count() + 1), 1,
                              std::max(context_.link_gbps, 1U));
}

uint32_t Sender::write(Turn& turn, TxFlow& flow, SentPacket& sent, bool ack_request,
                       const Datagram& buffer) {
  Datagram& out = qp_.batches->open_batch().add_packet(buffer, sent.message, &flow, &sent);
  wire::DataPacket packet{.connection = qp_.connection(flow.id),
                          .tag = sent.message->tag->number(),
                          .ack_request = ack_request,
                          .retransmission = sent.last != Resend::kNo,
                          .timeout = sent.last == Resend::kTimeout,
                          .fsn = sent.fsn,
                          .una = flow.tracker.una(),
                          .desired_gbps = desired_gbps(),
                          .timestamp = static_cast<uint32_t>(sent.sent_at.count())};
  const uint32_t payload_bytes = describe_fragment(sent.fragment(), qp_, packet);
  const size_t header_bytes = wire::encode_headers(packet, out.data);
  const MutableBytes payload(out.data + header_bytes, payload_bytes);
  std::fill_n(payload.end(), packet.padding, 0);
  out.size = header_bytes + payload_bytes + packet.padding;
  gather(sent.fragment(), payload, qp_, context_.mrs);
  out.envelope = {flow.lane->path.peer, flow.source_port, flow.dscp};
  if (ack_request) flow.unrequested = 0;
  ++context_.counters.tx_data_packets;
  context_.counters.tx_payload_bytes += payload_bytes;
  sent_bytes_ += payload_bytes;

  const uint32_t framed_bytes = out.size + context_.settings.framing_bytes;
  pace(framed_bytes);
  ++turn.packets;
  turn.bytes += framed_bytes;
  return payload_bytes;
}

void Sender::on_loaded(TxFlow& flow, SentPacket& sent, const Datagram& packet) {
  const Nanos sent_at = flow.tracker.end_load(sent, context_.now);
  wire::set_timestamp(packet.data, static_cast<uint32_t>(sent_at.count()));
  if (!flow.tracker.is_loading()) timer_.watch(flow);
}

void Sender::abandon_aborted() {
  for (TxFlow* flow : flows()) {
    flows_.abandon(*flow, [](const SentPacket& packet) { return packet.message->is_aborted(); });
    flows_.enlist(*flow);
    timer_.watch(*flow);
  }
  policy_->on_packets_settled();
}

// The counter of the reason to discard the acknowledgment; null when there is none.
uint64_t* Sender::reason_to_discard(const wire::Ack& ack, Nanos echoed) {
  Counters& counters = context_.counters;
  if (ack.connection.flow >= flows().size()) return &counters.rx_acks_unsent_fsn;
  const TxFlow& flow = *flows()[ack.connection.flow];
  const Tracker::Validity validity = flow.tracker.check(ack);
  if (validity == Tracker::Validity::kStale) return &counters.rx_acks_stale;
  if (validity == Tracker::Validity::kUnsent) return &counters.rx_acks_unsent_fsn;
  if (validity == Tracker::Validity::kInverted) return &counters.rx_acks_inverted;

  Tag* tag = tags_.find(ack.tag);
  if (!ack.names_offender() && tag != nullptr && !tag->requester().has_sent(ack.cdmsn)) {
    return &counters.rx_acks_unsent_msn;
  }
  // A QP that was reset uses its FSNs again, so only the time tells whose acknowledgment this is.
  const bool too_old = ack.echoed_timestamp != 0 &&
                       (echoed < connected_at_ || recovery_.is_too_old(flow, echoed, context_.now));
  return too_old ? &counters.rx_acks_too_old : nullptr;
}

void Sender::on_ack(const wire::Ack& ack) {
  const Nanos now = context_.now;
  const Nanos echoed = ack.echoed_timestamp != 0 ? time_of(ack.echoed_timestamp, now) : 0ns;
  Counters& counters = context_.counters;
  if (uint64_t* reason = reason_to_discard(ack, echoed)) {
    // The NAK of Receiver::reject_read is stale by its FSN, and names its read by tag and MSN.
    const bool names_read =
        reason == &counters.rx_acks_stale && ack.status == AckStatus::kAccessError;
    Tag* tag = names_read ? tags_.find(ack.tag) : nullptr;
    const bool failed_read = tag != nullptr && tag->requester().fail_read(ack.cdmsn);
    ++(failed_read ? counters.rx_nak_access_error : *reason);
    return;
  }
  TxFlow& flow = *flows()[ack.connection.flow];
  flow.probes = flow.timeouts = 0;
  host_.heard_at = now;
  if (ack.names_offender()) {
    flow.lane->heard_at = now;
    on_rejection(flow, ack);
    return;
  }

  if (!recovery_.probes_next(flow)) recovery_.pin_timeout(flow);
  const bool window_limited = flow.tracker.outstanding() >= flow.window;
  const bool first_sample = !window_.rtt().known();
  const Nanos backoff = wire::backoff_time(ack.backoff_code);
  const AckOutcome outcome = flow.tracker.apply(
      ack, echoed, recovery_.policy_for(flow), [backoff](Fragment fragment, bool delivered) {
        Tag& tag = *fragment.message->tag;
        delivered ? tag.on_acknowledged(fragment) : tag.on_refused(fragment, backoff);
      });
  flows_.on_settled(flow, outcome.delivered + outcome.refused);
  if (outcome.delivered + outcome.refused > 0) peer_watch_.on_progress();

  ++counters.rx_acks;
  counters.rx_brnr_bits += outcome.refused;
  const bool measurable =
      ack.echoed_timestamp != 0 && now - echoed < 2s && !peer_watch_.spans_stall(echoed);
  const Nanos rtt = measurable ? std::max(now - echoed, 1ns) : 0ns;
  if (measurable) {
    flow.rtt.add(rtt, static_cast<int>(profile_.flow_rtt_shift));
    ++counters.rtt_histogram[std::bit_width(static_cast<uint32_t>(rtt.count()))];
  }

  const uint32_t hint = ack.permitted_gbps != 0 ? ack.permitted_gbps : context_.link_gbps;
  const Feedback feedback{
      .delivered = outcome.delivered,
      .marked = ack.ce_count,
      .lost = outcome.lost,
      .target_gbps = std::min(hint, context_.link_gbps),
      .rtt = rtt,
      .window_limited = window_limited,
      .data_pending = !std::exchange(qp_.backlog_released, false) && qp_.backlog > 0};
  on_feedback(flow, feedback);
  recovery_.on_acknowledgment(outcome, now);
  const bool lanes_changed = lanes_.on_acknowledgment(*flow.lane, ack.active_ports, outcome, now);
  if (lanes_changed) monitor_.on_lanes_changed();

  flows_.enlist(flow);
  policy_->on_packets_settled();
  // At the first sample, the other flows were waiting out the initial timeout.
  first_sample || lanes_changed ? timer_.watch_all() : timer_.watch(flow);
}

void Sender::on_feedback(TxFlow& flow, const Feedback& feedback) {
  const Nanos now = context_.now;
  if (uses_throttle_) host_.throttle.on_feedback(feedback, profile_.omega);
  if (flow.is_reserved()) {
    window_.on_reserved_feedback(flow, feedback);
    return;
  }
  fast_start_.on_feedback(feedback, now);
  window_.on_feedback(flow, feedback, fast_start_.is_active());
  policy_->on_feedback(feedback);
  if (window_.take_rtt_probe(feedback, now)) monitor_.probe_rtt(*flow.lane);
  // With nothing in flight, the new path cannot overtake the old.
  if (feedback.marked > 0 && profile_.repath_on_mark && flow.tracker.outstanding() == 0) {
    flows_.change_path(flow);
    ++context_.counters.entropy_changes;
  }
  if (window_.evaluation_due(now)) window_.evaluate(now);
}

void Sender::on_rejection(TxFlow& flow, const wire::Ack& ack) {
  ++counters_for(ack.status, context_.counters).received;
  const SentPacket* offender = flow.tracker.find(ack.cumulative_fsn);
  if (offender == nullptr) return;
  if (ack.status == AckStatus::kHrnr) {
    peer_watch_.on_hrnr();
    if (is_response(offender->message->operation)) {
      // Responses are never held (4.2.2), so the flow's timer resends this one, backing off.
      responses_refused_ = true;
      flow.probes = profile_.tail_probes;
      flow.timeouts = profile_.linear_timeouts;
    } else {
      flows_.hold_requests(flow);
      const Nanos hold = std::max(wire::backoff_time(ack.backoff_code), peer_watch_.retry_pause());
      context_.timers.arm(hold_timer_, context_.now + hold);
    }
  } else if (ack.status == AckStatus::kFlowUnsupported) {
    if (flow.id != 0) limit_flows(std::clamp<uint32_t>(ack.permitted_gbps, 1, flow.id));
  } else {
    offender->message->tag->on_rejected(*offender->message, ack.status);
  }
}

// A busy peer would refuse the whole window again, at the cost of all who share the path. So one
// packet asks whether the peer still is busy, until several in a row have brought no notice.
void Sender::on_hold_ended() {
  constexpr uint8_t kMaxUnansweredRetries = 4;
  const auto flow =
      std::ranges::find_if(flows(), [](auto* each) { return each->tracker.due() > 0; });
  if (!peer_watch_.is_peer_busy() || flow == flows().end() ||
      unanswered_retries_ == kMaxUnansweredRetries) {
    release_requests();
    return;
  }
  ++unanswered_retries_;
  may_retry_one_ = true;
  (*flow)->forced = 1;
  flows_.enlist(**flow);
  const Nanos pause = std::max(peer_watch_.retry_pause(), recovery_.probe_delay(**flow));
  context_.timers.arm(hold_timer_, context_.now + pause);
}

void Sender::release_requests() {
  hold_timer_.cancel();
  for (const auto& tag : tags_) tags_.mark_ready(*tag);
  flows_.release_requests();
  wake();
}

void Sender::on_rnr_cancel(const wire::RnrCancel& cancel) {
  Tag* tag = tags_.find(cancel.tag);
  if (std::exchange(responses_refused_, false)) {
    for (TxFlow* flow : flows()) {
      flow->tracker.make_due(
          [](const SentPacket& each) { return is_response(each.message->operation); },
          Resend::kHrnr);
      flows_.enlist(*flow);
    }
  }
  if (flows_.requests_held()) {
    release_requests();
  } else if (tag == nullptr || !tag->requester().cancel_hold()) {
    return;
  }
  ++context_.counters.rx_rnr_cancels;
  if (cancel.permitted_gbps != 0) {
    window_.set_target(std::min<uint32_t>(cancel.permitted_gbps, context_.link_gbps));
  }
}

// The peer has accepted nothing on the flows beyond its limit, so their packets go back to their
// tags, to take new FSNs on other flows.
void Sender::limit_flows(uint32_t count) {
  flows_.lower_limit(count);
  const uint32_t ordinary = flows_.limit() - flows_.reserved();
  for (TxFlow* flow : flows().subspan(flows_.limit())) {
    flows_.abandon(*flow, [](const SentPacket& packet) {
      packet.message->tag->on_returned(packet.fragment());
      return true;
    });
    window_.transfer(*flow, flows_.at(flows_.reserved() + flow->id % ordinary));
  }
  policy_->on_packets_settled();
}

void Sender::on_echo_response(const wire::Echo& echo) {
  const Nanos sent_at = time_of(echo.timestamp, context_.now);
  if (echo.identifier == LaneMonitor::kRttProbe) {
    window_.on_unloaded_rtt(context_.now - sent_at);
  } else if (echo.identifier != LaneMonitor::kPeerProbe) {
    monitor_.on_lane_probe_answered(echo.identifier);
    timer_.watch_all();
  } else if (peer_watch_.on_echo_answered(echo, sent_at)) {
    timer_.on_outage_ended(sent_at);
  }
}

void Sender::on_busy_notice() {
  unanswered_retries_ = 0;
  peer_watch_.on_busy_notice();
  timer_.watch_all();
}

void Sender::on_planes_changed() {
  if (!lanes_.on_local_planes(context_.ready_planes)) return;
  monitor_.on_lanes_changed();
  timer_.watch_all();
}

}  // namespace braid
