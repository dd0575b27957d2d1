// Waiting for completion events and asynchronous events.

#include "drivers/shim/verbs/cq.h"
#include "drivers/shim/verbs/orphan.h"
#include "drivers/shim/verbs/qp.h"

namespace braid::shim {
namespace {

bool concerns_qp(ibv_event_type type) {
  return type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
         type == IBV_EVENT_QP_ACCESS_ERR || type == IBV_EVENT_QP_LAST_WQE_REACHED;
}

bool concerns_srq(ibv_event_type type) {
  return type == IBV_EVENT_SRQ_ERR || type == IBV_EVENT_SRQ_LIMIT_REACHED;
}

/// Counts the event in its object, and points `element` to that. False if the object is gone.
template <class Table, class Verbs>
bool claim(const Table& table, uint32_t handle, Verbs*& element) {
  auto* object = table[channel::slot_of(handle)];
  if (object == nullptr || object->verbs().handle != handle) return false;
  ++object->async_events;
  element = &object->verbs();
  return true;
}

/// False when the object has been destroyed meanwhile.
bool translate(Context& context, const channel::AsyncEvent& raised, ibv_async_event& event) {
  const Lock lock(context.tables);
  event = {.event_type = raised.type};
  if (raised.type == IBV_EVENT_CQ_ERR) return claim(context.cqs, raised.handle, event.element.cq);
  if (concerns_qp(raised.type)) return claim(context.qps, raised.handle, event.element.qp);
  if (concerns_srq(raised.type)) return claim(context.srqs, raised.handle, event.element.srq);
  event.element.port_num = 1;
  return true;
}

/// False when the CQ has been destroyed meanwhile.
bool translate(Context& context, uint32_t handle, ibv_cq*& cq) {
  const Lock lock(context.tables);
  Cq* found = context.cqs[channel::slot_of(handle)];
  if (found == nullptr || found->verbs().handle != handle) return false;
  ++found->completion_events;
  found->poll_is_due = true;
  cq = &found->verbs();
  return true;
}

// Called at the end of a pipe. True if the daemon has gone and `source` now has a fallback pipe. A
// pipe also ends when another thread destroys its channel, so `source` is used only if it is still
// listed. A daemon that stops closes its pipes before its socket; the request waits for that.
bool falls_back(Context& context, EventSource* source, int pipe) {
  if (context.closed) return false;
  context.daemon.call(channel::DescribeDevice{context.index});
  if (!finds_daemon_gone(context)) return false;
  const Lock lock(context.tables);
  EventSource* each = context.event_sources.front();
  while (each != nullptr && each != source) each = each->link.next();
  return each != nullptr && each->switch_from(pipe);
}

template <class Raised, class Event>
int next_event(Context& context, EventSource* source, Event& event) {
  for (;;) {
    Raised raised{};
    const int pipe = source->current_pipe();
    const ssize_t size = read(pipe, &raised, sizeof raised);
    if (size < 0) return errno;
    if (size == 0 && !falls_back(context, source, pipe)) return EIO;
    if (size > 0 && translate(context, raised, event)) return 0;
  }
}

/// Keeps the context while it waits, even if the device is closed or the thread is cancelled.
template <class Raised, class Event>
int await_event(Context& context, EventSource& source, Event& event) {
  int error = 0;
  context.retain();
  pthread_cleanup_push([](void* kept) { static_cast<Context*>(kept)->release(); }, &context);
  error = next_event<Raised>(context, &source, event);
  pthread_cleanup_pop(1);
  return status(error);
}

}  // namespace
}  // namespace braid::shim

using namespace braid;
using namespace braid::shim;

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  EventSource& source = CompletionChannel::of(channel).events;
  if (await_event<uint32_t>(Context::of(channel->context), source, *cq) != 0) return -1;
  *cq_context = (*cq)->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  acknowledge(*cq, cq->comp_events_completed, nevents);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  Context& own = Context::of(context);
  return await_event<channel::AsyncEvent>(own, own.events, *event);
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
