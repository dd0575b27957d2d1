#include "drivers/device/work_queue.h"

#include <spdlog/spdlog.h>

#include <array>
#include <cstring>

#include "drivers/device/qp.h"
#include "drivers/device/verbs_codes.h"

namespace braid::device {
namespace {

using channel::ReceiveEntry;
using channel::SendEntry;

using Segments = std::array<Segment, kMaxSegments>;

// The client may change an entry at any moment, so what is checked must be our own copy, and the
// compiler must not go back to the original.
void snapshot(void* to, const uint8_t* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

}  // namespace

WorkQueue::WorkQueue(uint32_t handle, Parts parts)
    : handle_(handle),
      qp_(std::move(parts.qp)),
      qp_number_(uint32_t{parts.tag} << channel::kTagShift | qp_->number()),
      memory_(std::move(parts.memory)),
      capacity_(parts.capacity),
      layout_(capacity_),
      send_cq_(parts.send_cq),
      receive_cq_(parts.receive_cq),
      owner_(parts.owner),
      tag_(&qp_->join(*this, parts.tag, *this)) {}

WorkQueue::~WorkQueue() { qp_->leave(*this); }

void WorkQueue::take_work() {
  if (state_ != IBV_QPS_RESET) take_receives();
  if (state_ == IBV_QPS_RTS || state_ == IBV_QPS_ERR) take_sends();
}

// The shim never posts beyond the capacity, so a client that does has written the ring itself.
bool WorkQueue::may_take(uint32_t posted, uint32_t taken, uint32_t retired, uint32_t capacity) {
  if (posted - taken <= capacity - (taken - retired)) return true;
  tag_->fail_soon({Status::kLocalOperation});
  return false;
}

void WorkQueue::take_sends() {
  const uint32_t posted = header().sends_posted.load(std::memory_order_acquire);
  if (!may_take(posted, sends_taken_, sends_retired_, capacity_.max_send_wr)) return;
  for (; sends_taken_ != posted; ++sends_taken_) {
    const uint8_t* at = memory_.data() + layout_.send_offset(sends_taken_);
    SendEntry entry;
    snapshot(&entry, at, sizeof entry);
    at += sizeof entry;

    SendRequest request{.id = entry.id,
                        .operation = entry.operation,
                        .signaled = (entry.flags & SendEntry::kSignaled) != 0,
                        .fenced = (entry.flags & SendEntry::kFenced) != 0,
                        .completion_fenced = (entry.flags & SendEntry::kCompletionFenced) != 0,
                        .is_inline = (entry.flags & SendEntry::kInline) != 0,
                        .immediate = entry.immediate,
                        .rkey = entry.rkey,
                        .remote_address = entry.remote_address,
                        .operand = entry.operand,
                        .compare = entry.compare};
    Segments segments;
    if (entry.count > (request.is_inline ? capacity_.max_inline_data : capacity_.max_send_sge)) {
      request.operation = Operation::kReadResponse;  // Which no program may post.
    } else if (request.is_inline) {
      request.inline_data = {at, entry.count};
    } else {
      snapshot(segments.data(), at, entry.count * sizeof(Segment));
      request.segments = std::span(segments).first(entry.count);
    }
    tag_->post(request);
  }
}

void WorkQueue::take_receives() {
  const uint32_t posted = header().receives_posted.load(std::memory_order_acquire);
  if (!may_take(posted, receives_taken_, receives_retired_, capacity_.max_recv_wr)) return;
  for (; receives_taken_ != posted; ++receives_taken_) {
    const uint8_t* at = memory_.data() + layout_.receive_offset(receives_taken_);
    ReceiveEntry entry;
    snapshot(&entry, at, sizeof entry);
    const uint32_t count = std::min(entry.count, capacity_.max_recv_sge);
    Segments segments;
    snapshot(segments.data(), at + sizeof entry, count * sizeof(Segment));
    tag_->post(ReceiveRequest{entry.id, std::span(segments).first(count),
                              (entry.flags & ReceiveEntry::kCompletionFenced) != 0});
  }
}

void WorkQueue::advance_to(ibv_qp_state state) {
  if (state_ >= state) return;
  if (state_ < IBV_QPS_RTR && state >= IBV_QPS_RTR) tag_->start_receiving_at(receive_psn);
  if (state == IBV_QPS_RTS) tag_->start_sending_at(send_psn);
  set_state(state);
}

void WorkQueue::restart(Tag& fresh) {
  tag_ = &fresh;
  sends_taken_ = sends_retired_ = header().sends_posted.load();
  receives_taken_ = receives_retired_ = header().receives_posted.load();
  receive_psn = send_psn = 0;
  on_receive_wanted(false);
  set_state(IBV_QPS_RESET);
}

void WorkQueue::set_state(ibv_qp_state state) {
  state_ = state;
  header().state.store(state, std::memory_order_release);
}

void WorkQueue::on_send_completion(const Completion& completion) {
  sends_retired_ += completion.requests;
  ibv_wc result = send_result(completion);
  result.qp_num = qp_number_;
  report(*send_cq_, result, completion.requests);
}

void WorkQueue::on_receive_completion(const Completion& completion) {
  ++receives_retired_;
  ibv_wc result = receive_result(completion);
  result.qp_num = qp_number_;
  result.src_qp = qp_->engine_qp().peer_number();
  report(*receive_cq_, result, 0);
}

void WorkQueue::report(CompletionQueue& cq, const ibv_wc& completion, uint32_t sends_retired) {
  // A program that sees an error must find the QP in the error state.
  if (completion.status != IBV_WC_SUCCESS) set_state(IBV_QPS_ERR);
  if (!cq.push(completion, handle_, sends_retired) && !tag_->failed()) {
    tag_->fail_soon({Status::kLocalOperation});
  }
}

void WorkQueue::on_failure(const Failure& failure) {
  set_state(IBV_QPS_ERR);
  on_receive_wanted(true);  // To flush it.
  if (failure.status == Status::kFlushed) return;
  if (!failure.completed) owner_.events.raise({event_for(failure), handle_});
  spdlog::warn("{}: QP {:#x}, {}, failed: {}", owner_.label, qp_number_, qp_->describe_peer(),
               describe(failure.status));
}

void WorkQueue::on_receive_wanted(bool wanted) { header().receive_wanted.store(wanted ? 1 : 0); }

}  // namespace braid::device
