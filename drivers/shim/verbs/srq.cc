// Creating, changing and destroying shared receive queues.

#include "drivers/shim/verbs/qp.h"

using namespace braid;
using namespace braid::shim;

ibv_srq* shim::create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* init) {
  if ((init->comp_mask & ~(IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD)) != 0 ||
      ((init->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 && init->srq_type != IBV_SRQT_BASIC)) {
    return null_with(
        refuse(EOPNOTSUPP, "the device has no XRC or tag matching; ask for IBV_SRQT_BASIC"));
  }
  if ((init->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || init->pd == nullptr ||
      init->pd->context != context) {
    return null_with(refuse(EINVAL, "an SRQ needs a pd; make that on the SRQ's own context"));
  }
  ibv_srq_init_attr basic{init->srq_context, init->attr};
  return ibv_create_srq(init->pd, &basic);
}

ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* srq_init_attr) {
  Context& context = Context::of(pd->context);
  Owned<Srq> srq = make<Srq>();
  if (srq == nullptr) return null_with(ENOMEM);
  const channel::CreateSrq request{pd->handle, srq_init_attr->attr.max_wr,
                                   srq_init_attr->attr.max_sge};
  auto created = context.daemon.call(request);
  if (created.error != 0) return null_with(created.error);

  const uint32_t handle = created.reply.handle;
  srq->capacity = request.capacity();
  srq->layout = channel::QueueLayout(srq->capacity);
  srq->memory = context.find_rings(created.reply.place, created.fds[0]);
  if (srq->memory == nullptr) {
    context.daemon.destroy<channel::DestroySrq>(handle);
    return null_with(ENOMEM);
  }
  srq->doorbell_bit = context.doorbell_bit_for(
      created.reply.worker, channel::Doorbell::kFirstSrq + channel::slot_of(handle),
      std::move(created.fds[1]));
  srq->verbs() = {pd->context, srq_init_attr->srq_context, pd,
                  handle,      PTHREAD_MUTEX_INITIALIZER,  PTHREAD_COND_INITIALIZER};

  const Lock lock(context.tables);
  context.srqs[channel::slot_of(handle)] = srq.get();
  return &srq.release()->verbs();
}

int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* srq_attr, int srq_attr_mask) {
  if ((srq_attr_mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) != 0) {
    return refuse(EINVAL, "srq_attr_mask has unknown bits; give IBV_SRQ_LIMIT");
  }
  if ((srq_attr_mask & IBV_SRQ_MAX_WR) != 0) {
    return refuse(EOPNOTSUPP,
                  "the device cannot resize an SRQ; create it with the max_wr it needs");
  }
  if (srq_attr_mask == 0) return 0;
  const channel::ArmSrq request{srq->handle, srq_attr->srq_limit};
  return result(Context::of(srq->context).daemon.call(request).error);
}

int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* srq_attr) {
  const auto queried = Context::of(srq->context).daemon.call(channel::QuerySrq{srq->handle});
  if (queried.error == 0) *srq_attr = queried.reply;
  return result(queried.error);
}

int ibv_destroy_srq(ibv_srq* srq) {
  Srq& own = Srq::of(srq);
  Context& context = Context::of(srq->context);
  if (context.daemon.is_inherited()) return 0;
  {
    // Held across the call, since another thread may be given the slot as soon as it is free.
    const Lock lock(context.tables);
    if (const int error = context.daemon.destroy<channel::DestroySrq>(srq->handle)) return error;
    context.srqs[channel::slot_of(srq->handle)] = nullptr;
  }
  await_acknowledgments(*srq, srq->events_completed, own.async_events);
  Dispose()(&own);
  return 0;
}
