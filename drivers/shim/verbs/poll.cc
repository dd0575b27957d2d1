// Polling and arming a CQ, by the plain calls and by those of ibv_cq_ex.

#include "drivers/shim/verbs/cq.h"
#include "drivers/shim/verbs/orphan.h"

namespace braid::shim {
namespace {

int take_completions(Cq& cq, int room, ibv_wc* completions) {
  const Lock lock(cq.polling);
  int count = 0;
  while (count < room && cq.pop(completions[count])) ++count;
  return count;
}

int poll_cq(ibv_cq* verbs, int room, ibv_wc* completions) {
  Cq& cq = Cq::of(verbs);
  if (const int count = take_completions(cq, room, completions)) return count;
  if (has_lost_daemon(*cq.context)) {
    if (const int count = take_completions(cq, room, completions)) return count;
    if (cq.lost_srq) return minus_one_with(EIO);
  }
  cq.yield_core();
  return 0;
}

// Arms the CQ, and has the daemon raise the event if a CQE is there already. Verbs promises an
// event only for a later completion. Mellanox's NICs also raise one for a completion that came
// between the last poll and this call, and UCX depends on that: it polls, arms and sleeps.
int req_notify_cq(ibv_cq* verbs, int solicited_only) {
  using channel::CqHeader;
  Cq& cq = Cq::of(verbs);
  const Lock lock(cq.arming);
  cq.header().armed.fetch_or(solicited_only != 0 ? CqHeader::kArmedForSolicited : CqHeader::kArmed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const bool needs_event = verbs->channel != nullptr && !cq.poll_is_due;
  if (!cq.context->orphaned && needs_event && cq.has_cqe(solicited_only != 0)) {
    cq.context->daemon.raise_cq_event(verbs->handle);
  }
  if (cq.context->orphaned && cq.has_completion()) cq.raise_event();
  return 0;
}

int next_poll(ibv_cq_ex* verbs) {
  Cq& cq = Cq::of(verbs);
  if (!cq.pop(cq.current)) return ENOENT;
  verbs->wr_id = cq.current.wr_id;
  verbs->status = cq.current.status;
  return 0;
}

void end_poll(ibv_cq_ex* verbs) { pthread_mutex_unlock(&Cq::of(verbs).polling); }

bool begin_with_next(ibv_cq_ex* verbs) {
  pthread_mutex_lock(&Cq::of(verbs).polling);
  if (next_poll(verbs) == 0) return true;
  end_poll(verbs);
  return false;
}

int start_poll(ibv_cq_ex* verbs, ibv_poll_cq_attr* attributes) {
  if (attributes != nullptr && attributes->comp_mask != 0) {
    return refuse(EINVAL, "ibv_start_poll has no options; set its comp_mask to 0");
  }
  Cq& cq = Cq::of(verbs);
  if (begin_with_next(verbs) || (has_lost_daemon(*cq.context) && begin_with_next(verbs))) return 0;
  if (cq.lost_srq) return EIO;
  cq.yield_core();
  return ENOENT;
}

template <auto Field>
auto read_field(ibv_cq_ex* verbs) {
  return Cq::of(verbs).current.*Field;
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* init) {
  const uint32_t flags = (init->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ? init->flags : 0;
  if ((init->wc_flags & ~uint64_t{IBV_WC_STANDARD_FLAGS}) != 0 ||
      (init->comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) != 0 ||
      (flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0) {
    return null_with(refuse(EOPNOTSUPP,
                            "a CQ has no timestamps, parent domain or ignored overruns; ask only "
                            "for IBV_WC_STANDARD_FLAGS and IBV_CREATE_CQ_ATTR_SINGLE_THREADED"));
  }
  ibv_cq* cq = ibv_create_cq(context, static_cast<int>(init->cqe), init->cq_context, init->channel,
                             static_cast<int>(init->comp_vector));
  if (cq == nullptr) return nullptr;

  ibv_cq_ex& extended = Cq::of(cq).extended;
  extended.start_poll = start_poll;
  extended.next_poll = next_poll;
  extended.end_poll = end_poll;
  extended.read_opcode = read_field<&ibv_wc::opcode>;
  extended.read_vendor_err = read_field<&ibv_wc::vendor_err>;
  extended.read_byte_len = read_field<&ibv_wc::byte_len>;
  extended.read_imm_data = [](ibv_cq_ex* verbs) { return Cq::of(verbs).current.imm_data; };
  extended.read_qp_num = read_field<&ibv_wc::qp_num>;
  extended.read_src_qp = read_field<&ibv_wc::src_qp>;
  extended.read_wc_flags = read_field<&ibv_wc::wc_flags>;
  extended.read_slid = [](ibv_cq_ex* /*verbs*/) { return 0U; };
  extended.read_sl = read_field<&ibv_wc::sl>;
  extended.read_dlid_path_bits = read_field<&ibv_wc::dlid_path_bits>;
  return &extended;
}

}  // namespace

void install_polling(verbs_context& verbs) {
  verbs.context.ops.poll_cq = poll_cq;
  verbs.context.ops.req_notify_cq = req_notify_cq;
  verbs.create_cq_ex = create_cq_ex;
}

}  // namespace braid::shim
