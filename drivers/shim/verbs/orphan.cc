#include "drivers/shim/verbs/orphan.h"

#include "drivers/shim/verbs/cq.h"

namespace braid::shim {
namespace {

constexpr Nanos kSuspiciousSilence = 300ms;

// A little over the workers' interval, since their timers are never early.
constexpr Nanos kBeatInterval = 110ms;

void list_for_flushing(Qp& qp) {
  const auto enlist = [](ibv_cq* verbs, List<Qp> Cq::* list, WorkRing& ring) {
    const Lock lock(Cq::of(verbs).arming);
    (Cq::of(verbs).*list).enlist(ring.flush_link);
  };
  enlist(qp.verbs().send_cq, &Cq::unflushed_sends, qp.sends);
  enlist(qp.verbs().recv_cq, &Cq::unflushed_receives, qp.receives);
}

void raise_on(Context& context, channel::AsyncEvent event) {
  context.events.raise(bytes_of(event));
}

void fail(Qp& qp) {
  std::atomic<ibv_qp_state>& state = qp.header().state;
  if (state == IBV_QPS_RESET) return;
  if (state.exchange(IBV_QPS_ERR) != IBV_QPS_ERR && qp.verbs().srq != nullptr) {
    raise_on(*qp.context, {IBV_EVENT_QP_LAST_WQE_REACHED, qp.verbs().handle});
  }
  list_for_flushing(qp);
}

void take_over(Context& context) {
  const Lock lock(context.tables);
  if (context.orphaned) return;
  complain("braidd has stopped, so %s is gone; start braidd, and open the device again",
           context.device().verbs.name);
  // The program may reuse a buffer as soon as its request is flushed.
  for (const Owned<Copier>& copier : context.copiers) {
    if (copier != nullptr) copier->halt();
  }
  List<EventSource>& sources = context.event_sources;
  for (EventSource* each = sources.front(); each != nullptr; each = each->link.next()) {
    each->open_fallback();
  }
  // A post publishes its WQE and then reads `orphaned`, so either the post or this function flushes
  // the WQE.
  context.orphaned = true;

  raise_on(context, {IBV_EVENT_DEVICE_FATAL});
  for (Qp* qp : context.qps) {
    if (qp != nullptr) fail(*qp);
  }
  context.events.close_fallback();

  for (Qp* qp : context.qps) {
    if (qp != nullptr && qp->verbs().srq != nullptr) Cq::of(qp->verbs().recv_cq).lost_srq = true;
  }
  // Even a CQ that is not armed gets an event: the daemon may have died between disarming it and
  // raising the event.
  for (Cq* cq : context.cqs) {
    if (cq == nullptr) continue;
    const Lock arming(cq->arming);
    if (cq->has_completion()) cq->raise_event();
  }
}

}  // namespace

// Each beat proves only kBeatInterval of life, so that a program that polls seldom does not take
// old beats for new ones.
bool has_lost_daemon(Context& context) {
  if (context.orphaned) return true;
  const Nanos now = read_clock(CLOCK_MONOTONIC_COARSE);
  std::atomic<Nanos>& alive_at = context.alive_at;
  if (const uint32_t beat = context.header().heartbeat; beat != context.heartbeat) {
    const uint32_t beats = beat - context.heartbeat.exchange(beat);
    alive_at = std::min(now, alive_at.load() + kBeatInterval / context.workers * beats);
  }
  if (now - alive_at.load() < kSuspiciousSilence) return false;
  alive_at = now;
  return finds_daemon_gone(context);
}

// The socket closes only when no worker can touch the rings again.
bool finds_daemon_gone(Context& context) {
  const NoCancellation uninterrupted;
  if (context.daemon.is_inherited() || !context.daemon.has_hung_up()) return false;
  take_over(context);
  return true;
}

void flush_posted(Qp& qp) {
  list_for_flushing(qp);
  for (ibv_cq* each : {qp.verbs().send_cq, qp.verbs().recv_cq}) {
    Cq& cq = Cq::of(each);
    const Lock lock(cq.arming);
    if (cq.header().armed != 0 && cq.has_completion()) cq.raise_event();
  }
}

}  // namespace braid::shim
