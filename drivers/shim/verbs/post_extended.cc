// The calls from ibv_wr_start to ibv_wr_complete. After an error, no WQE of the batch is posted.

#include "drivers/shim/verbs/qp.h"

namespace braid::shim {
namespace {

using channel::SendWqe;

constexpr uint64_t kOfferedByUd = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
constexpr uint64_t kOfferedByRc = kOfferedByUd | IBV_QP_EX_WITH_RDMA_WRITE |
                                  IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
                                  IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                  IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

/// `fields` gives all but the id and the flags.
void begin(ibv_qp_ex* verbs, SendWqe fields) {
  Qp& qp = Qp::of(verbs);
  if (qp.building_error != 0) return;
  qp.building_error = qp.begin_send(fields.opcode, verbs->wr_id, verbs->wr_flags, qp.building);
  if (qp.building_error != 0) return;
  fields.id = qp.building->id;
  fields.flags = qp.building->flags;
  *qp.building = fields;
}

template <class Setter>
void amend(ibv_qp_ex* verbs, Setter set) {
  Qp& qp = Qp::of(verbs);
  if (qp.building_error != 0) return;
  qp.building_error =
      qp.building != nullptr
          ? set(qp, *qp.building)
          : refuse(EINVAL, "ibv_wr_set_* needs a request; first begin one, as with ibv_wr_send");
}

void start(ibv_qp_ex* verbs) {
  Qp& qp = Qp::of(verbs);
  pthread_mutex_lock(&qp.sends.posting);
  qp.building = nullptr;
  qp.building_error = 0;
}

void abandon(ibv_qp_ex* verbs) {
  Qp& qp = Qp::of(verbs);
  qp.sends.written = qp.header().sends_posted.load(std::memory_order_relaxed);
  pthread_mutex_unlock(&qp.sends.posting);
}

int complete(ibv_qp_ex* verbs) {
  Qp& qp = Qp::of(verbs);
  const int error = qp.building_error;
  if (error == 0) qp.publish_sends();
  abandon(verbs);
  return error;
}

void set_sge_list(ibv_qp_ex* verbs, size_t count, const ibv_sge* sges) {
  amend(verbs, [=](Qp& qp, SendWqe& wqe) { return qp.set_sges(wqe, {sges, count}); });
}

void set_sge(ibv_qp_ex* verbs, uint32_t lkey, uint64_t address, uint32_t length) {
  const ibv_sge sge{address, length, lkey};
  set_sge_list(verbs, 1, &sge);
}

void set_ud_addr(ibv_qp_ex* verbs, ibv_ah* address, uint32_t qp_number, uint32_t qkey) {
  amend(verbs,
        [=](Qp& qp, SendWqe& wqe) { return qp.set_destination(wqe, address, qp_number, qkey); });
}

void set_inline_data(ibv_qp_ex* verbs, void* data, size_t length) {
  amend(verbs, [=](Qp& qp, SendWqe& wqe) { return qp.append_inline(wqe, data, length); });
}

void set_inline_data_list(ibv_qp_ex* verbs, size_t count, const ibv_data_buf* pieces) {
  for (const ibv_data_buf& piece : std::span(pieces, count)) {
    set_inline_data(verbs, piece.addr, piece.length);
  }
}

}  // namespace

bool install_builders(ibv_qp_ex& qp, ibv_qp_type type, uint64_t operations) {
  qp.wr_start = start;
  qp.wr_complete = complete;
  qp.wr_abort = abandon;
  qp.wr_set_sge = set_sge;
  qp.wr_set_sge_list = set_sge_list;
  qp.wr_set_inline_data = set_inline_data;
  qp.wr_set_inline_data_list = set_inline_data_list;
  qp.wr_set_ud_addr = set_ud_addr;
  qp.wr_send = [](ibv_qp_ex* verbs) { begin(verbs, {.opcode = IBV_WR_SEND}); };
  qp.wr_send_imm = [](ibv_qp_ex* verbs, __be32 immediate) {
    begin(verbs, {.immediate = immediate, .opcode = IBV_WR_SEND_WITH_IMM});
  };
  qp.wr_rdma_write = [](ibv_qp_ex* verbs, uint32_t rkey, uint64_t address) {
    begin(verbs, {.remote_address = address, .rkey = rkey, .opcode = IBV_WR_RDMA_WRITE});
  };
  qp.wr_rdma_write_imm = [](ibv_qp_ex* verbs, uint32_t rkey, uint64_t address, __be32 immediate) {
    begin(verbs, {.remote_address = address,
                  .rkey = rkey,
                  .immediate = immediate,
                  .opcode = IBV_WR_RDMA_WRITE_WITH_IMM});
  };
  qp.wr_rdma_read = [](ibv_qp_ex* verbs, uint32_t rkey, uint64_t address) {
    begin(verbs, {.remote_address = address, .rkey = rkey, .opcode = IBV_WR_RDMA_READ});
  };
  qp.wr_atomic_fetch_add = [](ibv_qp_ex* verbs, uint32_t rkey, uint64_t address, uint64_t add) {
    begin(verbs, {.remote_address = address,
                  .operand = add,
                  .rkey = rkey,
                  .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD});
  };
  qp.wr_atomic_cmp_swp = [](ibv_qp_ex* verbs, uint32_t rkey, uint64_t address, uint64_t compare,
                            uint64_t swap) {
    begin(verbs, {.remote_address = address,
                  .operand = swap,
                  .compare = compare,
                  .rkey = rkey,
                  .opcode = IBV_WR_ATOMIC_CMP_AND_SWP});
  };
  return (operations & ~(type == IBV_QPT_UD ? kOfferedByUd : kOfferedByRc)) == 0;
}

}  // namespace braid::shim
