// Posting work requests. While the worker is awake and watching, only an early load makes a system
// call.

#include "drivers/shim/verbs/orphan.h"
#include "drivers/shim/verbs/qp.h"

namespace braid::shim {
namespace {

using channel::ReceiveWqe;
using channel::SendWqe;

bool is_send(unsigned opcode) { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }

bool is_write(unsigned opcode) {
  return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
}

bool is_read(unsigned opcode) {
  return opcode == IBV_WR_RDMA_READ || opcode == BRAID_WR_RDMA_READ_WITH_IMM;
}

bool is_atomic(unsigned opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

void set_target(SendWqe& wqe, const ibv_send_wr& request) {
  wqe.immediate = request.imm_data;
  if (is_atomic(wqe.opcode)) {
    const auto& atomic = request.wr.atomic;
    wqe.remote_address = atomic.remote_addr;
    wqe.rkey = atomic.rkey;
    wqe.compare = atomic.compare_add;
    wqe.operand = wqe.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? atomic.compare_add : atomic.swap;
  } else if (!is_send(wqe.opcode)) {
    wqe.remote_address = request.wr.rdma.remote_addr;
    wqe.rkey = request.wr.rdma.rkey;
  }
}

int set_payload(const Qp& qp, SendWqe& wqe, const ibv_send_wr& request) {
  const std::span<const ibv_sge> sges(request.sg_list, request.num_sge);
  // IBV_SEND_INLINE means nothing to a read or an atomic, and programs leave it set.
  if ((request.send_flags & IBV_SEND_INLINE) == 0 || is_read(wqe.opcode) || is_atomic(wqe.opcode)) {
    return qp.set_sges(wqe, sges);
  }
  for (const ibv_sge& sge : sges) {
    const auto* data = reinterpret_cast<const void*>(sge.addr);
    if (const int error = qp.append_inline(wqe, data, sge.length)) return error;
  }
  return 0;
}

// The request is the ring's only one, so nothing else still needs QueueHeader::early_load.
void load_early(const Qp& qp, SendWqe& wqe) {
  if (wqe.count != 1 || (wqe.flags & SendWqe::kInline) != 0 || is_read(wqe.opcode) ||
      is_atomic(wqe.opcode))
    return;
  const auto sge = load<ibv_sge>(reinterpret_cast<const uint8_t*>(&wqe + 1));
  channel::QueueHeader& header = qp.header();
  if (sge.length > header.early_load.size()) return;
  wqe.flags |= SendWqe::kMayLoadEarly;
  if (sge.lkey == header.staged_key.load(std::memory_order_relaxed) &&
      qp.context->copiers[qp.worker]->try_to_load(sge.addr,
                                                  {header.early_load.data(), sge.length})) {
    wqe.flags |= SendWqe::kLoadedEarly;
  }
}

int write_send(Qp& qp, const ibv_send_wr& request) {
  const ibv_wr_opcode opcode = request.opcode;
  if (!is_write(opcode) && !is_send(opcode) && !is_read(opcode) && !is_atomic(opcode)) {
    return refuse(EOPNOTSUPP,
                  "the device does not offer opcode %d; use a send, write, read or atomic", opcode);
  }
  if (request.num_sge < 0) return refuse(EINVAL, "num_sge is negative; give the length of sg_list");
  SendWqe* wqe = nullptr;
  if (const int error = qp.begin_send(opcode, request.wr_id, request.send_flags, wqe)) {
    return error;
  }
  set_target(*wqe, request);
  int error = set_payload(qp, *wqe, request);
  if (error == 0 && qp.is_ud()) {
    const auto& ud = request.wr.ud;
    error = qp.set_destination(*wqe, ud.ah, ud.remote_qpn, ud.remote_qkey);
  }
  if (error != 0) --qp.sends.written;
  return error;
}

int post_send(ibv_qp* verbs, ibv_send_wr* request, ibv_send_wr** bad) {
  Qp& qp = Qp::of(verbs);
  const Lock lock(qp.sends.posting);
  int error = 0;
  while (request != nullptr && (error = write_send(qp, *request)) == 0) request = request->next;
  qp.publish_sends();
  if (error != 0 && bad != nullptr) *bad = request;
  return result(error);
}

/// Writes and publishes receives on a QP's ring or an SRQ's, whose lock the caller holds. Leaves
/// `request` at the first that is refused.
template <class Queue>
int write_receives(Queue& queue, uint32_t& written, const std::atomic<uint32_t>& retired,
                   ibv_recv_wr*& request, uint32_t flags) {
  int error = 0;
  for (; request != nullptr; request = request->next) {
    const auto count = static_cast<uint32_t>(request->num_sge);
    if (count > queue.capacity.max_recv_sge) {
      error = refuse(EINVAL,
                     "a receive has num_sge %d, and its queue was made for %u; raise max_recv_sge, "
                     "or an SRQ's max_sge",
                     request->num_sge, queue.capacity.max_recv_sge);
    } else if (written - retired.load(std::memory_order_acquire) >= queue.capacity.max_recv_wr) {
      error = refuse(ENOMEM,
                     "a receive queue is full at %u requests; poll its completions first, or raise "
                     "max_recv_wr, or an SRQ's max_wr",
                     queue.capacity.max_recv_wr);
    }
    if (error != 0) break;
    uint8_t* at = queue.memory + queue.layout.receive_offset(written++);
    at = store(at, ReceiveWqe{request->wr_id, count, flags});
    for (const ibv_sge& sge : std::span(request->sg_list, count)) at = store(at, sge);
  }
  queue.header().receives_posted.store(written);
  return error;
}

int post_srq_recv(ibv_srq* verbs, ibv_recv_wr* request, ibv_recv_wr** bad) {
  Srq& srq = Srq::of(verbs);
  const Lock lock(srq.posting);
  const int error = write_receives(srq, srq.written, srq.header().receives_retired, request, 0);
  srq.doorbell_bit.ring_for_receives(srq.header());
  if (error != 0 && bad != nullptr) *bad = request;
  return result(error);
}

int post_recv(ibv_qp* verbs, ibv_recv_wr* request, ibv_recv_wr** bad) {
  return Qp::of(verbs).post_receives(request, bad, 0);
}

}  // namespace

int Qp::begin_send(uint8_t opcode, uint64_t id, unsigned flags, SendWqe*& wqe) {
  if (header().state.load(std::memory_order_relaxed) < IBV_QPS_RTS) {
    return refuse(EINVAL, "a QP cannot send before RTS; move it there with ibv_modify_qp");
  }
  if (is_ud() && !is_send(opcode)) {
    return refuse(EINVAL, "a UD QP only sends; use an RC QP for writes, reads and atomics");
  }
  if ((flags & IBV_SEND_IP_CSUM) != 0) {
    return refuse(EOPNOTSUPP, "the device has no checksum offload; clear IBV_SEND_IP_CSUM");
  }
  if (!sends.has_room(capacity.max_send_wr)) {
    return refuse(ENOMEM,
                  "a send queue is full at %u requests; signal some and poll their completions "
                  "first, or raise max_send_wr",
                  capacity.max_send_wr);
  }
  wqe = &send_wqe(sends.written++);
  *wqe = {.id = id, .opcode = opcode};
  if (signals_all || (flags & IBV_SEND_SIGNALED) != 0) wqe->flags |= SendWqe::kSignaled;
  if ((flags & IBV_SEND_FENCE) != 0) wqe->flags |= SendWqe::kFenced;
  if ((flags & IBV_SEND_SOLICITED) != 0) wqe->flags |= SendWqe::kSolicited;
  if ((flags & BRAID_SEND_COMPLETION_FENCE) != 0) wqe->flags |= SendWqe::kCompletionFenced;
  return 0;
}

int Qp::set_sges(SendWqe& wqe, std::span<const ibv_sge> sges) const {
  if (sges.size() > capacity.max_send_sge) {
    return refuse(EINVAL,
                  "a request has num_sge %zu, and its QP was made for %u; raise max_send_sge",
                  sges.size(), capacity.max_send_sge);
  }
  auto* at = reinterpret_cast<uint8_t*>(&wqe + 1);
  for (const ibv_sge& sge : sges) at = store(at, sge);
  wqe.count = sges.size();
  return 0;
}

int Qp::append_inline(SendWqe& wqe, const void* data, size_t length) const {
  if (length > capacity.max_inline_data - wqe.count) {
    return refuse(
        EINVAL,
        "a request has over %u bytes inline; clear IBV_SEND_INLINE, or raise max_inline_data",
        capacity.max_inline_data);
  }
  std::copy_n(static_cast<const uint8_t*>(data), length,
              reinterpret_cast<uint8_t*>(&wqe + 1) + wqe.count);
  wqe.count += length;
  wqe.flags |= SendWqe::kInline;
  return 0;
}

int Qp::set_destination(SendWqe& wqe, const ibv_ah* address, uint32_t qp_number,
                        uint32_t qkey) const {
  if (!is_ud() || address == nullptr || address->pd != extended.qp_base.pd) {
    return refuse(EINVAL,
                  "only a UD send has a destination; give it an address handle from its QP's pd");
  }
  wqe.set_destination(address->handle, qp_number, qkey);
  return 0;
}

void Qp::publish_sends() {
  const uint32_t first = header().sends_posted.load(std::memory_order_relaxed);
  if (sends.written == first + 1 && sends.retired == first) load_early(*this, send_wqe(first));
  header().sends_posted.store(sends.written);
  doorbell_bit.ring_for_sends();
  if (context->shares_cores && sends.written - first >= Context::kBulkRequests) {
    context->in_bulk.store(true, std::memory_order_relaxed);
  }
  if (context->orphaned) flush_posted(*this);
}

int Qp::post_receives(ibv_recv_wr* first, ibv_recv_wr** bad, uint32_t flags) {
  const Lock lock(receives.posting);
  int error = 0;
  if (verbs().srq != nullptr) {
    error = refuse(EINVAL, "the QP takes its receives from an SRQ; use ibv_post_srq_recv");
  } else if (header().state.load(std::memory_order_relaxed) == IBV_QPS_RESET) {
    error = refuse(EINVAL, "a QP takes no receives in RESET; first move it to INIT");
  } else {
    error = write_receives(*this, receives.written, receives.retired, first, flags);
  }
  doorbell_bit.ring_for_receives(header());
  if (context->orphaned) flush_posted(*this);
  if (error != 0 && bad != nullptr) *bad = first;
  return result(error);
}

void install_posting(verbs_context& verbs) {
  verbs.context.ops.post_send = post_send;
  verbs.context.ops.post_recv = post_recv;
  verbs.context.ops.post_srq_recv = post_srq_recv;
}

}  // namespace braid::shim
