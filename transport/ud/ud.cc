#include "transport/ud/ud.h"

#include <algorithm>
#include <cassert>

#include "transport/message/packetizer.h"

namespace braid {

UdQp::UdQp(UdService& service, uint32_t number, uint64_t pd_id, BatchQueue& batches,
           TagListener& listener)
    : service_(service),
      context_(service.context_),
      batches_(batches),
      listener_(listener),
      number_(number),
      pd_(pd_id) {
  service_.qps_.emplace(number, this);
}

UdQp::~UdQp() {
  assert(batches_.is_idle());
  service_.qps_.erase(number_);
  while (!sends_.empty()) service_.sends_.release(sends_.pop_front());
}

void UdQp::post(const SendRequest& request, const UdTarget& target) {
  UdSend& send = *service_.sends_.acquire();
  send.target = target;
  send.signaled = request.signaled;
  send.is_inline = request.is_inline;
  send.sges.assign(request.sges);
  std::copy_n(request.inline_data.data(), request.inline_data.size(), send.inline_data.data());
  const uint64_t length = send.is_inline ? request.inline_data.size() : send.sges.bytes();
  send.completion = {.id = request.id,
                     .operation = request.operation,
                     .length = static_cast<uint32_t>(length),
                     .immediate = request.immediate};
  if (length > service_.mtu()) send.completion.status = Status::kLocalLength;
  if (!is_send(request.operation)) send.completion.status = Status::kLocalOperation;
  if (request.error != Status::kSuccess) send.completion.status = request.error;

  sends_.push_back(&send);
  failed() ? service_.unsettled_.enlist(unsettled_link_) : service_.ready_.enlist(ready_link_);
}

void UdQp::post(const ReceiveRequest& request) {
  receives_.post(request);
  if (failed()) service_.unsettled_.enlist(unsettled_link_);
}

Batch& UdQp::join_open_batch() {
  last_batch_ = batches_.open_number();
  return batches_.open_batch();
}

void UdQp::write(const Datagram& buffer) {
  const UdSend& send = *sends_[written_++];
  if (written_ == sends_.size()) ready_link_.unlink();
  Batch& batch = join_open_batch();
  Datagram& out = batch.add_packet(buffer, this);
  if (send.completion.status == Status::kSuccess) write_packet(send, out, batch);
}

void UdQp::write_packet(const UdSend& send, Datagram& out, Batch& batch) {
  const UdTarget& target = send.target;
  const bool own_qkey = (target.qkey & roce::kControlledQkey) != 0;
  roce::UdPacket packet{.destination_qp = target.qp_number,
                        .source_qp = number_,
                        .qkey = own_qkey ? qkey.value_or(0) : target.qkey,
                        .psn = next_psn++,
                        .solicited = target.solicited};
  if (send.completion.operation == Operation::kSendImmediate) {
    packet.immediate = send.completion.immediate;
  }
  out.envelope = {target.address, kRoceUdpPort, target.dscp, Ecn::kNotCapable, Service::kRoce};
  const MutableBytes payload = roce::encode(packet, send.completion.length, out.data, out.size);
  if (send.is_inline) {
    std::copy_n(send.inline_data.begin(), payload.size(), payload.begin());
  } else {
    plan_copies(payload, send.sges, 0, kLocalRead, pd_, context_.mrs, batch);
  }
}

bool UdQp::finish_send(bool load_failed) {
  if (failed()) return false;  // The send will be flushed.
  --written_;
  const Status status = load_failed ? Status::kLocalProtection : sends_.front()->completion.status;
  complete_oldest_send(status);
  if (status != Status::kSuccess) {
    fail_soon({.status = status, .completed = true});
    return false;
  }
  ++context_.counters.tx_ud_packets;
  return true;
}

void UdQp::complete_oldest_send(Status status) {
  UdSend& send = *sends_.pop_front();
  ++unreported_;
  if (send.signaled || status != Status::kSuccess) {
    send.completion.status = status;
    send.completion.requests = std::exchange(unreported_, 0);
    listener_.on_send_completion(send.completion);
  }
  service_.sends_.release(&send);
}

// A packet that is too long is dropped and the receive kept, or any host could fail the QP.
bool UdQp::accept(const roce::UdPacket& packet, const Datagram& datagram) {
  const SharedReceiveQueue* shared = receives_.shared();
  const Receive* next = shared != nullptr ? shared->oldest() : receives_.find(next_receive_);
  const auto length = static_cast<uint32_t>(roce::kGrhBytes + packet.payload.size());
  const bool ready = next != nullptr && batches_.has_room_for_ud();
  if (!ready || length > next->sges.bytes()) {
    ++(ready ? context_.counters.rx_ud_too_long : context_.counters.rx_ud_no_receive);
    return false;
  }
  Receive* receive = receives_.claim(next_receive_++, 1);
  receive->matched = true;
  Completion& completion = receive->completion;
  completion.operation = packet.immediate ? Operation::kSendImmediate : Operation::kSend;
  completion.length = length;
  completion.immediate = packet.immediate.value_or(0);
  completion.solicited = packet.solicited;
  completion.source_qp = packet.source_qp;

  Batch& batch = join_open_batch();
  batch.datagrams.push_back(datagram);
  batch.ud_arrivals.reserve(Batch::kMaxPackets);
  const Envelope& envelope = datagram.envelope;
  const Batch::UdArrival& arrival = batch.ud_arrivals.emplace_back(
      Batch::UdArrival{this, receive->csn,
                       roce::grh_of(roce::route_of(envelope, service_.address()),
                                    envelope.traffic_class(), datagram.size + roce::kIcrcBytes)});
  const auto place = [&](Bytes bytes, uint64_t offset) {
    plan_copies(bytes, receive->sges, offset, kLocalWrite, receives_.pd_or(pd_), context_.mrs,
                batch, this, receive->csn);
  };
  place(arrival.grh, 0);
  place(packet.payload, roce::kGrhBytes);
  return true;
}

// Only marks the receive, because the earlier receives of its batch must still complete.
void UdQp::on_copy_failed(uint16_t csn) {
  receives_.find(csn)->completion.status = Status::kLocalProtection;
}

void UdQp::finish_receive(uint16_t csn) {
  if (failed()) return;  // The receive will be flushed.
  Receive& receive = *receives_.find(csn);
  if (receive.completion.status != Status::kSuccess) {
    failed_receive_ = &receive;
    fail_soon({.status = receive.completion.status, .completed = true});
    return;
  }
  ++context_.counters.rx_ud_packets;
  receives_.finish(receive);
}

void UdQp::fail_soon(const Failure& failure) {
  if (!failure_) failure_ = failure;
  ready_link_.unlink();
  service_.unsettled_.enlist(unsettled_link_);
}

void UdQp::resume() {
  failed() ? service_.unsettled_.enlist(unsettled_link_) : service_.ready_.enlist(ready_link_);
}

// Only a QP that has failed is ever unsettled.
void UdQp::settle() {
  if (!batches_.has_retired(last_batch_)) {
    batches_.await_batch(*this);
    return;
  }
  receives_.flush(std::exchange(failed_receive_, nullptr), failure_->status);
  while (!sends_.empty()) complete_oldest_send(Status::kFlushed);
  if (std::exchange(reported_, true)) return;
  if (failure_->status != Status::kFlushed) ++context_.counters.queue_failures;
  listener_.on_failure(*failure_);
}

bool UdService::accept(const Datagram& datagram) {
  Counters& counters = context_.counters;
  const std::optional<roce::UdPacket> packet = roce::decode(datagram.bytes());
  if (!packet) {
    ++counters.rx_ud_malformed;
    return false;
  }
  const auto entry = qps_.find(packet->destination_qp);
  UdQp* qp = entry != qps_.end() ? entry->second : nullptr;
  if (qp == nullptr || !qp->qkey || qp->failed()) {
    ++counters.rx_ud_unknown_qp;
    return false;
  }
  if (packet->qkey != qp->qkey || (packet->pkey | roce::kFullMember) != roce::kDefaultPkey) {
    ++counters.rx_ud_wrong_key;
    return false;
  }
  if (!qp->consumer) return qp->accept(*packet, datagram);
  const bool taken = qp->consumer(*packet, datagram.envelope.peer);
  ++(taken ? counters.rx_ud_packets : counters.rx_ud_no_receive);
  return false;
}

size_t UdService::plan(std::span<Datagram> buffers) {
  size_t count = 0;
  UdQp* last = nullptr;
  while (count < buffers.size() && !ready_.empty()) {
    UdQp& qp = *ready_.front();
    if (qp.batches_.has_room(Batch::Direction::kTransmit)) {
      qp.write(buffers[count++]);
      last = &qp;
    } else {
      qp.ready_link_.unlink();
      qp.batches_.await_room(qp);
    }
  }
  // A QP that has had its turn, and has more to send, goes behind the others.
  if (last != nullptr && last == ready_.front()) ready_.push_back(last->ready_link_);
  return count;
}

}  // namespace braid
