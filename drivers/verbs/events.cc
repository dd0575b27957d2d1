// Asynchronous events.

#include "drivers/verbs/cq.h"
#include "drivers/verbs/qp.h"
#include "drivers/verbs/srq.h"

namespace braid::shim {
namespace {

bool concerns_qp(ibv_event_type type) {
  return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
         type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED;
}

bool concerns_srq(ibv_event_type type) {
  return type == IBV_EVENT_SRQ_ERR || type == IBV_EVENT_SRQ_LIMIT_REACHED;
}

template <class Table>
auto* claim(const Table& table, uint32_t handle) {
  auto* object = table[channel::slot_of(handle)];
  const bool alive = object != nullptr && object->verbs().handle == handle;
  if (alive) ++object->async_events;
  return alive ? &object->verbs() : nullptr;
}

/// False when the object has been destroyed meanwhile.
bool translate(Context& context, const channel::AsyncEvent& raised, ibv_async_event& event) {
  const Lock lock(context.tables);
  event = {.event_type = raised.type};
  if (raised.type == IBV_EVENT_CQ_ERR) {
    event.element.cq = claim(context.cqs, raised.handle);
    return event.element.cq != nullptr;
  }
  if (concerns_qp(raised.type)) {
    event.element.qp = claim(context.qps, raised.handle);
    return event.element.qp != nullptr;
  }
  if (concerns_srq(raised.type)) {
    event.element.srq = claim(context.srqs, raised.handle);
    return event.element.srq != nullptr;
  }
  event.element.port_num = 1;
  return true;
}

int next_event(Context& context, ibv_async_event& event) {
  for (;;) {
    channel::AsyncEvent raised{};
    const ssize_t size = read(context.events.get(), &raised, sizeof raised);
    if (size < 0) return errno;
    if (size == 0) {
      event = {.event_type = IBV_EVENT_DEVICE_FATAL};
      return context.reported_fatal.exchange(true) ? EIO : 0;
    }
    if (translate(context, raised, event)) return 0;
  }
}

}  // namespace
}  // namespace braid::shim

using namespace braid::shim;

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  Context& own = Context::of(context);
  own.retain();
  const int error = next_event(own, *event);
  own.release();
  return error != 0 ? minus_one_with(error) : 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (event->event_type == IBV_EVENT_CQ_ERR) {
    acknowledge(*event->element.cq, event->element.cq->async_events_completed, 1);
  } else if (concerns_qp(event->event_type)) {
    acknowledge(*event->element.qp, event->element.qp->events_completed, 1);
  } else if (concerns_srq(event->event_type)) {
    acknowledge(*event->element.srq, event->element.srq->events_completed, 1);
  }
}
