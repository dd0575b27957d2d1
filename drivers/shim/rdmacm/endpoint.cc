// The verbs objects that an id makes for its program.

#include <rdma/rdma_verbs.h>

#include "drivers/shim/rdmacm/id.h"

namespace braid::shim::cm {
namespace {

constexpr int kResolveLimitMs = 2000;

/// Unless the id has it already.
bool create_cq(rdma_cm_id& id, uint32_t depth, ibv_comp_channel*& channel, ibv_cq*& cq) {
  if (cq != nullptr) return true;
  if (channel == nullptr) channel = ibv_create_comp_channel(id.verbs);
  if (channel == nullptr) return false;
  cq = ibv_create_cq(id.verbs, std::max(static_cast<int>(depth), 1), &id, channel, 0);
  return cq != nullptr;
}

void destroy_cq(ibv_comp_channel*& channel, ibv_cq*& cq) {
  if (cq != nullptr) ibv_destroy_cq(std::exchange(cq, nullptr));
  if (channel != nullptr) ibv_destroy_comp_channel(std::exchange(channel, nullptr));
}

int create_qp(Id& id, ibv_qp_init_attr_ex& init) {
  rdma_cm_id& cm = id.cm;
  if (init.send_cq == nullptr) {
    if (!create_cq(cm, init.cap.max_send_wr, cm.send_cq_channel, cm.send_cq)) return errno;
    init.send_cq = cm.send_cq;
  }
  if (init.srq == nullptr) init.srq = cm.srq;
  if (init.recv_cq == nullptr) {
    ibv_srq_attr shared{};
    if (init.srq != nullptr) ibv_query_srq(init.srq, &shared);
    const uint32_t depth = std::max(init.cap.max_recv_wr, shared.max_wr);
    if (!create_cq(cm, depth, cm.recv_cq_channel, cm.recv_cq)) return errno;
    init.recv_cq = cm.recv_cq;
  }
  cm.qp = ibv_create_qp_ex(cm.verbs, &init);
  if (cm.qp == nullptr) return errno;
  cm.pd = init.pd;
  const int error = move_qp(id, IBV_QPS_INIT);
  return error == 0 && id.is_datagram() ? ready_qp(id) : error;
}

int set_up_endpoint(rdma_cm_id* id, const rdma_addrinfo& where, ibv_pd* pd,
                    ibv_qp_init_attr* init) {
  if (where.ai_qp_type != 0) id->qp_type = static_cast<ibv_qp_type>(where.ai_qp_type);
  if (init != nullptr) init->qp_type = id->qp_type;
  if ((where.ai_flags & RAI_PASSIVE) == 0) {
    if (rdma_resolve_addr(id, where.ai_src_addr, where.ai_dst_addr, kResolveLimitMs) != 0 ||
        rdma_resolve_route(id, kResolveLimitMs) != 0) {
      return -1;
    }
    return init != nullptr ? rdma_create_qp(id, pd, init) : 0;
  }
  if (rdma_bind_addr(id, where.ai_src_addr) != 0) return -1;
  if (pd != nullptr) id->pd = pd;
  if (init != nullptr) Id::of(id).endpoint_qp = *init;
  return 0;
}

}  // namespace
}  // namespace braid::shim::cm

using namespace braid::shim;
using namespace braid::shim::cm;

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
  if (id->verbs == nullptr) return status(refuse_without_device("rdma_create_qp"));
  if (id->qp != nullptr) {
    return status(refuse(EINVAL, "rdma_create_qp: the id has a QP; call rdma_destroy_qp first"));
  }
  ibv_qp_init_attr_ex& init = *qp_init_attr;
  if ((init.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || init.pd == nullptr) init.pd = id->pd;
  init.comp_mask |= IBV_QP_INIT_ATTR_PD;
  const int error = create_qp(Id::of(id), init);
  if (error != 0) rdma_destroy_qp(id);
  return status(error);
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  constexpr size_t kCommonBytes = offsetof(ibv_qp_init_attr_ex, comp_mask);
  ibv_qp_init_attr_ex init{.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
  std::memcpy(&init, qp_init_attr, kCommonBytes);
  const int outcome = rdma_create_qp_ex(id, &init);
  if (outcome == 0) std::memcpy(qp_init_attr, &init, kCommonBytes);
  return outcome;
}

void rdma_destroy_qp(rdma_cm_id* id) {
  if (id->qp != nullptr) ibv_destroy_qp(std::exchange(id->qp, nullptr));
  destroy_cq(id->send_cq_channel, id->send_cq);
  destroy_cq(id->recv_cq_channel, id->recv_cq);
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
  if (id->verbs == nullptr) return status(refuse_without_device("rdma_create_srq"));
  if (id->srq != nullptr) {
    return status(
        refuse(EINVAL, "rdma_create_srq: the id has an SRQ; call rdma_destroy_srq first"));
  }
  id->srq = ibv_create_srq(pd != nullptr ? pd : id->pd, attr);
  if (id->srq == nullptr) return -1;
  id->pd = id->srq->pd;
  return 0;
}

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
  if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && attr->srq_type != IBV_SRQT_BASIC) {
    return status(refuse(EOPNOTSUPP,
                         "rdma_create_srq_ex: Braid has no srq_type %d; use IBV_SRQT_BASIC",
                         attr->srq_type));
  }
  return rdma_create_srq(id, (attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) != 0 ? attr->pd : nullptr,
                         reinterpret_cast<ibv_srq_init_attr*>(attr));
}

void rdma_destroy_srq(rdma_cm_id* id) {
  if (id->srq != nullptr) ibv_destroy_srq(std::exchange(id->srq, nullptr));
}

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd,
                   ibv_qp_init_attr* qp_init_attr) {
  rdma_cm_id* made = nullptr;
  const auto port_space = static_cast<rdma_port_space>(res->ai_port_space);
  if (rdma_create_id(nullptr, &made, nullptr, port_space) != 0) return -1;
  if (set_up_endpoint(made, *res, pd, qp_init_attr) != 0) {
    const int error = errno;
    rdma_destroy_ep(made);
    return minus_one_with(error);
  }
  *id = made;
  return 0;
}

void rdma_destroy_ep(rdma_cm_id* id) {
  rdma_destroy_qp(id);
  rdma_destroy_srq(id);
  rdma_destroy_id(id);
}
