#include "transport/ud/ud_qp.h"

#include <algorithm>

#include "transport/message/packetizer.h"
#include "transport/ud/ud_service.h"

namespace braid {

UdQp::UdQp(UdService& service, uint32_t number, uint64_t pd_id, TagListener& listener)
    : service_(service),
      context_(service.context_),
      listener_(listener),
      number_(number),
      pd_(pd_id),
      receives_(context_.receives, listener) {
  service_.qps_.emplace(number, this);
}

UdQp::~UdQp() {
  service_.qps_.erase(number_);
  while (!sends_.empty()) service_.sends_.release(sends_.pop_front());
}

void UdQp::post(const SendRequest& request, const UdTarget& target) {
  UdSend& send = *service_.sends_.acquire();
  send.target = target;
  send.signaled = request.signaled;
  send.is_inline = request.is_inline;
  send.sges.assign(request.sges);
  std::ranges::copy(request.inline_data, send.inline_data.begin());
  const uint64_t length = send.is_inline ? request.inline_data.size() : send.sges.bytes();
  send.completion = {.id = request.id,
                     .operation = request.operation,
                     .length = static_cast<uint32_t>(length),
                     .immediate = request.immediate};
  if (length > service_.mtu()) send.completion.status = Status::kLocalLength;
  if (!is_send(request.operation)) send.completion.status = Status::kLocalOperation;
  if (request.error != Status::kSuccess) send.completion.status = request.error;

  sends_.push_back(&send);
  failed_ ? service_.unsettled_.enlist(unsettled_link_) : service_.ready_.enlist(ready_link_);
}

void UdQp::post(const ReceiveRequest& request) {
  receives_.post(request);
  if (failed_) service_.unsettled_.enlist(unsettled_link_);
}

void UdQp::write(Datagram& out) {
  UdSend& send = *sends_[written_++];
  if (written_ == sends_.size()) ready_link_.unlink();
  if (send.completion.status != Status::kSuccess) return;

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
    return;
  }
  const Copy copy{.buffer = payload.data(),
                  .length = send.completion.length,
                  .kind = Copy::Kind::kLoad,
                  .owner = this,
                  .failed = &send.faulted};
  if (!name_copies(copy, send.sges, 0, kLocalRead, pd_, context_)) send.faulted = true;
}

bool UdQp::finish_send() {
  if (failed_) return false;  // An earlier send of this burst has flushed it.
  --written_;
  const UdSend& send = *sends_.front();
  const Status status = send.faulted ? Status::kLocalProtection : send.completion.status;
  complete_oldest_send(status);
  if (status != Status::kSuccess) fail({.status = status, .completed = true});
  return !failed_;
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

// A packet that is too long is dropped and the receive kept, or any stranger could fail the QP.
Receive* UdQp::match(const roce::UdPacket& packet) {
  const SharedReceiveQueue* shared = receives_.shared();
  const Receive* next = shared != nullptr ? shared->oldest() : receives_.find(next_receive_);
  const auto length = static_cast<uint32_t>(roce::kGrhBytes + packet.payload.size());
  if (next == nullptr || length > next->sges.bytes()) {
    ++(next == nullptr ? context_.counters.rx_ud_no_receive : context_.counters.rx_ud_too_long);

    return nullptr;
  }
  Receive* receive = receives_.claim(next_receive_++, 1);
  receive->matched = true;
  Completion& completion = receive->completion;
  completion.operation = packet.immediate ? Operation::kSendImmediate : Operation::kSend;
  completion.length = length;
  completion.immediate = packet.immediate.value_or(0);
  completion.solicited = packet.solicited;
  completion.source_qp = packet.source_qp;
  return receive;
}

void UdQp::finish_receive(Receive& receive, bool faulted) {
  if (faulted) {
    fail({.status = Status::kLocalProtection, .completed = true}, &receive);
    return;
  }
  ++context_.counters.rx_ud_packets;
  receives_.finish(receive);
}

void UdQp::fail_soon(const Failure& failure) {
  if (!ordered_failure_) ordered_failure_ = failure;
  service_.unsettled_.enlist(unsettled_link_);
}

void UdQp::settle() { fail(ordered_failure_.value_or(Failure{})); }

void UdQp::fail(Failure failure, const Receive* culprit) {
  const bool first = !std::exchange(failed_, true);
  ready_link_.unlink();
  written_ = 0;
  receives_.flush(culprit, failure.status);
  while (!sends_.empty()) complete_oldest_send(Status::kFlushed);
  if (!first) return;
  if (failure.status != Status::kFlushed) ++context_.counters.queue_failures;
  listener_.on_failure(failure);
}

}  // namespace braid
