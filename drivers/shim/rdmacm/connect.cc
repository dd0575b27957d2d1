// Connecting and disconnecting, and the QP states that go with them.

#include "drivers/shim/rdmacm/id.h"

namespace braid::shim::cm {
namespace {

constexpr uint8_t kRetryForever = 7;
constexpr uint8_t kShortRnrTimer = 12;
constexpr uint8_t kLongestRnrTimer = 0;

int attach(CmOffer& offer, const void* data, uint8_t length, uint8_t limit) {
  if (data == nullptr) length = 0;
  if (length > limit) {
    return refuse(EINVAL,
                  "rdma_cm: private_data_len is %d, and this step carries at most %d bytes; send "
                  "the rest over the QP",
                  length, limit);
  }
  offer.private_data = {};
  std::copy_n(static_cast<const uint8_t*>(data), length, offer.private_data.begin());
  return 0;
}

/// Fills in `id.ours` from the id's QP and the program's `param`, which may be null.
int prepare_offer(Id& id, const rdma_conn_param* param, uint8_t data_limit) {
  CmOffer& ours = id.ours;
  if (id.cm.qp != nullptr) {
    ours.qp_number = id.cm.qp->qp_num;
    ours.srq = id.cm.qp->srq != nullptr ? 1 : 0;
  } else if (param != nullptr) {
    ours.qp_number = param->qp_num;
    ours.srq = param->srq;
  } else if (!id.is_datagram()) {
    return refuse(EINVAL,
                  "rdma_cm: the id has no QP; call rdma_create_qp, or give a qp_num in conn_param");
  }
  if (param == nullptr) return 0;

  if (param->responder_resources != RDMA_MAX_RESP_RES)
    ours.responder_resources = param->responder_resources;
  if (param->initiator_depth != RDMA_MAX_INIT_DEPTH) ours.initiator_depth = param->initiator_depth;
  if (!id.is_passive) ours.retry_count = std::min<uint8_t>(param->retry_count, 7);
  ours.rnr_retry_count = std::min(param->rnr_retry_count, kRetryForever);
  ours.flow_control = param->flow_control;
  return attach(ours, param->private_data, param->private_data_len, data_limit);
}

// Linux always sets the longest timer, and programs that allow few retries count on that. A peer
// that retries for ever gets a short one, so that a lost RNR-Cancel delays it little. A server with
// a QP of its own moves that QP to RTR before it says how often the peer should retry.
uint8_t rnr_timer_for(const Id& id) {
  const bool has_made_offer = !id.is_passive || id.cm.qp != nullptr;
  return has_made_offer && id.ours.rnr_retry_count == kRetryForever ? kShortRnrTimer
                                                                    : kLongestRnrTimer;
}

// Each end says how often the other should retry after an RNR.
int describe_state(const Id& id, ibv_qp_attr& qp, int& mask) {
  if (id.is_datagram()) {
    qp.qkey = RDMA_UDP_QKEY;
    if (qp.qp_state == IBV_QPS_INIT) mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    if (qp.qp_state == IBV_QPS_RTS) mask |= IBV_QP_SQ_PSN;
  } else if (qp.qp_state == IBV_QPS_INIT) {
    qp.qp_access_flags =
        IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  } else if (!id.has_peer_offer) {
    return refuse(EINVAL,
                  "rdma_init_qp_attr: RTR and RTS need the peer's QP; wait for its connect request "
                  "or response");
  } else if (qp.qp_state == IBV_QPS_RTR) {
    qp.ah_attr = {.grh = {.dgid = id.path.dgid,
                          .hop_limit = id.path.hop_limit,
                          .traffic_class = id.path.traffic_class},
                  .is_global = 1,
                  .port_num = 1};
    qp.path_mtu = static_cast<ibv_mtu>(std::min(id.ours.mtu, id.theirs.mtu));
    qp.dest_qp_num = id.theirs.qp_number;
    qp.rq_psn = id.theirs.psn;
    qp.max_dest_rd_atomic = id.ours.responder_resources;
    qp.min_rnr_timer = rnr_timer_for(id);
    mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  } else {
    qp.sq_psn = id.ours.psn;
    qp.timeout = id.ours.timeout;
    qp.retry_cnt = id.ours.retry_count;
    qp.rnr_retry = id.theirs.rnr_retry_count;
    qp.max_rd_atomic = std::min(id.ours.initiator_depth, id.theirs.responder_resources);
    mask |= IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
            IBV_QP_MAX_QP_RD_ATOMIC;
  }
  return 0;
}

}  // namespace

int move_qp(Id& id, ibv_qp_state state) {
  if (id.cm.qp == nullptr) return 0;
  ibv_qp_attr change{.qp_state = state};
  int mask = IBV_QP_STATE;
  if (state != IBV_QPS_ERR && rdma_init_qp_attr(&id.cm, &change, &mask) != 0) return errno;
  return ibv_modify_qp(id.cm.qp, &change, mask);
}

int ready_qp(Id& id) {
  const int error = move_qp(id, IBV_QPS_RTR);
  return error != 0 ? error : move_qp(id, IBV_QPS_RTS);
}

int finish_connecting(Id& id) {
  int error = ready_qp(id);
  if (error == 0) error = id.call({Verb::kEstablish});
  if (error == 0) return 0;
  move_qp(id, IBV_QPS_ERR);
  id.process->daemon.call_quietly(CmCall{Verb::kReject, id.handle});
  return error;
}

}  // namespace braid::shim::cm

