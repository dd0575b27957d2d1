#include "transport/qp/queue_pair.h"

#include <algorithm>
#include <cassert>

namespace braid {

QueuePair::QueuePair(uint32_t number, uint64_t pd_id, BatchQueue& client_batches,
                     EngineContext& context)
    : context_(context) {
  local_qp = number;
  pd = pd_id;
  batches = &client_batches;
  set_brnr_backoff(context.settings.brnr_backoff);
}

void QueuePair::leave_client() {
  while (!tags_.empty()) remove_tag(**tags_.begin());
  batches = &context_.own_batches;
}

Tag* QueuePair::add_tag(uint8_t number, TagListener& listener) {
  if (tags_.find(number) != nullptr) return nullptr;
  TagOwner& qp = *this;
  return &tags_.add(std::make_unique<Tag>(number, qp, context_, listener));
}

void QueuePair::remove_tag(Tag& tag) {
  assert(batches->is_idle());
  tag.abandon_everything();
  if (receiver_) receiver_->on_tag_removed(tag);
  tags_.remove(tag);
}

Tag& QueuePair::reset_tag(Tag& tag) {
  const uint8_t number = tag.number();
  TagListener& listener = tag.listener();
  remove_tag(tag);
  Tag& fresh = *add_tag(number, listener);
  fresh.await_receive_psn();
  return fresh;
}

void QueuePair::reset() {
  std::vector<Tag*> old;
  for (const auto& tag : tags_) old.push_back(tag.get());
  for (Tag* tag : old) reset_tag(*tag);
  sender_.reset();
  receiver_.reset();
  early_.reset();
  access = 0;
  peer_held = false;
}

void QueuePair::connect(const Peer& peer) {
  remote_qp = peer.qp_number;
  mtu = peer.mtu;
  send_last = peer.profile->send_last;
  verified = peer_marks_sends = marking_shown = peer.verified;
  request_timeout = peer.profile->request_timeout;
  TagOwner& qp = *this;
  sender_.emplace(peer, tags_, qp, context_);
  receiver_.emplace(*peer.profile, tags_, qp, context_);

  if (early_ && early_->qp_number == peer.qp_number) {
    receiver_->send_rnr_cancel(0, posted_csn_of_tag_zero(), &early_->origin);
  }
}

void QueuePair::set_retry_limits(const RetryLimits& limits) {
  rnr_retry = limits.rnr_retry;
  max_reads = std::max(limits.max_reads, 1U);
  if (sender_) sender_->set_timeout(limits.timeout, limits.retry_count);
}

void QueuePair::fail_all_tags(const Failure& failure) {
  for (const auto& tag : tags_) {
    if (!tag->failed()) tag->fail_soon(failure);
  }
}

bool QueuePair::on_data(const Datagram& datagram, const Origin& origin) {
  if (!has_batch_room(Batch::Direction::kReceive)) {
    const wire::DataPacket packet = wire::decode_data(datagram.bytes());
    peer_held |= receiver_->refuse(packet, origin);
    // One notice is enough for a flow's first try. A retry may be of any of the flow's packets.
    if (packet.fsn == packet.una || packet.retransmission) send_notice_if_busy(origin);
    return false;
  }
  // The packet is decoded straight into the batch, and taken out again if it is not accepted.
  Batch& batch = batches->open_batch();
  Batch::Arrival& arrival = batch.arrivals.emplace_back(origin, datagram.bytes());
  if (!receiver_->accept(arrival)) {
    batch.arrivals.pop_back();
    return false;
  }
  batch.datagrams.push_back(datagram);
  if (arrival.packet.is_response() && !arrival.is_repeat && !arrival.is_unmatched) {
    sender_->on_progress();
  }
  return true;
}

// The specification has no code for this state, but an echo's identifier is its sender's to choose.
// Another implementation merely answers the echo.
void QueuePair::send_notice_if_busy(const Origin& to) {
  if (batches->has_room(Batch::Direction::kReceive) || std::ranges::all_of(tags_, &Tag::failed))
    return;
  ++context_.counters.tx_busy_notices;
  context_.reply(to, context_.settings.ack_dscp,
                 wire::Echo{.connection = connection(0),
                            .identifier = LaneMonitor::kBusyNotice,
                            .timestamp = static_cast<uint32_t>(context_.now.count()),
                            .active_ports = context_.active_port_set});
}

void QueuePair::on_tag_ready(Tag& tag) {
  tags_.mark_ready(tag);
  if (sender_) sender_->wake();
}

void QueuePair::abandon_aborted() {
  if (sender_) sender_->abandon_aborted();
}

void QueuePair::on_read_slot_free() {
  for (const auto& tag : tags_) tags_.mark_ready(*tag);
  if (sender_) sender_->wake();
}

void QueuePair::send_rnr_cancel(uint8_t tag, uint16_t posted_csn) {
  if (receiver_) receiver_->send_rnr_cancel(tag, posted_csn);
}

void QueuePair::resume() {
  if (sender_) sender_->wake();
  if (peer_held) cancel_hrnr_if_ready();
}

void QueuePair::cancel_hrnr_if_ready() {
  if (silenced || responses > Responses::kMaxPerQp / 2 ||
      !has_batch_room(Batch::Direction::kReceive))
    return;
  peer_held = false;
  send_rnr_cancel(0, posted_csn_of_tag_zero());
}

uint16_t QueuePair::posted_csn_of_tag_zero() const {
  const Tag* tag = tags_.find(0);
  return tag != nullptr ? tag->posted_csn() : 0;
}

}  // namespace braid
