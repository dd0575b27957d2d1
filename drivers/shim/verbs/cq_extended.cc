// ibv_create_cq_ex and ibv_start_poll.

#include "drivers/shim/verbs/cq.h"

namespace braid::shim {
namespace {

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
  if (begin_with_next(verbs) || (cq.context->has_lost_daemon() && begin_with_next(verbs))) return 0;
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

void install_extended_cq(verbs_context& verbs) { verbs.create_cq_ex = create_cq_ex; }

}  // namespace braid::shim
