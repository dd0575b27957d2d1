#include "test/support/verbs.h"

#include "drivers/os/error.h"
#include "drivers/os/system.h"

namespace braid::test {
namespace {

template <class T>
Handle<T> own(T* object, int (*destroy)(T*), const char* what) {
  if (object == nullptr) throw_errno(what);
  return {object, destroy};
}

ibv_context* open_first_device(const std::string& socket) {
  setenv("BRAID_SOCKET", socket.c_str(), 1);
  ibv_device** list = ibv_get_device_list(nullptr);
  unsetenv("BRAID_SOCKET");
  ibv_context* context = list[0] != nullptr ? ibv_open_device(list[0]) : nullptr;
  ibv_free_device_list(list);
  return context;
}

Handle<ibv_cq> cq_for(const Hca& hca, uint32_t requests) {
  const int depth = std::max(static_cast<int>(requests), 1);
  return own(ibv_create_cq(hca.context.get(), depth, nullptr, nullptr, 0), ibv_destroy_cq,
             "create_cq");
}

}  // namespace

Hca::Hca(const std::string& socket)
    : context(own(open_first_device(socket), ibv_close_device, "open_device")),
      pd(own(ibv_alloc_pd(context.get()), ibv_dealloc_pd, "alloc_pd")) {
  checked(ibv_query_gid(context.get(), 1, 0, &gid), "query_gid");
}

ibv_async_event Hca::next_event() const {
  if (!await_readable(context->async_fd, kPatience)) throw std::runtime_error("no event came");
  ibv_async_event event{};
  checked(ibv_get_async_event(context.get(), &event), "get_async_event");
  ibv_ack_async_event(&event);
  return event;
}

Memory::Memory(const Hca& hca, size_t size, int access)
    : bytes(size),
      mr(own(ibv_reg_mr(hca.pd.get(), bytes.data(), size, access), ibv_dereg_mr, "reg_mr")) {}

RcQp::RcQp(const Hca& owner, ibv_qp_cap capacity, ibv_srq* srq)
    : hca(owner),
      send_cq(cq_for(hca, capacity.max_send_wr)),
      receive_cq(cq_for(hca, capacity.max_recv_wr)) {
  ibv_qp_init_attr init = attributes(capacity);
  init.srq = srq;
  qp = own(ibv_create_qp(hca.pd.get(), &init), ibv_destroy_qp, "create_qp");
}

RcQp::RcQp(RcQp& first, uint8_t tag)
    : hca(first.hca),
      send_cq(cq_for(hca, kCapacity.max_send_wr)),
      receive_cq(cq_for(hca, kCapacity.max_recv_wr)) {
  ibv_qp_init_attr init = attributes(kCapacity);
  qp = own(braid_create_tag(first.qp.get(), tag, &init), ibv_destroy_qp, "create_tag");
}

ibv_qp_init_attr RcQp::attributes(ibv_qp_cap capacity) const {
  return {.send_cq = send_cq.get(),
          .recv_cq = receive_cq.get(),
          .cap = capacity,
          .qp_type = IBV_QPT_RC};
}

int RcQp::move_to(ibv_qp_state to) {
  ibv_qp_attr change{.qp_state = to};
  return ibv_modify_qp(qp.get(), &change, IBV_QP_STATE);
}

int RcQp::to_init() {
  ibv_qp_attr change{.qp_state = IBV_QPS_INIT, .qp_access_flags = kFullAccess, .port_num = 1};
  return ibv_modify_qp(qp.get(), &change,
                       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

int RcQp::to_rtr(const ibv_gid& peer, uint32_t peer_qp, const LinkOptions& options) {
  ibv_qp_attr change{.qp_state = IBV_QPS_RTR,
                     .path_mtu = options.mtu,
                     .rq_psn = options.psn,
                     .dest_qp_num = peer_qp,
                     .ah_attr = {.grh = {.dgid = peer, .traffic_class = options.traffic_class},
                                 .is_global = 1,
                                 .port_num = 1},
                     .max_dest_rd_atomic = options.read_depth,
                     .min_rnr_timer = 12};
  return ibv_modify_qp(qp.get(), &change,
                       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

int RcQp::to_rts(const LinkOptions& options) {
  ibv_qp_attr change{.qp_state = IBV_QPS_RTS,
                     .sq_psn = options.psn,
                     .max_rd_atomic = options.read_depth,
                     .timeout = options.timeout,
                     .retry_cnt = options.retry_count,
                     .rnr_retry = options.rnr_retry};
  return ibv_modify_qp(qp.get(), &change,
                       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

void RcQp::connect(const ibv_gid& peer, uint32_t peer_qp, const LinkOptions& options) {
  if (to_init() != 0 || to_rtr(peer, peer_qp, options) != 0 || to_rts(options) != 0) {
    throw_errno("modify_qp");
  }
}

ibv_qp_state RcQp::state() const {
  ibv_qp_attr current{};
  ibv_qp_init_attr init{};
  if (ibv_query_qp(qp.get(), &current, IBV_QP_STATE, &init) != 0) throw_errno("query_qp");
  return current.qp_state;
}

int RcQp::post(ibv_wr_opcode opcode, ibv_sge local, ibv_sge remote, unsigned flags) {
  ibv_send_wr request{.wr_id = sends_++,
                      .sg_list = &local,
                      .num_sge = local.length > 0 ? 1 : 0,
                      .opcode = opcode,
                      .send_flags = flags | IBV_SEND_SIGNALED,
                      .imm_data = kImmediate};
  if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    request.wr.atomic = {remote.addr, 1, 0, remote.lkey};
  } else {
    request.wr.rdma = {remote.addr, remote.lkey};
  }
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(qp.get(), &request, &bad);
}

int RcQp::receive(ibv_sge into) {
  ibv_recv_wr request{.wr_id = receives_++, .sg_list = &into, .num_sge = into.length > 0 ? 1 : 0};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(qp.get(), &request, &bad);
}

ibv_wc RcQp::next_completion(ibv_cq* cq) {
  ibv_wc completion{};
  for (const Nanos deadline = monotonic_now() + kPatience; ibv_poll_cq(cq, 1, &completion) == 0;) {
    if (monotonic_now() > deadline) throw std::runtime_error("no completion came");
  }
  return completion;
}

void connect(RcQp& a, RcQp& b, const LinkOptions& options) {
  a.connect(b.hca.gid, b.qp->qp_num, options);
  b.connect(a.hca.gid, a.qp->qp_num, options);
}

void post_ahead_of_any_answer(RcQp& from, RcQp& to, ibv_send_wr& list) {
  const auto set_loss = [&](double loss) {
    const braid_qp_faults faults{.loss = loss};
    ASSERT_EQ(braid_set_qp_faults(to.qp.get(), &faults), 0);
  };
  uint32_t packets = 0;
  for (const ibv_send_wr* each = &list; each != nullptr; each = each->next) ++packets;

  set_loss(1);
  ibv_send_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_send(from.qp.get(), &list, &bad), 0);
  braid_qp_info info{};
  ASSERT_TRUE(eventually(
      [&] { return braid_query_qp(from.qp.get(), &info) == 0 && info.in_flight == packets; }));
  set_loss(0);
}

}  // namespace braid::test
