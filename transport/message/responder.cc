#include "transport/message/responder.h"

#include <algorithm>

#include "transport/message/packetizer.h"
#include "transport/message/send_end.h"
#include "transport/message/tag.h"

namespace braid {
namespace {

using wire::AckStatus;
using wire::Opcode;
using State = InboundMessage::State;

// Bounds what a peer can pin by opening long messages and never finishing them.
constexpr uint16_t kMaxBlocks = 128;

constexpr const char* kWrongMtu = "the peer's QP has another path MTU";
constexpr const char* kWrongCsn =
    "the peer's first CSN is not the expected one: its sq_psn is not this QP's rq_psn";
constexpr const char* kSendTooLong = "a send is longer than its receive";
constexpr const char* kSendTooLongOrMisplaced =
    "a send is longer than its receive, or has met the wrong one because the peer's sq_psn is not "
    "this QP's rq_psn";

/// A send is known to carry an immediate only from its last packet.
std::optional<Operation> operation_of(Opcode opcode) {
  switch (opcode) {
    case Opcode::kSend:
    case Opcode::kSendLast:
    case Opcode::kSendImmediateLast:
      return Operation::kSend;
    case Opcode::kWrite:
      return Operation::kWrite;
    case Opcode::kWriteImmediate:
    case Opcode::kWriteImmediateLast:
      return Operation::kWriteImmediate;
    case Opcode::kRead:
      return Operation::kRead;
    case Opcode::kReadImmediate:
      return Operation::kReadImmediate;
    case Opcode::kFetchAdd:
      return Operation::kFetchAdd;
    case Opcode::kCompareSwap:
      return Operation::kCompareSwap;
    default:
      return std::nullopt;
  }
}

Access access_for(Operation operation) {
  if (is_write(operation)) return kRemoteWrite;
  return is_read(operation) ? kRemoteRead : kRemoteAtomic;
}

/// The most packets that a send into this buffer can have.
uint32_t packet_limit(const Receive& receive, uint32_t mtu) {
  return std::min<uint64_t>(receive.sges.bytes() / mtu + 1, wire::kMaxPacketsPerMessage);
}

Responder::Fault memory_fault(const InboundMessage& message) {
  if (!is_send(message.operation)) {
    return {message.msn, AckStatus::kAccessError, message.receive, Status::kLocalAccess};
  }
  return {message.msn, AckStatus::kOperationalError, message.receive, Status::kLocalProtection};
}

}  // namespace

Verdict Responder::accept(const wire::DataPacket& packet) {
  if (const Verdict verdict = confirm(packet.msn); !verdict.accepted()) return verdict;
  const int position = window_.position_of(packet.msn);
  if (position < 0 || position >= kMessageWindow ||
      !(qp_.verified || psn_.admits_message_at(position))) {
    // It is from an earlier connection, or the PSNs differ. A BRNR would let its FSN and UNA into
    // the flow, which would then acknowledge packets of this connection that never came.
    ++context_.counters.rx_msn_out_of_range;
    return {Verdict::Kind::kBusy};
  }
  const std::optional<Operation> operation = operation_of(packet.opcode);
  if (!operation) return reject({.msn = packet.msn, .fatal_to_qp = true});

  if (window_.at(position) == nullptr) {
    if (const Verdict verdict = open(packet, *operation); !verdict.accepted()) return verdict;
  }
  InboundMessage& message = *window_.at(position);
  // A packet beyond the end of a send shows that its end was inferred wrongly.
  const bool extends = is_send(message.operation) && packet.posn >= message.packets &&
                       message.state == State::kArriving;
  if (message.is_whole() && !extends) return {Verdict::Kind::kRepeated};
  if (is_send(message.operation) && is_send(*operation)) return place_send(message, packet);
  if (message.operation != *operation) return reject({packet.msn});
  if (is_write(*operation)) return place_write(message, packet);
  message.immediate = packet.immediate;
  on_placed(message, packet);
  return {};
}

Verdict Responder::open(const wire::DataPacket& packet, Operation operation) {
  const int position = window_.position_of(packet.msn);
  if (position == 0 && has_wrong_csn(operation, packet.csn)) {
    return reject({packet.msn}, kWrongCsn);
  }
  if (const std::optional<Fault> fault = check(packet, operation)) {
    return reject_unopened(*fault, packet, operation);
  }
  if (expects_response(operation) && qp_.responses >= Responses::kMaxPerQp) {
    qp_.peer_held = true;
    return {Verdict::Kind::kBusy};
  }
  Receive* receive = nullptr;
  if (consumes_receive(operation)) {
    // No more receives can have been skipped than messages.
    receive = receives_.claim(packet.csn, position + 1);
    if (receive == nullptr) {
      tag_.want_receive(packet.csn);
      return {Verdict::Kind::kNoBuffer};
    }
    if (receive->matched) return reject({packet.msn});
  }
  uint32_t packets = 1;
  // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a send has claimed a receive.
  if (is_send(operation)) packets = packet_limit(*receive, qp_.mtu);
  if (is_write(operation)) packets = packets_for(packet.length, qp_.mtu);
  const bool needs_block = packets > PosnSet::kInlinePackets;
  if (needs_block && blocks_ >= kMaxBlocks && packet.msn != window_.first_msn()) {
    return {Verdict::Kind::kNoBuffer};
  }

  InboundMessage& message = window_.open(packet.msn);
  message.operation = operation;
  message.csn = packet.csn;
  message.packets = is_send(operation) ? InboundMessage::kUnknown : packets;
  message.length = is_atomic(operation) ? kAtomicBytes : packet.length;
  message.remote_address = packet.address;
  message.rkey = packet.rkey;
  message.atomic = {packet.operand, packet.compare, 0};
  message.receive = receive;
  message.arrived.reserve(packets, context_.posn_blocks);
  if (needs_block) ++blocks_;
  if (receive != nullptr) receive->matched = true;
  return {};
}

// As on RC, a request with immediate data and a wrong key consumes its receive, if that is posted.
Verdict Responder::reject_unopened(Fault fault, const wire::DataPacket& packet,
                                   Operation operation) {
  if (fault.nak != AckStatus::kAccessError || !consumes_receive(operation)) return reject(fault);
  Receive* receive = receives_.claim(packet.csn, window_.position_of(packet.msn) + 1);
  if (receive != nullptr && !std::exchange(receive->matched, true)) {
    fault.receive = receive;
    fault.receive_status = Status::kLocalAccess;
  }
  return reject(fault);
}

// Keys are checked again at each copy, since the MR may have gone by then.
std::optional<Responder::Fault> Responder::check(const wire::DataPacket& packet,
                                                 Operation operation) const {
  if (is_send(operation)) return std::nullopt;
  const bool empty_write = packet.length == 0 && is_write(operation);
  if (empty_write && packet.opcode != Opcode::kWriteImmediateLast) {
    ++context_.counters.rx_forbidden_empty;
    return Fault{.msn = packet.msn, .fatal_to_qp = true};
  }
  if (is_atomic(operation) && packet.address % kAtomicBytes != 0) {
    return Fault{.msn = packet.msn, .fatal_to_qp = true};
  }
  if (packets_for(packet.length, qp_.mtu) > wire::kMaxPacketsPerMessage ||
      (expects_response(operation) && packet.posn != 0)) {
    return Fault{packet.msn};
  }
  const Access access = access_for(operation);
  const uint32_t length = is_atomic(operation) ? kAtomicBytes : packet.length;
  if (length == 0) return std::nullopt;
  const Mr* mr = context_.mrs.find(packet.rkey, qp_.pd, packet.address, length, access);
  if ((qp_.access & access) == 0 || mr == nullptr) {
    return Fault{packet.msn, AckStatus::kAccessError};
  }
  if (mr->reduction &&
      (mr->translate(packet.address) | length) % mr->reduction.element_bytes() != 0) {
    return Fault{packet.msn};
  }
  return std::nullopt;
}

Verdict Responder::place_send(InboundMessage& send, const wire::DataPacket& packet) {
  const uint64_t capacity = send.receive->sges.bytes();
  const uint64_t offset = uint64_t{packet.posn} * qp_.mtu;
  const uint64_t end = offset + packet.payload.size();
  qp_.peer_marks_sends |= shows_marking(packet);
  const SendPart part = part_of_send(packet, qp_.mtu, end >= capacity, qp_.peer_marks_sends);
  if (part == SendPart::kWrongMtu || (part == SendPart::kLastOrWrongMtu && send.posn_end > 1)) {
    return reject_send(send, Status::kLocalLength, kWrongMtu);
  }
  // Refuses the packet once. Settling the tag cancels the HRNR, so the packet is back in a round
  // trip, by when any further packets of the send have come too.
  if (part == SendPart::kLastOrWrongMtu && !std::exchange(send.refused_once, true)) {
    qp_.peer_held = true;
    tag_.unsettle();
    return {Verdict::Kind::kBusy};
  }

  const bool last = part != SendPart::kMiddle;
  Bytes payload = packet.payload;
  if (end > capacity && last && packet.padding == 0 && offset < capacity && end <= capacity + 3) {
    payload = payload.first(capacity - offset);  // Undisclosed padding (5.2.5).
  } else if (end > capacity && packet.posn > 0 && send.posn_end == 0 &&
             has_padding_that_shows_marking(packet)) {
    send.overruns = true;  // The next packet shows whether the length or the MTU is wrong.
    return {};
  } else if (end > capacity || send.overruns) {
    return reject_send(send, Status::kLocalLength,
                       psn_.doubts(send.csn) ? kSendTooLongOrMisplaced : kSendTooLong);
  }

  if (packet.posn >= send.packets) return reject_send(send, Status::kLocalOperation);
  if (send.arrived.contains(packet.posn)) return {Verdict::Kind::kRepeated};
  if (last && packet.posn < send.posn_end) return reject_send(send, Status::kLocalOperation);
  plan_copies(payload, send.receive->sges, offset, kLocalWrite, receives_.pd_or(qp_.pd),
              context_.mrs, qp_.batches->open_batch(), this, send.msn);
  if (last) {
    send.packets = packet.posn + 1;
    send.length = offset + payload.size();
    send.immediate = packet.immediate;
    if (packet.opcode == Opcode::kSendImmediateLast) send.operation = Operation::kSendImmediate;
  }
  on_placed(send, packet);
  return {};
}

Verdict Responder::reject_send(const InboundMessage& send, Status status, const char* cause) {
  return reject({.msn = send.msn, .receive = send.receive, .receive_status = status}, cause);
}

Verdict Responder::place_write(InboundMessage& write, const wire::DataPacket& packet) {
  const std::optional<Bytes> payload = exact_payload(packet, write.length, qp_.mtu);
  const bool last = packet.posn + 1U == write.packets;
  const bool with_immediate = packet.opcode == Opcode::kWriteImmediateLast;
  if (!payload) return reject({write.msn}, kWrongMtu);
  if (packet.address != write.remote_address || packet.rkey != write.rkey ||
      packet.length != write.length ||
      with_immediate != (last && write.operation == Operation::kWriteImmediate)) {
    return reject({write.msn});
  }
  if (write.arrived.contains(packet.posn)) return {Verdict::Kind::kRepeated};
  if (write.length > 0) {
    const Mr* mr = mr_of(write);
    if (mr == nullptr) return reject(memory_fault(write));
    placer_.place(write, *mr, packet.posn * qp_.mtu, *payload);
  }
  if (with_immediate) write.immediate = packet.immediate;
  on_placed(write, packet);
  return {};
}

void Responder::on_placed(InboundMessage& message, const wire::DataPacket& packet) {
  message.arrived.insert(packet.posn);
  message.arrival_batch = qp_.batches->open_number();
  message.posn_end = std::max(message.posn_end, packet.posn + 1U);
  tag_.unsettle();
  if (!message.is_whole()) return;
  if (message.arrived.has_block()) --blocks_;
  message.arrived.release();
  became_whole_.push_back(message.whole_link);
}

// The key must still name the memory that the write began in, not a newer MR with that key.
inline const Mr* Responder::mr_of(const InboundMessage& message) const {
  const Mr* mr = context_.mrs.find(message.rkey, qp_.pd, message.remote_address, message.length,
                                   access_for(message.operation));
  const bool moved = mr != nullptr && message.address != 0 &&
                     mr->translate(message.remote_address) != message.address;
  return moved ? nullptr : mr;
}

bool Responder::has_wrong_csn(Operation operation, uint16_t csn) {
  return consumes_receive(operation) && !qp_.verified && !psn_.admits_csn(csn);
}

bool Responder::may_overtake(const InboundMessage& message) const {
  if (!receives_.unordered()) return is_write(message.operation) && !message.is_strict();
  return message.receive == nullptr || !message.receive->completion_fenced;
}

void Responder::execute() {
  if (became_whole_.empty()) return;
  while (InboundMessage* message = became_whole_.pop_front()) {
    if (!may_overtake(*message)) continue;
    execute(*message);
    if (receives_.unordered()) overtaking_.push_back(message->whole_link);
  }
  for (int position = 0;; ++position) {
    InboundMessage* message = window_.at(position);
    if (message == nullptr || !message->is_whole()) break;
    if (has_wrong_csn(message->operation, message->csn)) {
      reject({.msn = message->msn, .retroactive = true}, kWrongCsn);
      break;
    }
    execute(*message);
  }
}

void Responder::execute(InboundMessage& message) {
  if (message.state != State::kArriving || !confirm(message.msn).accepted()) return;
  const bool atomic = is_atomic(message.operation);
  if (atomic || message.tail_bytes > 0) {
    const Mr* found = mr_of(message);
    const Mr& mr = found != nullptr ? *found : kGoneMr;
    atomic ? plan_atomic(message, mr) : placer_.store_tail(message, mr);
  }
  message.state = State::kExecuted;
  message.executed_batch = qp_.batches->open_number();
}

void Responder::plan_atomic(InboundMessage& atomic, const Mr& mr) {
  const bool adds = atomic.operation == Operation::kFetchAdd;
  qp_.batches->open_batch().add_copy(adds ? Copy::Kind::kFetchAdd : Copy::Kind::kCompareSwap, mr,
                                     mr.translate(atomic.remote_address),
                                     bytes_of(atomic.atomic).first(kAtomicBytes), this, atomic.msn,
                                     true);
}

// A held tail can fail after all the packets of its write have been acknowledged. No NAK can then
// name one of those, so the fault is retroactive.
void Responder::on_copy_failed(uint16_t msn) {
  InboundMessage& message = *window_.at(window_.position_of(msn));
  message.state = State::kFaulted;
  Fault fault = memory_fault(message);
  fault.retroactive = qp_.batches->has_retired(message.arrival_batch);
  reject(fault);
}

Verdict Responder::reject(const Fault& fault, const char* cause) {
  if (!fault_ || before(fault.msn, fault_->msn)) fault_ = fault;
  tag_.note_cause(cause);
  tag_.unsettle();
  return Verdict::rejected(fault.nak);
}

Verdict Responder::confirm(uint16_t msn) const {
  if (fault_ && (msn == fault_->msn || fault_->retroactive)) return Verdict::rejected(fault_->nak);
  if (tag_.failed() || (fault_ && before(fault_->msn, msn))) {
    return Verdict::rejected(AckStatus::kOperationalError);
  }
  return {};
}

bool Responder::may_deliver(const InboundMessage* message) const {
  return message != nullptr &&
         (message->state == State::kExecuted || message->state == State::kDelivered) &&
         qp_.batches->has_retired(message->executed_batch) &&
         (!fault_ || before(message->msn, fault_->msn));
}

std::optional<Responder::Fault> Responder::deliver() {
  while (!overtaking_.empty() && qp_.batches->has_retired(overtaking_.front()->executed_batch)) {
    if (InboundMessage* message = overtaking_.pop_front(); may_deliver(message)) deliver(*message);
  }
  while (may_deliver(window_.at(0))) {
    deliver(*window_.at(0));
    window_.pop();
    placer_.on_pop();
  }
  if (!fault_) return std::nullopt;
  const bool reached = fault_->msn == window_.first_msn() && responses_.empty();
  return reached || fault_->retroactive ? fault_ : std::nullopt;
}

void Responder::deliver(InboundMessage& message) {
  if (std::exchange(message.state, State::kDelivered) == State::kDelivered) return;
  if (message.receive != nullptr) {
    message.receive->completion.operation = message.operation;
    message.receive->completion.length = message.length;
    message.receive->completion.immediate = message.immediate;
  }
  if (expects_response(message.operation)) {
    responses_.answer(message);
  } else if (message.receive != nullptr) {
    receives_.finish(*message.receive);
  }
}

void Responder::clear() {
  for (int position = 0; position < window_.size(); ++position) {
    const InboundMessage* message = window_.at(position);
    // A message that was delivered out of order has given its receive up.
    if (message == nullptr || message->state == State::kDelivered) continue;
    if (message->receive == nullptr) continue;
    message->receive->completion.fully_executed =
        message->is_whole() && message->state != State::kFaulted && !is_read(message->operation);
  }
  window_.clear();
}

}  // namespace braid
