#include "transport/message/requester.h"

#include <algorithm>
#include <cassert>

#include "transport/base/serial.h"
#include "transport/message/packetizer.h"
#include "transport/message/tag.h"

namespace braid {
namespace {

bool fits_some_mtu(const wire::DataPacket& packet, uint32_t message_bytes) {
  for (uint32_t mtu = wire::kMinMtu; mtu <= wire::kMaxMtu; mtu *= 2) {
    if (exact_payload(packet, message_bytes, mtu)) return true;
  }
  return false;
}

/// The first message from `message` on that needs the wire or stops the queue.
OutboundMessage* skip_local(OutboundMessage* message) {
  while (message != nullptr && message->packets == 0 && message->status == Status::kSuccess &&
         !message->flags.fenced) {
    message = message->queue_link.next();
  }
  return message;
}

}  // namespace

Requester::~Requester() {
  while (OutboundMessage* message = queue_.pop_front()) context_.outbound.release(message);
}

void Requester::start_at(uint32_t psn) {
  sent_msn_end_ = next_msn_ = static_cast<uint16_t>(psn);
  next_csn_ = psn >> 16;
  numbered_ = true;
}

void Requester::post(const SendRequest& request) {
  OutboundMessage* const first = &enqueue(request);
  const uint64_t bytes = request.is_inline ? request.inline_data.size() : first->sges.bytes();
  first->status = validate(request, first->sges, bytes);

  // The wire forbids an empty plain write, so it only waits for its turn to complete.
  const bool empty_write = request.operation == Operation::kWrite && bytes == 0;
  if (first->status != Status::kSuccess || empty_write) {
    coalescer_.close();
  } else {
    std::copy_n(request.inline_data.data(), request.inline_data.size(), first->inline_data.data());
    if (joins_earlier_write(*first, bytes)) return;
    split_into_messages(*first, request, bytes);
  }

  if (unsent_ == nullptr) unsent_ = skip_local(first);
  if (aborted_msn_) abort_from(first);
  if (first->packets == 0) tag_.unsettle();
  qp_.on_tag_ready(tag_);
}

// A joined request completes in its turn, right after the message that carries it. So an unordered
// queue, whose requests may each complete early, joins none.
bool Requester::joins_earlier_write(OutboundMessage& request, uint64_t bytes) {
  request.length = bytes;
  request.is_joined = !unordered_ && !aborted_msn_ && coalescer_.join(request, qp_.mtu);
  if (request.is_joined) ++context_.counters.tx_coalesced_writes;
  return request.is_joined;
}

void Requester::split_into_messages(OutboundMessage& first, const SendRequest& request,
                                    uint64_t bytes) {
  const uint64_t longest = uint64_t{wire::kMaxPacketsPerMessage} * qp_.mtu;
  OutboundMessage* part = &first;
  for (uint64_t offset = 0;; offset += longest) {
    part->offset = offset;
    part->length = std::min(longest, bytes - offset);
    part->remote_address += offset;
    number(*part);
    if (!part->has_sequel()) break;
    part->flags.completion_fenced = true;
    part = &enqueue(request);
    // The end of a write must appear last, and the responder orders only within one message.
    part->flags.fenced = part->flags.completion_fenced = true;
  }
}

OutboundMessage& Requester::enqueue(const SendRequest& request) {
  OutboundMessage& message = *context_.outbound.acquire();
  message.tag = &tag_;
  message.ordinal = next_ordinal_++;
  message.id = request.id;
  message.operation = request.operation;
  message.flags = {request.signaled, request.fenced, request.completion_fenced, request.is_inline};
  message.immediate = request.immediate;
  message.rkey = request.rkey;
  message.remote_address = request.remote_address;
  message.operand = request.operand;
  message.compare = request.operation == Operation::kCompareSwap ? request.compare : 0;
  if (request.sges.size() <= kMaxSges) message.sges.assign(request.sges);
  queue_.push_back(message.queue_link);
  return message;
}

Status Requester::validate(const SendRequest& request, const SgeList& sges, uint64_t bytes) const {
  if (request.error != Status::kSuccess) return request.error;
  const Operation operation = request.operation;
  if (!numbered_ || is_response(operation) || request.sges.size() > kMaxSges ||
      (request.is_inline && expects_response(operation))) {
    return Status::kLocalOperation;
  }
  const bool splits = operation == Operation::kWrite || operation == Operation::kRead;
  if (bytes > kMaxRequestBytes || request.inline_data.size() > kMaxInlineBytes ||
      (!splits && packets_for(bytes, qp_.mtu) > wire::kMaxPacketsPerMessage) ||
      (is_atomic(operation) && bytes != kAtomicBytes)) {
    return Status::kLocalLength;
  }
  const Access access = expects_response(operation) ? kLocalWrite : kLocalRead;
  const auto registered = [&](const Sge& piece) {
    return context_.mrs.find(piece.key, qp_.pd, piece.address, piece.length, access) != nullptr;
  };
  return request.is_inline || sges.for_each_piece(0, bytes, registered) ? Status::kSuccess
                                                                        : Status::kLocalProtection;
}

void Requester::number(OutboundMessage& message) {
  message.packets = expects_response(message.operation) ? 1 : packets_for(message.length, qp_.mtu);
  message.msn = next_msn_++;
  if (consumes_receive(message.operation)) message.csn = next_csn_++;
  qp_.backlog += message.packets;
}

bool Requester::may_advance() const {
  if (unsent_ == nullptr || unsent_->is_aborted() || unsent_->packets == 0) return false;
  if (unsent_->sent > 0) return !unsent_->ends_first || unsent_->acknowledged > 0;
  // A peer that expects a later MSN would deliver the next message as its first (see PsnCheck).
  if (psn_ == Psn::kOffered) return false;
  const OutboundMessage& oldest = *queue_.front();
  return (!unsent_->flags.fenced || unsent_ == &oldest) &&
         unsent_->ordinal - oldest.ordinal < kMessageWindow &&
         (!expects_response(unsent_->operation) || qp_.reads < qp_.max_reads);
}

Fragment Requester::take_fragment() {
  if (has_refused_data()) return hold_->take();

  OutboundMessage& message = *unsent_;
  if (message.sent == 0) start(message);
  const uint32_t index = message.sent++;
  const uint32_t posn = !message.ends_first ? index : (index == 0 ? message.packets : index) - 1;
  const Fragment fragment{&message, static_cast<uint16_t>(posn)};
  --qp_.backlog;
  if (message.sent == message.packets) unsent_ = skip_local(message.queue_link.next());
  return fragment;
}

void Requester::start(OutboundMessage& message) {
  coalescer_.close(message);
  sent_msn_end_ = message.msn + 1;
  message.started_at = context_.now;
  message.ends_first = is_send(message.operation) && message.packets > 1 && !qp_.marking_shown;
  if (psn_ == Psn::kUntried) psn_ = qp_.verified ? Psn::kAccepted : Psn::kOffered;
  if (expects_response(message.operation)) {
    message.response.reserve(packets_for(message.length, qp_.mtu), context_.posn_blocks);
    awaiting_.push_back(message.pending_link);
    ++qp_.reads;
  }
  watch_oldest();
}

void Requester::on_acknowledged(OutboundMessage& message) {
  if (++message.acknowledged == 1 && (psn_ == Psn::kOffered || message.ends_first)) {
    psn_ = Psn::kAccepted;
    qp_.marking_shown |= message.ends_first;
    qp_.backlog_released = true;
    qp_.on_tag_ready(tag_);
  }
  if (hold_) hold_->on_acknowledged(message);
  on_progress(message);
}

bool Requester::is_answered(const OutboundMessage& message) const {
  return !expects_response(message.operation) ||
         message.response.count() == packets_for(message.length, qp_.mtu);
}

bool Requester::is_executed(const OutboundMessage& message) const {
  return message.status == Status::kSuccess && message.acknowledged == message.packets &&
         is_answered(message);
}

bool Requester::may_complete(const OutboundMessage* message) const {
  return message != nullptr && !message->is_aborted() && is_executed(*message) &&
         qp_.batches->has_retired(message->batch);
}

void Requester::on_progress(OutboundMessage& message) {
  if (message.is_aborted() || !is_executed(message)) return;
  if (unordered_ && !message.flags.completion_fenced) overtaking_.push_back(message.pending_link);
  tag_.unsettle();
}

void Requester::on_refused(Fragment fragment, Nanos backoff) {
  if (fragment.message->is_aborted()) return;
  if (!hold_) hold_ = std::make_unique<RnrHold>(tag_, qp_, context_);
  if (OutboundMessage* exhausted = hold_->on_refused(fragment, backoff)) {
    fail(*exhausted, Status::kRnrRetryExceeded);
  }
}

bool Requester::cancel_hold() {
  if (!is_held()) return false;
  hold_->resume();
  return true;
}

void Requester::fail(OutboundMessage& message, Status status) {
  if (message.is_aborted()) return;
  message.status = status;
  abort_from(&message);
}

// Sets the status even of an aborted message, so that its flush does not report it as executed.
void Requester::on_copy_failed(uint16_t msn) {
  OutboundMessage* message = queue_.front();
  while (message->packets == 0 || message->msn != msn) message = message->queue_link.next();
  if (message->status == Status::kSuccess) message->status = Status::kLocalProtection;
  if (!message->is_aborted()) abort_from(message);
}

bool Requester::fail_read(uint16_t msn) {
  OutboundMessage* message = find_awaiting(msn);
  if (message != nullptr) fail(*message, Status::kRemoteAccess);
  return message != nullptr;
}

void Requester::fail_unanswered_read() {
  OutboundMessage* read = awaiting_.front();
  if (read != nullptr && read->acknowledged > 0) fail(*read, Status::kRemoteOperation);
}

void Requester::abort_from(OutboundMessage* first) {
  coalescer_.close();
  for (OutboundMessage* message = first; message != nullptr; message = message->queue_link.next()) {
    if (message->is_aborted()) break;
    message->state = OutboundMessage::State::kAborted;
    if (message->packets > 0 && (!aborted_msn_ || before(message->msn, *aborted_msn_))) {
      aborted_msn_ = message->msn;
    }
    qp_.backlog -= message->packets - message->sent;
    if (message->sent > 0 && !is_answered(*message)) free_read_slot(*message);
    message->pending_link.unlink();
  }
  aborted_msn_ = aborted_msn_.value_or(next_msn_);
  hold_ ? hold_->drop_aborted() : qp_.on_tag_ready(tag_);
  tag_.on_aborted();
}

void Requester::free_read_slot(OutboundMessage& message) {
  message.pending_link.unlink();
  if (qp_.reads-- >= qp_.max_reads) qp_.on_read_slot_free();
}

bool Requester::has_sent(uint16_t msn) const { return !numbered_ || before(msn, sent_msn_end_); }

// The NAK lets the responder drop the response instead of timing the whole QP out.
Verdict Requester::confirm(uint16_t msn) const {
  const bool wanted = !aborted_msn_ || before(msn, *aborted_msn_);
  return wanted ? Verdict{} : Verdict::rejected(wire::AckStatus::kOperationalError);
}

OutboundMessage* Requester::find_awaiting(uint16_t msn) const {
  OutboundMessage* message = awaiting_.front();
  while (message != nullptr && message->msn != msn) message = message->pending_link.next();
  return message;
}

Verdict Requester::accept_response(const wire::DataPacket& packet) {
  if (const Verdict verdict = confirm(packet.msn); !verdict.accepted()) return verdict;

  OutboundMessage* message = find_awaiting(packet.msn);
  std::optional<Bytes> payload;
  const bool answers_read = packet.opcode == wire::Opcode::kReadResponse;
  if (message != nullptr && answers_read != is_read(message->operation)) message = nullptr;
  if (message != nullptr && answers_read) {
    payload = exact_payload(packet, message->length, qp_.mtu);
    if (!payload) return reject_response(*message, packet);
  } else if (message != nullptr && packet.posn == 0) {
    // The request may yet be sent again, but only as a duplicate that the responder discards.
    message->operand = packet.operand;
    payload = bytes_of(message->operand);
  }
  if (!payload) return {Verdict::Kind::kUnmatched};
  if (message->response.contains(packet.posn)) return {Verdict::Kind::kRepeated};

  const uint64_t offset = message->offset + uint64_t{packet.posn} * qp_.mtu;
  tag_.use_in_batch(*message, qp_.batches->open_number());
  plan_copies(*payload, message->sges, offset, kLocalWrite, qp_.pd, context_.mrs,
              qp_.batches->open_batch(), this, message->msn);
  message->response.insert(packet.posn);
  tag_.unsettle();
  if (is_answered(*message)) {
    free_read_slot(*message);
    on_progress(*message);
  }
  return {};
}

// A responder whose memory has gone resends its packets empty. That matters only for a packet that
// never got here whole.
Verdict Requester::reject_response(OutboundMessage& read, const wire::DataPacket& packet) {
  const bool withdrawn = packet.retransmission && packet.payload.empty() &&
                         packet.posn < packets_for(read.length, qp_.mtu);
  if (withdrawn && read.response.contains(packet.posn)) return {Verdict::Kind::kRepeated};
  if (!withdrawn && !fits_some_mtu(packet, read.length)) return {Verdict::Kind::kUnmatched};
  if (!withdrawn) tag_.note_cause(describe(Status::kBadResponse));
  fail(read, withdrawn ? Status::kRemoteAccess : Status::kBadResponse);
  return Verdict::rejected(wire::AckStatus::kOperationalError);
}

std::optional<Status> Requester::settle() {
  const OutboundMessage* const oldest_before = queue_.front();
  while (may_complete(overtaking_.front())) complete(*overtaking_.front(), Status::kSuccess);
  while (may_complete(queue_.front())) complete(*queue_.front(), Status::kSuccess);

  const OutboundMessage* oldest = queue_.front();
  if (oldest == nullptr) return std::nullopt;
  if (oldest->status != Status::kSuccess) return oldest->status;
  if (oldest != oldest_before) {
    watch_oldest();
    qp_.on_tag_ready(tag_);  // A fence or the message window may have opened.
  }
  return std::nullopt;
}

bool Requester::flush(Status status) {
  const bool had_requests = !queue_.empty();
  bool executed = false;  // A joined request shares the fate of the message before it.
  while (OutboundMessage* message = queue_.front()) {
    const bool ends_request = !message->has_sequel();
    if (!message->is_joined) executed = is_executed(*message);
    complete(*message, status, status == Status::kFlushed && executed);
    if (ends_request) status = Status::kFlushed;
  }
  request_timer_.cancel();
  return had_requests;
}

void Requester::complete(OutboundMessage& message, Status status, bool fully_executed) {
  assert(qp_.batches->has_retired(message.batch));
  if (status == Status::kSuccess) coalescer_.on_success(message);
  if (!message.has_sequel()) {
    ++unreported_;
    if (message.flags.signaled || status != Status::kSuccess) {
      tag_.listener().on_send_completion(
          {.id = message.id,
           .status = status,
           .operation = message.operation,
           .length = message.offset + message.length - message.joined_bytes,
           .requests = std::exchange(unreported_, 0),
           .fully_executed = fully_executed});
    }
  }
  if (unsent_ == &message) unsent_ = skip_local(message.queue_link.next());
  context_.outbound.release(&message);
}

void Requester::watch_oldest() {
  const OutboundMessage& oldest = *queue_.front();
  if (qp_.request_timeout > 0ns && oldest.started_at > 0ns) {
    context_.timers.arm(request_timer_, oldest.started_at + qp_.request_timeout);
  }
}

void Requester::on_request_timeout() {
  OutboundMessage* oldest = queue_.front();
  if (oldest != nullptr && oldest->sent > 0 &&
      context_.now >= oldest->started_at + qp_.request_timeout) {
    fail(*oldest, Status::kResponseTimeout);
  }
}

}  // namespace braid
