#include "transport/qp/receiver.h"

#include <algorithm>

namespace braid {

using wire::AckStatus;

namespace {

// With no tag left the QP has been destroyed, and only lingers to acknowledge duplicates.
Verdict refuse_for_missing_tag(const TagSet& tags, Counters& counters) {
  ++(tags.empty() ? counters.rx_unknown_qp : counters.rx_unknown_tag);
  return {tags.empty() ? Verdict::Kind::kBusy : Verdict::Kind::kNoBuffer};
}

}  // namespace

Receiver::~Receiver() {
  context_.fair_share.leave(share_);
  if (acks_owed_ == 0) return;
  for (Plane& plane : context_.planes) {
    plane.acks.erase_if([this](const OwedAck& ack) { return ack.receiver == this; });
  }
}

// Null, having sent the NAK, if the packet's flow is beyond the limit.
inline Receiver::Flow* Receiver::flow_of(const wire::DataPacket& packet, const Origin& origin) {
  const uint16_t flow_id = packet.connection.flow;
  if (flow_id >= profile_.rx_flows) {
    context_.reject(origin, profile_.ack_dscp, packet, AckStatus::kFlowUnsupported, flow_limit());
    return nullptr;
  }
  if (flow_id >= flows_.size()) flows_.resize(flow_id + 1);
  return &flows_[flow_id];
}

bool Receiver::refuse(const wire::DataPacket& packet, const Origin& origin) {
  Flow* flow = flow_of(packet, origin);
  if (flow == nullptr) return false;
  last_refused_flow_ = packet.connection.flow;
  flow->origin = origin;
  context_.reject(origin, profile_.ack_dscp, packet, AckStatus::kHrnr);
  return true;
}

bool Receiver::accept(Batch::Arrival& arrival) {
  const wire::DataPacket& packet = arrival.packet;
  const Origin& origin = arrival.origin;
  if (flow_of(packet, origin) == nullptr) return false;
  Flow& flow = flows_[packet.connection.flow];

  if (const auto kind = flow.tracker.classify(packet.fsn, packet.una);
      kind != RxFlow::Arrival::kNew) {
    if (kind == RxFlow::Arrival::kDuplicate) count_duplicate(packet);
    if (kind == RxFlow::Arrival::kOutOfWindow) ++context_.counters.rx_out_of_window;
    note_arrival(packet, origin, true);
    return false;
  }

  Tag* tag = tags_.find(packet.tag);
  const Verdict verdict =
      tag != nullptr ? tag->accept(packet) : refuse_for_missing_tag(tags_, context_.counters);
  switch (verdict.kind) {
    case Verdict::Kind::kAccepted:
    case Verdict::Kind::kRepeated:
      flow.tracker.clear_before(packet.una);
      [[fallthrough]];
    case Verdict::Kind::kUnmatched:
      arrival.receiver = this;
      arrival.tag = tag;
      arrival.is_repeat = verdict.kind == Verdict::Kind::kRepeated;
      arrival.is_unmatched = verdict.kind == Verdict::Kind::kUnmatched;
      return true;
    case Verdict::Kind::kNoBuffer:
      flow.tracker.clear_before(packet.una);
      flow.tracker.mark_refused(packet.fsn);
      last_refused_flow_ = packet.connection.flow;
      note_arrival(packet, origin, true);
      break;
    case Verdict::Kind::kBusy:
      refuse(packet, origin);
      break;
    case Verdict::Kind::kRejected:
      context_.reject(origin, profile_.ack_dscp, packet, verdict.nak);
      break;
  }
  return false;
}

void Receiver::commit(const Batch::Arrival& arrival) {
  if (qp_.silenced) return;
  const wire::DataPacket& packet = arrival.packet;
  Counters& counters = context_.counters;
  Flow& flow = flows_[packet.connection.flow];
  // Another packet with this FSN may have been in flight when this one was accepted.
  if ((arrival.is_repeat || arrival.is_unmatched) &&
      flow.tracker.classify(packet.fsn, packet.una) == RxFlow::Arrival::kDuplicate) {
    count_duplicate(packet);
    note_arrival(packet, arrival.origin, true);
    return;
  }
  if (arrival.is_unmatched) {
    ++counters.rx_unmatched_responses;
    return;
  }
  const Verdict verdict = arrival.tag->confirm(packet.msn, packet.is_response());
  if (!verdict.accepted()) {
    context_.reject(arrival.origin, profile_.ack_dscp, packet, verdict.nak);
    return;
  }

  const bool was_in_order = flow.tracker.in_order();
  if (flow.tracker.mark_received(packet.fsn)) {
    if (arrival.is_repeat) ++counters.rx_repeated_posns;
    ++counters.rx_data_packets;
    counters.rx_payload_bytes += packet.payload.size();
    received_bytes_ += packet.payload.size();
    ++packet_counts_.accepted;
    if (packet.retransmission) {
      ++counters.rx_needed_retransmits;
      ++packet_counts_.needed_retransmits;
    }
    if (packet.timeout) ++counters.rx_needed_timeouts;
  } else {
    count_duplicate(packet);
  }
  last_accepted_flow_ = packet.connection.flow;
  last_accepted_una_ = packet.una;
  if (policy_.rank_sender != nullptr) {
    const std::optional<uint8_t> urgency = policy_.rank_sender(profile_, qp_.mtu, packet);
    if (urgency) context_.fair_share.rank(share_, *urgency);
  }
  context_.fair_share.on_data(share_, packet.desired_gbps, context_.now);
  note_arrival(packet, arrival.origin,
               packet.ack_request || !was_in_order || !flow.tracker.in_order());
}

void Receiver::count_duplicate(const wire::DataPacket& packet) {
  Counters& counters = context_.counters;
  ++counters.rx_duplicates;
  if (packet.retransmission) {
    ++counters.rx_spurious_retransmits;
    ++packet_counts_.spurious_retransmits;
  }
  if (packet.timeout) ++counters.rx_spurious_timeouts;
}

void Receiver::announce(Tag& tag) {
  unannounced_.enlist(tag.unannounced_link);
  if (acks_owed_ == 0) owe_ack(last_accepted_flow_);
}

void Receiver::reject_read(uint8_t tag, uint16_t msn) {
  const wire::DataPacket request{.connection = qp_.connection(last_accepted_flow_).reversed(),
                                 .tag = tag,
                                 .fsn = static_cast<uint16_t>(last_accepted_una_ - 1),
                                 .msn = msn};
  context_.reject(flows_[last_accepted_flow_].origin, profile_.ack_dscp, request,
                  AckStatus::kAccessError);
}

void Receiver::reject_unknown_opcode(const wire::Connection& connection, const Origin& origin) {
  wire::DataPacket presumed{.connection = connection};
  if (connection.flow < flows_.size()) presumed.fsn = flows_[connection.flow].tracker.next_fsn();
  if (const Tag* tag = tags_.find(0)) presumed.msn = tag->cdmsn() + 1;
  context_.reject(origin, profile_.ack_dscp, presumed, AckStatus::kInvalidRequest);
}

void Receiver::note_arrival(const wire::DataPacket& packet, const Origin& origin, bool needs_ack) {
  const uint16_t flow_id = packet.connection.flow;
  Flow& flow = flows_[flow_id];
  flow.origin = origin;
  flow.timestamp = packet.timestamp;
  flow.tag = packet.tag;
  if (origin.envelope.ecn == Ecn::kCongested) {
    ++context_.counters.rx_ce_marks;
    // The count is about to overflow its four bits, so this acknowledgment cannot wait.
    if (++flow.ce_count == wire::kMaxCeCount) {
      context_.reply(origin, profile_.ack_dscp, make_ack(flow_id));
      return;
    }
  }
  if (needs_ack) owe_ack(flow_id);
}

void Receiver::owe_ack(uint16_t flow_id) {
  Flow& flow = flows_[flow_id];
  if (std::exchange(flow.ack_owed, true)) return;
  ++acks_owed_;
  context_.planes[flow.origin.plane].acks.push_back({this, flow_id});
}

uint16_t Receiver::hint() {
  return context_.fair_share.hint_for(share_, context_.capacity_gbps, context_.now);
}

wire::Ack Receiver::make_ack(uint16_t flow_id) {
  Flow& flow = flows_[flow_id];
  Tag* tag = tags_.find(flow.tag);
  if (tag == nullptr && !tags_.empty()) tag = tags_.begin()->get();
  if (tag != nullptr) tag->unannounced_link.unlink();
  wire::Ack ack{.connection = qp_.connection(flow_id),
                .ce_count = std::exchange(flow.ce_count, 0),
                .tag = tag != nullptr ? tag->number() : last_tag_,
                .cdmsn = tag != nullptr ? tag->cdmsn() : last_cdmsn_,
                .active_ports = context_.active_port_set,
                .permitted_gbps = hint(),
                .echoed_timestamp = flow.timestamp};
  flow.tracker.describe(ack);

  Counters& counters = context_.counters;
  ++counters.tx_acks;
  if (ack.ce_count > 0) ++counters.tx_acks_with_ce;
  if (ack.status == AckStatus::kSelective) ++counters.tx_sacks;
  if (ack.status == AckStatus::kBrnr) {
    ++counters.tx_brnr;
    ack.backoff_code = qp_.brnr_backoff_code;
  }
  return ack;
}

bool Receiver::write_ack(uint16_t flow_id, uint8_t plane, Datagram& out) {
  Flow& flow = flows_[flow_id];
  flow.ack_owed = false;
  --acks_owed_;
  if (flow.origin.plane != plane) {
    owe_ack(flow_id);
    return false;
  }
  out.envelope = {flow.origin.envelope.peer, flow.origin.envelope.source_port,
                  static_cast<uint8_t>(profile_.ack_dscp)};
  out.size = wire::encode(make_ack(flow_id), out.data);
  // An acknowledgment has room for one tag's CDMSN, so the others take one more each.
  if (acks_owed_ == 0 && !unannounced_.empty()) {
    flow.tag = unannounced_.front()->number();
    owe_ack(flow_id);
  }
  return true;
}

void Receiver::on_tag_removed(const Tag& tag) {
  last_tag_ = tag.number();
  last_cdmsn_ = tag.cdmsn();
  context_.fair_share.leave(share_);
}

void Receiver::send_rnr_cancel(uint8_t tag, uint16_t posted_csn, const Origin* to) {
  ++context_.counters.tx_rnr_cancels;
  const auto flows = static_cast<uint8_t>(std::min<uint32_t>(flow_limit(), UINT8_MAX));
  context_.reply(to != nullptr ? *to : flows_[last_refused_flow_].origin, profile_.ack_dscp,
                 wire::RnrCancel{qp_.connection(0), flows, tag, posted_csn, hint()});
}

}  // namespace braid
