// When the daemon has gone, the shim ends its work, as a NIC's driver does after a fatal error. The
// rings still hold every request that has not been retired, and each is flushed as it is polled
// for, so no CQ can overflow. There is no thread: whoever polls or waits first finds out.

#include "drivers/shim/verbs/cq.h"
#include "drivers/shim/verbs/qp.h"

namespace braid::shim {
namespace {

constexpr Nanos kSuspiciousSilence = 300ms;

// A little over the workers' interval, since their timers are never early.
constexpr Nanos kVouchedByHeartbeat = 110ms;

// A daemon that cuts off a client without stopping wipes its rings, and that count is then
// negative.
bool has_unretired(const WorkRing& ring, const std::atomic<uint32_t>& posted) {
  return static_cast<int32_t>(posted - ring.retired) > 0;
}

bool has_sends(const Qp& qp) { return has_unretired(qp.sends, qp.header().sends_posted); }
bool has_receives(const Qp& qp) { return has_unretired(qp.receives, qp.header().receives_posted); }

/// The first QP with work left. Those before it leave the list.
Qp* first_with_work(List<Qp>& list, bool (*has_work)(const Qp&)) {
  while (!list.empty() && !has_work(*list.front())) list.pop_front();
  return list.front();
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
  qp.list_for_flushing();
}

void take_over(Context& context) {
  const Lock lock(context.tables);
  if (context.orphaned) return;
  complain("braidd has stopped, so %s is gone; start braidd, and open the device again",
           context.device().verbs.name);
  List<EventSource>& sources = context.event_sources;
  for (EventSource* each = sources.front(); each != nullptr; each = each->link.next()) {
    each->open_stand_in();
  }
  // A post publishes and then reads this, so either it flushes its request or we do.
  context.orphaned = true;

  raise_on(context, {IBV_EVENT_DEVICE_FATAL});
  for (Qp* qp : context.qps) {
    if (qp != nullptr) fail(*qp);
  }
  context.events.close_stand_in();

  for (Qp* qp : context.qps) {
    if (qp != nullptr && qp->verbs().srq != nullptr) Cq::of(qp->verbs().recv_cq).lost_srq = true;
  }
  // Armed or not: the daemon may have died between disarming a CQ and raising its event.
  for (Cq* cq : context.cqs) {
    if (cq == nullptr) continue;
    const Lock arming(cq->arming);
    if (cq->has_news()) cq->raise_event();
  }
}

}  // namespace

// Beats are counted, so that a program that polls seldom does not take old ones for new.
bool Context::has_lost_daemon() {
  if (orphaned) return true;
  const Nanos now = read_clock(CLOCK_MONOTONIC_COARSE);
  if (const uint32_t beat = header().heartbeat; beat != heartbeat) {
    const uint32_t beats = beat - heartbeat.exchange(beat);
    alive_at = std::min(now, alive_at.load() + kVouchedByHeartbeat / workers * beats);
  }
  if (now - alive_at.load() < kSuspiciousSilence) return false;
  alive_at = now;
  return finds_daemon_gone();
}

// The socket closes only when no worker can touch the rings again.
bool Context::finds_daemon_gone() {
  const NoCancellation uninterrupted;
  if (daemon.is_inherited() || !daemon.has_hung_up()) return false;
  take_over(*this);
  return true;
}

void Qp::list_for_flushing() {
  const auto enlist = [](ibv_cq* verbs, List<Qp> Cq::* list, WorkRing& ring) {
    const Lock lock(Cq::of(verbs).arming);
    (Cq::of(verbs).*list).enlist(ring.flush_link);
  };
  enlist(verbs().send_cq, &Cq::unflushed_sends, sends);
  enlist(verbs().recv_cq, &Cq::unflushed_receives, receives);
}

void Qp::flush_posted() {
  list_for_flushing();
  for (ibv_cq* each : {verbs().send_cq, verbs().recv_cq}) {
    Cq& cq = Cq::of(each);
    const Lock lock(cq.arming);
    if (cq.header().armed != 0 && cq.has_news()) cq.raise_event();
  }
}

bool Cq::flush_next(ibv_wc& completion) {
  const Lock lock(arming);
  completion = {.status = IBV_WC_WR_FLUSH_ERR};
  Qp* qp = first_with_work(unflushed_sends, has_sends);
  if (qp != nullptr) {
    completion.wr_id = qp->send_entry(qp->sends.retired).id;
    qp->sends.retire(1);
  } else if (qp = first_with_work(unflushed_receives, has_receives); qp != nullptr) {
    const uint8_t* entry = qp->memory + qp->layout.receive_offset(qp->receives.retired);
    completion.wr_id = load<channel::ReceiveWqe>(entry).id;
    completion.opcode = IBV_WC_RECV;
    qp->receives.retire(1);
  } else {
    return false;
  }
  completion.qp_num = qp->verbs().qp_num;
  return true;
}

bool Cq::has_news() {
  for (uint32_t left = workers; left != 0; left &= left - 1) {
    const uint32_t worker = std::countr_zero(left);
    if (has_entry(worker, ring(worker).consumed)) return true;
  }
  return lost_srq || first_with_work(unflushed_sends, has_sends) != nullptr ||
         first_with_work(unflushed_receives, has_receives) != nullptr;
}

void Cq::raise_event() {
  header().armed = 0;
  if (verbs().channel == nullptr) return;
  CompletionChannel::of(verbs().channel).events.raise(bytes_of(verbs().handle));
}

}  // namespace braid::shim
