#include <algorithm>
#include <bit>

#include "transport/qp/sender.h"

namespace braid {
namespace {

using wire::AckStatus;

uint64_t& counter_for(AckStatus nak, Counters& counters) {
  switch (nak) {
    case AckStatus::kHrnr:
      return counters.rx_hrnr;
    case AckStatus::kFlowUnsupported:
      return counters.rx_nak_flow_unsupported;
    case AckStatus::kInvalidRequest:
      return counters.rx_nak_invalid_request;
    case AckStatus::kAccessError:
      return counters.rx_nak_access_error;
    default:
      return counters.rx_nak_operational_error;
  }
}

}  // namespace

// A timestamp is the low 32 bits of the clock, and may run a few nanoseconds ahead of it.
Nanos Sender::time_of(uint32_t timestamp) const {
  constexpr Nanos kLead = 64us;
  const Nanos latest = context_.now + kLead;
  return latest - Nanos(static_cast<uint32_t>(latest.count()) - timestamp);
}

bool Sender::is_acceptable(const TxFlow* flow, const wire::Ack& ack, Nanos echoed) {
  Counters& counters = context_.counters;
  switch (flow != nullptr ? flow->tracker.check(ack) : Tracker::Validity::kUnsent) {
    case Tracker::Validity::kStale:
      ++counters.rx_acks_stale;
      return false;
    case Tracker::Validity::kUnsent:
      ++counters.rx_acks_unsent_fsn;
      return false;
    case Tracker::Validity::kInverted:
      ++counters.rx_acks_inverted;
      return false;
    case Tracker::Validity::kValid:
      break;
  }
  const Tag* tag = tags_.find(ack.tag);
  if (!ack.names_offender() && tag != nullptr && !tag->has_sent(ack.cdmsn)) {
    ++counters.rx_acks_unsent_msn;
    return false;
  }
  // A QP that was reset uses its FSNs again, so only the time tells whose acknowledgment this is.
  if (ack.echoed_timestamp != 0 &&
      (echoed < connected_at_ || recovery_.is_too_old(*flow, echoed, context_.now))) {
    ++counters.rx_acks_too_old;
    return false;
  }
  return true;
}

void Sender::on_ack(const wire::Ack& ack) {
  const Nanos now = context_.now;
  const Nanos echoed = ack.echoed_timestamp != 0 ? time_of(ack.echoed_timestamp) : 0ns;
  const size_t id = ack.connection.flow;
  if (!is_acceptable(id < flows_.size() ? flows_[id] : nullptr, ack, echoed)) return;
  TxFlow& flow = *flows_[id];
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
  outstanding_ -= outcome.delivered + outcome.refused;
  flow.forced = std::min<uint32_t>(flow.forced, flow.tracker.due());
  if (outcome.delivered + outcome.refused > 0) peer_watch_.on_progress(now);

  Counters& counters = context_.counters;
  ++counters.rx_acks;
  counters.rx_brnr_bits += outcome.refused;
  const bool measurable = ack.echoed_timestamp != 0 && now - echoed < 2s;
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
  if (profile_.throttle) host_.throttle.on_feedback(feedback, profile_.omega);
  if (flow.is_short()) {
    on_short_feedback(flow, feedback);
  } else {
    window_.on_feedback(flow, feedback, now);
    if (window_.evaluation_due(now)) window_.evaluate(now, outstanding_, qp_.backlog);
  }
  recovery_.on_acknowledgment(outcome, now);
  if (lanes_.on_acknowledgment(*flow.lane, ack.active_ports, outcome.delivered, outcome.lost,
                               now)) {
    on_lanes_changed();
  }

  enlist(flow);
  on_room_in_grant();
  watch(flow);
  // The other flows were waiting out the initial timeout, and can now do better.
  if (first_sample) {
    for (const TxFlow* other : flows_) watch(*other);
  }
}

void Sender::on_rejection(TxFlow& flow, const wire::Ack& ack) {
  ++counter_for(ack.status, context_.counters);
  const SentPacket* offender = flow.tracker.find(ack.cumulative_fsn);
  if (offender == nullptr) return;
  if (ack.status == AckStatus::kHrnr) {
    peer_watch_.on_hrnr();
    hold_requests(flow, wire::backoff_time(ack.backoff_code), *offender->message);
  } else if (ack.status == AckStatus::kFlowUnsupported) {
    if (flow.id != 0) limit_flows(std::clamp<uint32_t>(ack.permitted_gbps, 1, flow.id));
  } else {
    offender->message->tag->on_rejected(*offender->message, ack.status);
  }
}

// Responses are never held (4.2.2), so one that meets an HRNR is left to its flow's timer.
void Sender::hold_requests(TxFlow& flow, Nanos backoff, const OutboundMessage& offender) {
  if (is_response(offender.operation)) {
    flow.probes = profile_.tail_probes;
    flow.timeouts = profile_.linear_timeouts;
    return;
  }
  requests_held_ = true;
  context_.timers.arm(hold_timer_, context_.now + backoff);
  flow.tracker.make_due(
      [](const SentPacket& each) { return !is_response(each.message->operation); }, Resend::kHrnr);
}

void Sender::release_requests() {
  hold_timer_.cancel();
  requests_held_ = false;
  for (const auto& tag : tags_) tags_.mark_ready(*tag);
  for (TxFlow* flow : flows_) enlist(*flow);
  wake();
}

void Sender::on_rnr_cancel(const wire::RnrCancel& cancel) {
  Tag* tag = tags_.find(cancel.tag);
  if (requests_held_) {
    release_requests();
  } else if (tag == nullptr || !tag->cancel_hold()) {
    return;
  }
  ++context_.counters.rx_rnr_cancels;
  if (cancel.permitted_gbps != 0) {
    window_.set_target(std::min<uint32_t>(cancel.permitted_gbps, context_.link_gbps));
  }
}

// The peer never accepted anything on those flows, so their data may take new FSNs on others.
void Sender::limit_flows(uint32_t count) {
  flow_limit_ = std::min(flow_limit_, count);
  if (short_flows_ > 0 && flow_limit_ < short_flows_ + lanes_.all().size()) end_short_flows();
  for (size_t id = flow_limit_; id < flows_.size(); ++id) {
    TxFlow& flow = *flows_[id];
    outstanding_ -= flow.tracker.outstanding();
    flow.tracker.abandon([](const SentPacket& packet) {
      packet.message->tag->on_returned(packet.fragment());
      return true;
    });
    flow.forced = 0;
    window_.transfer(flow, *flows_[short_flows_ + id % (flow_limit_ - short_flows_)]);
  }
  on_room_in_grant();
}

}  // namespace braid
