#include "drivers/queues/work_queue.h"

#include <spdlog/spdlog.h>

#include <bit>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "drivers/queues/ucx_flush.h"
#include "drivers/queues/verbs_codes.h"
#include "transport/base/rate_limit.h"

namespace braid::device {

using channel::SendWqe;

namespace {

// A peer or a client can make QPs fail without end, and the worker waits for each line of the log.
thread_local RateLimit failure_lines(/*per_second=*/5, /*burst=*/50);
thread_local uint64_t unlogged_failures = 0;

}  // namespace

// The engine also keeps a pointer to each request, in a ring that does not shrink.
uint64_t WorkQueue::private_bytes(const ibv_qp_cap& capacity) {
  static_assert(sizeof(UdSend) <= sizeof(OutboundMessage));
  constexpr uint64_t kBytesOfQpAndFlows = 8 << 10;
  return kBytesOfQpAndFlows +
         RequestRoom::reserved_bytes(capacity.max_send_wr, sizeof(OutboundMessage)) +
         RequestRoom::reserved_bytes(capacity.max_recv_wr, sizeof(Receive)) +
         sizeof(void*) *
             (std::bit_ceil(capacity.max_send_wr) + std::bit_ceil(capacity.max_recv_wr));
}

WorkQueue::WorkQueue(uint32_t handle, Parts parts, uint32_t qp_number)
    : handle_(handle),
      qp_number_(qp_number),
      memory_(std::move(parts.memory)),
      capacity_(parts.capacity),
      layout_(capacity_),
      send_cq_(parts.send_cq),
      receive_cq_(parts.receive_cq),
      owner_(parts.owner),
      host_(parts.host),
      backlog_(owner_.pollers),
      send_room_(host_.budget(), capacity_.max_send_wr),
      receive_room_(host_.budget(), capacity_.max_recv_wr) {
  if (parts.srq != nullptr) srq_.emplace(*parts.srq);
}

bool WorkQueue::take_work(uint32_t& allowance) {
  assert(thread_.is_current());
  if (state_ == IBV_QPS_RESET) return true;
  // A packet must find every receive that was posted before it, so receives have no allowance. That
  // is bounded: a full receive queue takes no more until packets have consumed some.
  uint32_t all = UINT32_MAX;
  if (!take_receives(state_ == IBV_QPS_ERR ? allowance : all)) return false;
  return (state_ != IBV_QPS_RTS && state_ != IBV_QPS_ERR) || take_sends(allowance);
}

bool WorkQueue::take_sends(uint32_t& allowance) {
  const uint32_t posted = header().sends_posted.load(std::memory_order_acquire);
  if (!sends_.may_advance_to(posted, capacity_.max_send_wr)) {
    fail_soon(Status::kLocalOperation);
    return true;
  }
  for (; sends_.taken != posted && allowance > 0 && !sends_wait_; ++sends_.taken, --allowance) {
    const uint8_t* at = memory_.data() + layout_.send_offset(sends_.taken);
    SendWqe entry;
    snapshot(&entry, at, sizeof entry);
    at += sizeof entry;

    SendRequest request{.id = entry.id,
                        .operation = entry.operation,
                        .signaled = (entry.flags & SendWqe::kSignaled) != 0,
                        .fenced = (entry.flags & SendWqe::kFenced) != 0,
                        .completion_fenced = (entry.flags & SendWqe::kCompletionFenced) != 0,
                        .is_inline = (entry.flags & SendWqe::kInline) != 0,
                        .immediate = entry.immediate,
                        .rkey = entry.rkey,
                        .remote_address = entry.remote_address,
                        .operand = entry.operand,
                        .compare = entry.compare};
    Sges sges;
    if (entry.count > (request.is_inline ? capacity_.max_inline_data : capacity_.max_send_sge)) {
      request.error = Status::kLocalOperation;
    } else if (request.is_inline) {
      request.inline_data = {at, entry.count};
    } else {
      snapshot(sges.data(), at, entry.count * sizeof(Sge));
      request.sges = std::span(sges).first(entry.count);
    }
    if (is_ucx_flush(request)) request.sges = {};
    if (request.signaled) {
      for (const Sge& sge : request.sges) backlog_.add(sge.length);
    }
    make_room_after(request);
    post(request, entry);
  }
  return sends_.taken == posted || sends_wait_;
}

// Charges for this request and for the next, so that the next can always be taken. If the client's
// memory limit does not allow that, later sends wait in their ring until this one completes. It
// must then report its completion to this queue, which hides that from a program that asked for
// none.
void WorkQueue::make_room_after(SendRequest& request) {
  sends_wait_ = !send_room_.resize(sends_.held() + 2, bytes_per_send());
  if (!sends_wait_ || request.signaled) return;
  last_send_is_hidden_ = request.signaled = request.completion_fenced = true;
}

bool WorkQueue::take_receives(uint32_t& allowance) {
  const uint32_t posted = header().receives_posted.load(std::memory_order_acquire);
  if (!receives_.may_advance_to(posted, capacity_.max_recv_wr)) {
    fail_soon(Status::kLocalOperation);
    return true;
  }
  for (Sges sges; receives_.taken != posted && allowance > 0; ++receives_.taken, --allowance) {
    receives_wait_ = !receive_room_.resize(receives_.held() + 1, sizeof(Receive));
    if (receives_wait_) return true;
    const uint8_t* at = memory_.data() + layout_.receive_offset(receives_.taken);
    post(read_receive(at, capacity_.max_recv_sge, sges));
  }
  return receives_.taken == posted;
}

bool WorkQueue::reserve_messages(uint32_t per_request) {
  if (per_request <= messages_per_request_) return true;
  const uint64_t more = (per_request - messages_per_request_) * sizeof(OutboundMessage);
  const uint32_t sends = sends_.held() + (sends_wait_ ? 1 : 2);
  if (!send_room_.resize(sends, bytes_per_send() + more) ||
      !memory_.charge().try_add(
          {.memory_bytes = RequestRoom::reserved_bytes(capacity_.max_send_wr, more)})) {
    host_.budget().warn_of_limit();
    return false;
  }
  messages_per_request_ = per_request;
  return true;
}

void WorkQueue::clear() {
  sends_.taken = sends_.retired = header().sends_posted.load();
  receives_.taken = receives_.retired = header().receives_posted.load();
  send_room_.resize(0, 0);
  receive_room_.resize(0, 0);
  sends_wait_ = receives_wait_ = last_send_is_hidden_ = false;
  unreported_sends_ = 0;
  on_receive_wanted(false);
  set_state(IBV_QPS_RESET);
}

void WorkQueue::set_state(ibv_qp_state state) {
  state_ = state;
  backlog_.clear();
  header().state.store(state, std::memory_order_release);
}

void WorkQueue::on_send_completion(const Completion& completion) {
  sends_.retired += completion.requests;
  unreported_sends_ += completion.requests;
  // A hidden send is the last to complete, because it is fenced and none is taken after it.
  const bool is_hidden = sends_.held() == 0 && std::exchange(last_send_is_hidden_, false);
  send_room_.resize(sends_.held() + 1, bytes_per_send());
  if (!last_send_is_hidden_ && std::exchange(sends_wait_, false)) host_.revisit(*this);
  if (is_hidden && completion.status == Status::kSuccess) return;

  backlog_.remove(completion.length);
  ibv_wc result = send_result(completion);
  report(*send_cq_, result, completion, std::exchange(unreported_sends_, 0), false);
}

void WorkQueue::on_receive_completion(const Completion& completion) {
  if (srq_) {
    (*srq_)->retire();
  } else {
    ++receives_.retired;
    if (std::exchange(receives_wait_, false)) {
      host_.revisit(*this);  // The room is kept for the next, or other queues could take it all.
    } else {
      receive_room_.resize(receives_.held(), sizeof(Receive));
    }
  }
  ibv_wc result = receive_result(completion);
  name_source(completion, result);
  report(*receive_cq_, result, completion, 0, completion.solicited);
}

void WorkQueue::report(CompletionQueue& cq, ibv_wc& result, const Completion& completion,
                       uint32_t sends_retired, bool solicited) {
  assert(thread_.is_current());  // Each ring of a CQ has one producer.
  result.qp_num = qp_number_;
  // A program that sees an error must find the QP in the error state.
  if (result.status != IBV_WC_SUCCESS) set_state(IBV_QPS_ERR);
  host_.on_completion();
  owner_.pollers.on_completion(result);
  if (!cq.push(owner_.worker, result, handle_, sends_retired, solicited)) {
    fail_soon(Status::kLocalOperation);
  }
}

// Whatever it had drawn from an SRQ has been flushed or given back by now.
void WorkQueue::on_failure(const Failure& failure) {
  set_state(IBV_QPS_ERR);
  on_receive_wanted(true);  // To flush it.
  if (failure.status != Status::kFlushed) {
    if (!failure.completed) owner_.events.raise({event_for(failure), handle_});
    if (failure_lines.allows(monotonic_now())) {
      const uint64_t unlogged = std::exchange(unlogged_failures, 0);
      spdlog::warn("{}: QP {:#x}, {}, failed: {}{}", owner_.label, qp_number_, describe_peer(),
                   describe(failure),
                   unlogged > 0 ? format(" ({} earlier failures were not logged)", unlogged) : "");
    } else {
      ++unlogged_failures;
    }
  }
  if (srq_) owner_.events.raise({IBV_EVENT_QP_LAST_WQE_REACHED, handle_});
}

void WorkQueue::on_receive_wanted(bool wanted) { header().receive_wanted.store(wanted ? 1 : 0); }

}  // namespace braid::device
