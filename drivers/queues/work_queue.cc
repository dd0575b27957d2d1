#include "drivers/queues/work_queue.h"

#include <spdlog/spdlog.h>

#include <bit>
#include <cassert>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "drivers/queues/ucx_flush.h"
#include "drivers/queues/verbs_codes.h"
#include "transport/base/rate_limit.h"

namespace braid::device {

using channel::SendWqe;

namespace {

// Limits the log of failures: a peer or a client can make QPs fail without end, and the worker
// blocks on each line.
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

WorkQueue::WorkQueue(uint32_t handle, Resources resources, uint32_t qp_number)
    : handle_(handle),
      qp_number_(qp_number),
      memory_(std::move(resources.memory)),
      capacity_(resources.capacity),
      layout_(capacity_),
      send_cq_(resources.send_cq),
      receive_cq_(resources.receive_cq),
      client_(resources.client),
      scheduler_(resources.scheduler),
      backlog_(client_.pollers),
      send_room_(scheduler_.budget(), capacity_.max_send_wr),
      receive_room_(scheduler_.budget(), capacity_.max_recv_wr) {
  if (resources.srq != nullptr) srq_.emplace(*resources.srq);
}

bool WorkQueue::take_work(uint32_t& allowance) {
  assert(thread_.is_current());
  if (state_ == IBV_QPS_RESET) return true;
  // Receives have no allowance, because a packet must find every receive that was posted before it.
  // The work is still bounded: a full receive ring takes no more until packets consume some.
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
  for (; sends_.taken != posted && allowance > 0 && !sends_stalled(); ++sends_.taken, --allowance) {
    const uint8_t* at = memory_.data() + layout_.send_offset(sends_.taken);
    SendWqe wqe;
    snapshot(&wqe, at, sizeof wqe);
    Sges sges;
    SendRequest request = read_send(wqe, at + sizeof wqe, capacity_, sges);
    if (is_ucx_flush(request)) request.sges = {};
    if (request.signaled) backlog_.add(request.bytes());
    make_room_after(request);
    post(request, wqe);
  }
  return sends_.taken == posted || sends_stalled();
}

// Charges for this request and for the next, so that the next can always be taken. If the client
// cannot afford both, sends stall until a completion frees room. The engine reports an unsignaled
// send only with a later completion, which would then never come. So an unsignaled request is
// signaled here, and its completion is hidden from the program.
void WorkQueue::make_room_after(SendRequest& request) {
  if (send_room_.resize(sends_.held() + 2, bytes_per_send())) return;
  send_stall_ = request.signaled ? SendStall::kAnyCompletion : SendStall::kHiddenCompletion;
  if (!request.signaled) request.signaled = request.completion_fenced = true;
}

bool WorkQueue::take_receives(uint32_t& allowance) {
  const uint32_t posted = header().receives_posted.load(std::memory_order_acquire);
  if (!receives_.may_advance_to(posted, capacity_.max_recv_wr)) {
    fail_soon(Status::kLocalOperation);
    return true;
  }
  for (Sges sges; receives_.taken != posted && allowance > 0; ++receives_.taken, --allowance) {
    receives_stalled_ = !receive_room_.resize(receives_.held() + 1, sizeof(Receive));
    if (receives_stalled_) return true;
    const uint8_t* at = memory_.data() + layout_.receive_offset(receives_.taken);
    post(read_receive(at, capacity_.max_recv_sge, sges));
  }
  return receives_.taken == posted;
}

bool WorkQueue::reserve_messages(uint32_t per_request) {
  if (per_request <= messages_per_request_) return true;
  const uint64_t more = (per_request - messages_per_request_) * sizeof(OutboundMessage);
  const uint32_t sends = sends_.held() + (sends_stalled() ? 1 : 2);
  if (!send_room_.resize(sends, bytes_per_send() + more) ||
      !memory_.charge().try_add(
          {.memory_bytes = RequestRoom::reserved_bytes(capacity_.max_send_wr, more)})) {
    scheduler_.budget().warn_of_limit();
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
  send_stall_ = SendStall::kNone;
  receives_stalled_ = false;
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
  assert(completion.requests <= sends_.held());
  sends_.retired += completion.requests;
  unreported_sends_ += completion.requests;
  send_room_.resize(sends_.held() + 1, bytes_per_send());
  // A hidden completion comes last, because its send is fenced and no WQE is taken after that.
  const bool is_hidden = send_stall_ == SendStall::kHiddenCompletion && sends_.held() == 0;
  if (is_hidden || send_stall_ == SendStall::kAnyCompletion) {
    send_stall_ = SendStall::kNone;
    scheduler_.revisit(*this);
  }
  if (is_hidden && completion.status == Status::kSuccess) return;

  backlog_.remove(completion.length);
  ibv_wc result = send_result(completion);
  report(*send_cq_, result, std::exchange(unreported_sends_, 0), false);
}

void WorkQueue::on_receive_completion(const Completion& completion) {
  if (srq_) {
    (*srq_)->retire();
  } else {
    ++receives_.retired;
    if (std::exchange(receives_stalled_, false)) {
      scheduler_.revisit(*this);  // It keeps the room, or other queues could take all of it.
    } else {
      receive_room_.resize(receives_.held(), sizeof(Receive));
    }
  }
  ibv_wc result = receive_result(completion);
  add_source(completion, result);
  report(*receive_cq_, result, 0, completion.solicited);
}

void WorkQueue::report(CompletionQueue& cq, ibv_wc& result, uint32_t sends_retired,
                       bool solicited) {
  assert(thread_.is_current());  // Each ring of a CQ has one producer.
  result.qp_num = qp_number_;
  if (result.status != IBV_WC_SUCCESS) {
    if (!reports_errors()) return;
    set_state(IBV_QPS_ERR);  // A program that sees an error must find the QP in the error state.
  }
  scheduler_.on_completion();
  const bool in_stream = client_.pollers.is_part_of_stream(result);
  client_.pollers.on_completion(in_stream);
  if (!cq.push(client_.worker, result, {handle_, sends_retired, solicited, in_stream})) {
    fail_soon(Status::kLocalOperation);
  }
}

// By now, the receives that the queue took from an SRQ have been flushed or returned.
void WorkQueue::on_failure(const Failure& failure) {
  // The shim raises no event for a QP that it finds in the error state already.
  if (!reports_errors() && state_ != IBV_QPS_ERR) return;
  set_state(IBV_QPS_ERR);
  on_receive_wanted(true);  // So that a receive that is posted later is flushed at once.
  if (failure.status != Status::kFlushed) {
    if (!failure.completed) client_.events.raise({event_for(failure), handle_});
    if (failure_lines.allows(monotonic_now())) {
      const uint64_t unlogged = std::exchange(unlogged_failures, 0);
      spdlog::warn("{}: QP {:#x}, {}, failed: {}{}", client_.label, qp_number_, describe_peer(),
                   describe(failure),
                   unlogged > 0 ? format(" ({} earlier failures were not logged)", unlogged) : "");
    } else {
      ++unlogged_failures;
    }
  }
  if (srq_) client_.events.raise({IBV_EVENT_QP_LAST_WQE_REACHED, handle_});
}

}  // namespace braid::device
