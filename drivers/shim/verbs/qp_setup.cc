// Creating, changing and destroying QPs.

#include "drivers/shim/verbs/cq.h"
#include "drivers/shim/verbs/job_variables.h"
#include "drivers/shim/verbs/orphan.h"
#include "drivers/shim/verbs/qp.h"

namespace braid::shim {
namespace {

constexpr uint32_t kKnownAttributes =
    IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

int describe(ibv_context* context, const ibv_qp_init_attr_ex& init, channel::CreateQp& request) {
  const uint32_t flags =
      (init.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0 ? init.create_flags : 0;
  if (init.qp_type != IBV_QPT_RC && init.qp_type != IBV_QPT_DRIVER && init.qp_type != IBV_QPT_UD) {
    return refuse(EOPNOTSUPP, "the device does not offer qp_type %d; use IBV_QPT_RC or IBV_QPT_UD",
                  init.qp_type);
  }
  if (const uint32_t unknown = init.comp_mask & ~kKnownAttributes) {
    return refuse(EOPNOTSUPP, "the device has no XRC, TSO or RSS; clear %#x in the QP's comp_mask",
                  unknown);
  }
  if (const uint32_t unknown = flags & ~IBV_QP_CREATE_SOURCE_QPN) {
    return refuse(EOPNOTSUPP, "the device does not offer the QP's create_flags %#x; clear them",
                  unknown);
  }
  const auto belongs = [context](const auto* object) {
    return object != nullptr && object->context == context;
  };
  if ((init.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || !belongs(init.pd) || !belongs(init.send_cq) ||
      !belongs(init.recv_cq) || (init.srq != nullptr && !belongs(init.srq))) {
    return refuse(
        EINVAL,
        "a QP needs a pd, a send_cq and a recv_cq; make those and any srq on the QP's own context");
  }
  request = {.pd = init.pd->handle,
             .send_cq = init.send_cq->handle,
             .receive_cq = init.recv_cq->handle,
             .capacity = init.cap,
             .adds_tag = flags != 0,
             .tagged_number = flags != 0 ? init.source_qpn : 0,
             .is_ud = init.qp_type == IBV_QPT_UD,
             .srq = init.srq != nullptr ? init.srq->handle : 0};
  return 0;
}

void discard_completions(Qp& qp) {
  for (ibv_cq* cq : {qp.verbs().send_cq, qp.verbs().recv_cq}) Cq::of(cq).discard(qp);
}

void forget_work(Qp& qp) {
  discard_completions(qp);
  qp.sends.retired = qp.sends.written;
  qp.receives.retired = qp.receives.written;
}

// Resetting tag 0 resets the others too.
void on_reset(Qp& qp) {
  const uint32_t number = qp.verbs().qp_num;
  if (number > channel::kQpNumberMask || !qp.context->has_tags) {
    forget_work(qp);
    return;
  }
  const Lock lock(qp.context->tables);
  for (Qp* other : qp.context->qps) {
    if (other != nullptr && (other->verbs().qp_num & channel::kQpNumberMask) == number) {
      forget_work(*other);
    }
  }
}

// A move to ERR or RESET succeeds even without the daemon, because programs make it to clean up.
int modify(Qp& qp, const channel::ModifyQp& request) {
  const int error = qp.context->daemon.call(request).error;
  const ibv_qp_state to = request.attributes.qp_state;
  const bool ends = request.mask == IBV_QP_STATE && (to == IBV_QPS_ERR || to == IBV_QPS_RESET);
  if (error != EIO || !ends || !finds_daemon_gone(*qp.context)) return error;
  qp.header().state = to;
  return 0;
}

}  // namespace

ibv_qp* create_qp_ex(ibv_context* verbs, ibv_qp_init_attr_ex* init) {
  channel::CreateQp request{};
  if (const int error = describe(verbs, *init, request)) return null_with(error);
  Owned<Qp> qp = make<Qp>();
  if (qp == nullptr) return null_with(ENOMEM);
  if ((init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 &&
      !install_builders(qp->extended, init->qp_type, init->send_ops_flags)) {
    return null_with(refuse(EOPNOTSUPP,
                            "send_ops_flags names an operation that the QP cannot have; ask only "
                            "for sends, and on RC for writes, reads and atomics"));
  }

  Context& context = Context::of(verbs);
  auto created = context.daemon.call(request);
  if (created.error != 0) return null_with(created.error);
  qp->context = &context;
  qp->capacity = init->cap = created.reply.capacity;
  qp->layout = channel::QueueLayout(qp->capacity);
  qp->signals_all = init->sq_sig_all != 0;
  qp->memory = context.find_rings(created.reply.place, created.fds[0]);
  qp->worker = created.reply.worker;
  qp->doorbell_bit = context.doorbell_bit_for(qp->worker, channel::slot_of(created.reply.handle),
                                              std::move(created.fds[1]));
  const int error =
      qp->memory == nullptr
          ? ENOMEM
          : context.start_copier(qp->worker, std::move(created.fds[2]), qp->doorbell_bit.worker);
  if (error != 0) {
    context.daemon.destroy<channel::DestroyQp>(created.reply.handle);
    return null_with(error);
  }
  for (ibv_cq* cq : {init->send_cq, init->recv_cq}) Cq::of(cq).workers |= 1U << qp->worker;
  qp->verbs() = {.context = verbs,
                 .qp_context = init->qp_context,
                 .pd = init->pd,
                 .send_cq = init->send_cq,
                 .recv_cq = init->recv_cq,
                 .srq = init->srq,
                 .handle = created.reply.handle,
                 .qp_num = created.reply.qp_number,
                 .state = IBV_QPS_RESET,
                 .qp_type = init->qp_type,
                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                 .cond = PTHREAD_COND_INITIALIZER};

  const Lock lock(context.tables);
  context.qps[channel::slot_of(created.reply.handle)] = qp.get();
  for (ibv_cq* cq : {init->send_cq, init->recv_cq}) ++Cq::of(cq).qps;
  if (request.adds_tag != 0) context.has_tags = true;
  const Lock arming(Cq::of(init->send_cq).arming);
  Cq::of(init->send_cq).senders.push_back(qp->sender_link);
  return &qp.release()->verbs();
}

}  // namespace braid::shim

using namespace braid;
using namespace braid::shim;

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  ibv_qp_init_attr_ex init{.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd};
  std::memcpy(&init, qp_init_attr, offsetof(ibv_qp_init_attr_ex, comp_mask));
  ibv_qp* qp = create_qp_ex(pd->context, &init);
  qp_init_attr->cap = init.cap;
  return qp;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  ibv_qp_ex& extended = Qp::of(qp).extended;
  if (extended.wr_start != nullptr) return &extended;
  return null_with(refuse(EOPNOTSUPP,
                          "the QP has no ibv_qp_ex; make it with ibv_create_qp_ex and "
                          "IBV_QP_INIT_ATTR_SEND_OPS_FLAGS"));
}

// Programs built before `rate_limit` was added have a shorter structure.
int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  Qp& own = Qp::of(qp);
  channel::ModifyQp request{qp->handle, static_cast<uint32_t>(attr_mask)};
  std::memcpy(&request.attributes, attr, offsetof(ibv_qp_attr, rate_limit));
  if (explain_missing_peer_qp(*attr, attr_mask)) return result(EINVAL);
  if (const int error = modify(own, request)) return result(error);
  if ((attr_mask & IBV_QP_AV) != 0) own.context->explain_refused_class(attr->ah_attr);
  qp->state = own.header().state.load();
  if ((attr_mask & IBV_QP_STATE) != 0 && attr->qp_state == IBV_QPS_RESET) on_reset(own);
  return 0;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
  const Qp& own = Qp::of(qp);
  auto queried = own.context->daemon.call(channel::QueryQp{qp->handle});
  const bool known_here = (attr_mask & ~(IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_CAP)) == 0;
  if (queried.error == EIO && known_here && finds_daemon_gone(*own.context)) {
    const ibv_qp_state state = own.header().state;
    queried = {0, {.qp_state = state, .cur_qp_state = state, .cap = own.capacity}};
  }
  if (queried.error != 0) return result(queried.error);
  std::memcpy(attr, &queried.reply, offsetof(ibv_qp_attr, rate_limit));
  qp->state = attr->qp_state;
  if (init_attr != nullptr) {
    *init_attr = {qp->qp_context, qp->send_cq, qp->recv_cq,    qp->srq,
                  own.capacity,   qp->qp_type, own.signals_all};
  }
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  Qp& own = Qp::of(qp);
  Context& context = *own.context;
  if (context.daemon.is_inherited()) return 0;
  {
    // Held across the call, since another thread may be given the slot as soon as it is free.
    const Lock lock(context.tables);
    if (const int error = context.daemon.destroy<channel::DestroyQp>(qp->handle)) return error;
    discard_completions(own);
    for (ibv_cq* cq : {qp->send_cq, qp->recv_cq}) --Cq::of(cq).qps;
    context.qps[channel::slot_of(qp->handle)] = nullptr;
    const Lock arming(Cq::of(qp->send_cq).arming);
    own.sender_link.unlink();
  }
  finds_daemon_gone(context);  // The copiers must then halt, since the daemon could not drain them.
  await_acknowledgments(*qp, qp->events_completed, own.async_events);
  Dispose()(&own);
  return 0;
}

// Only the tail of a write is ordered, which is less than this call would promise.
int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, uint32_t /*flags*/) {
  return 0;
}