using namespace braid;
using namespace braid::shim;
using namespace braid::shim::cm;

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  const Id& own = Id::of(id);
  const ibv_qp_state state = qp_attr->qp_state;
  if (own.device == nullptr) return status(refuse_without_device("rdma_init_qp_attr"));
  if (state < IBV_QPS_INIT || state > IBV_QPS_RTS) {
    return status(
        refuse(EINVAL, "rdma_init_qp_attr: qp_state is %d; set it to INIT, RTR or RTS", state));
  }
  ibv_qp_attr described{.qp_state = state, .port_num = 1};
  *qp_attr_mask = IBV_QP_STATE;
  const int error = describe_state(own, described, *qp_attr_mask);
  std::memcpy(qp_attr, &described, offsetof(ibv_qp_attr, rate_limit));
  return status(error);
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  Id& own = Id::of(id);
  const bool datagram = own.is_datagram();
  int error = prepare_offer(
      own, conn_param, datagram ? channel::kDatagramConnectDataBytes : channel::kConnectDataBytes);
  if (error == 0) error = own.call({Verb::kConnect, 0, datagram, {}, own.ours});
  return status(error != 0 ? error : own.complete());
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  Id& own = Id::of(id);
  if (!own.is_passive) {
    return status(refuse(EINVAL,
                         "rdma_accept: the id has no request; use the id that came with "
                         "RDMA_CM_EVENT_CONNECT_REQUEST"));
  }
  const bool datagram = own.is_datagram();
  int error = prepare_offer(
      own, conn_param, datagram ? channel::kDatagramAnswerDataBytes : channel::kAcceptDataBytes);
  if (error == 0 && !datagram) error = ready_qp(own);
  if (error == 0) error = own.call({Verb::kAccept, 0, 0, {}, own.ours});
  return status(error != 0 || datagram ? error : own.complete());
}

int rdma_reject(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  Id& own = Id::of(id);
  CmCall request{Verb::kReject};
  const int error =
      attach(request.offer, private_data, private_data_len,
             own.is_datagram() ? channel::kDatagramAnswerDataBytes : channel::kRejectDataBytes);
  return status(error != 0 ? error : own.call(request));
}

int rdma_reject_ece(rdma_cm_id* id, const void* private_data, uint8_t private_data_len) {
  return rdma_reject(id, private_data, private_data_len);
}

int rdma_establish(rdma_cm_id* id) {
  if (id->qp != nullptr) {
    return status(refuse(
        EINVAL,
        "rdma_establish: the library does this for an id that has a QP; leave the call out"));
  }
  return status(Id::of(id).call({Verb::kEstablish}));
}

// Programs call this when data overtakes a lost Ready. Braid's handshake recovers by itself.
int rdma_notify(rdma_cm_id* /*id*/, ibv_event_type event) {
  if (event == IBV_EVENT_COMM_EST) return 0;
  return status(
      refuse(EINVAL, "rdma_notify: the event is %d, and must be IBV_EVENT_COMM_EST", event));
}

int rdma_disconnect(rdma_cm_id* id) {
  Id& own = Id::of(id);
  if (own.is_datagram() || !own.has_peer_offer) {
    return status(refuse(EINVAL, "rdma_disconnect: the id has no RC connection; just destroy it"));
  }
  move_qp(own, IBV_QPS_ERR);
  // The connection has ended with the daemon, if that has gone.
  if (const int error = own.call({Verb::kDisconnect})) return status(error == ENODEV ? 0 : error);
  const bool has_ended = id->event != nullptr && id->event->event != RDMA_CM_EVENT_ESTABLISHED &&
                         id->event->event != RDMA_CM_EVENT_CONNECT_RESPONSE;
  return status(has_ended ? 0 : own.complete());
}
