// Completion queues and their channels.

#include "drivers/shim/verbs/cq.h"

#include <sched.h>

#include "drivers/os/bare/futex.h"
#include "drivers/shim/verbs/qp.h"

namespace braid::shim {
namespace {

constexpr Nanos kLongestGapInPolling = 5us;   // A thread that takes longer is doing other work.
constexpr Nanos kPollingBeforeSleep = 200us;  // Outlasts a round trip to a peer that must wake.
constexpr Nanos kLongestSleep = 200us;
constexpr Nanos kSleepInBulk = 500us;

// The difference is negative if the daemon has cut the client off, which wipes its rings.
bool has_unretired(const WorkRing& ring, const std::atomic<uint32_t>& posted) {
  return static_cast<int32_t>(posted - ring.retired) > 0;
}

bool has_sends(const Qp& qp) { return has_unretired(qp.sends, qp.header().sends_posted); }
bool has_receives(const Qp& qp) { return has_unretired(qp.receives, qp.header().receives_posted); }

/// The first QP that has WQEs to flush. The QPs before it leave the list.
Qp* first_with_work(List<Qp>& list, bool (*has_work)(const Qp&)) {
  while (!list.empty() && !has_work(*list.front())) list.pop_front();
  return list.front();
}

uint32_t unpolled_signaled_sends(const Qp& qp) {
  const uint32_t posted = qp.header().sends_posted;
  uint32_t count = 0;
  for (uint32_t at = qp.sends.retired; static_cast<int32_t>(posted - at) > 0; ++at) {
    if ((qp.send_wqe(at).flags & channel::SendWqe::kSignaled) != 0) ++count;
  }
  return count;
}

}  // namespace

bool Cq::find_cqe() {
  static_assert(channel::kMaxWorkers == 32, "`workers` is rotated as one word");
  const uint32_t first = turn + 1;
  uint32_t left = std::rotr(workers.load(), static_cast<int>(first));
  for (; left != 0; left &= left - 1) {
    const uint32_t worker = (first + std::countr_zero(left)) % channel::kMaxWorkers;
    if (!has_cqe_at(worker, consumed[worker])) continue;
    turn = worker;
    return true;
  }
  return false;
}

bool Cq::has_cqe(bool solicited_only) const {
  for (uint32_t left = workers; left != 0; left &= left - 1) {
    const uint32_t worker = std::countr_zero(left);
    channel::CqRing& own = ring(worker);
    for (uint32_t position = own.consumed; has_cqe_at(worker, position); ++position) {
      if (!solicited_only || own.entry(position, depth).solicited != 0) return true;
    }
  }
  return false;
}

int64_t Cq::entries_needed() const {
  int64_t count = 0;
  for (const Qp* qp = senders.front(); qp != nullptr; qp = qp->sender_link.next()) {
    count += unpolled_signaled_sends(*qp);
  }
  for (uint32_t left = workers; left != 0; left &= left - 1) {
    const uint32_t worker = std::countr_zero(left);
    for (uint32_t position = consumed[worker]; has_cqe_at(worker, position); ++position) {
      if (ring(worker).entry(position, depth).sends_retired == 0) ++count;
    }
  }
  return count;
}

bool Cq::pop(ibv_wc& completion) {
  if (poll_is_due.load(std::memory_order_relaxed)) poll_is_due = false;
  const bool orphaned = context->orphaned;  // Read first, so as not to miss the daemon's last CQE.
  if (!find_cqe()) return orphaned && flush_next(completion);
  channel::CqRing& from = ring(turn);
  const channel::Cqe& cqe = from.entry(consumed[turn], depth);
  completion = cqe.completion;
  Qp& qp = *context->qps[channel::slot_of(cqe.queue)];
  const uint32_t sends = cqe.sends_retired;
  const bool in_stream = cqe.in_stream != 0;
  // The CQE is freed before its WQEs, or a request posted in their place could overflow the CQ.
  from.consumed.store(++consumed[turn], std::memory_order_release);
  sends > 0 ? qp.sends.retire(sends) : qp.receives.retire(1);
  if (context->shares_cores) {
    context->polled_at.store(0ns, std::memory_order_relaxed);
    // Only a change in the count matters, so one that is lost between two threads does no harm.
    context->completions.store(context->completions.load(std::memory_order_relaxed) + 1,
                               std::memory_order_relaxed);
    const uint32_t backlog =
        qp.header().sends_posted.load(std::memory_order_relaxed) - qp.sends.retired;
    context->in_bulk.store(in_stream || (sends > 0 && backlog >= Context::kBulkRequests),
                           std::memory_order_relaxed);
  }
  return true;
}

// Returns whether the copier of any of the CQ's workers had work.
bool Cq::help_copiers() const {
  bool helped = false;
  for (uint32_t left = workers; left != 0; left &= left - 1) {
    helped |= context->copiers[std::countr_zero(left)]->help();
  }
  return helped;
}

// Yields or sleeps, where cores are shared. Yielding alone is not enough: the scheduler still
// counts the thread as load, and leaves both workers on the other core. So a thread that does
// nothing but poll sleeps until its next completion. The thread may be waiting for something else
// too, so it sleeps for only half the time that it has already waited.
void Cq::yield_core() {
  // In bulk this thread is about to sleep, and the copier has the ring in its cache.
  if (!context->in_bulk.load(std::memory_order_relaxed) && help_copiers()) return;
  if (!context->shares_cores) return;
  const Nanos now = read_clock(CLOCK_MONOTONIC);
  if (now - context->polled_at.load(std::memory_order_relaxed) > kLongestGapInPolling) {
    context->waiting_since.store(now, std::memory_order_relaxed);
  }
  const Nanos waited = now - context->waiting_since.load(std::memory_order_relaxed);
  const bool in_bulk = context->in_bulk.load(std::memory_order_relaxed);

  // The program may have other CQs to poll, and requests to post. It has nothing else to do only
  // if it finds this CQ empty twice, with no completion on this device in between.
  const uint32_t seen = context->completion_stamp();
  const bool is_idle = found_empty_at.exchange(seen, std::memory_order_relaxed) == seen;
  if (in_bulk && !is_idle) return;
  if (in_bulk) {
    context->in_bulk.store(false, std::memory_order_relaxed);
    sleep_until_completion(seen, kSleepInBulk);
  } else if (is_idle && waited >= kPollingBeforeSleep) {
    sleep_until_completion(seen, std::min(waited / 2, kLongestSleep));
  } else {
    sched_yield();
  }
  context->polled_at.store(read_clock(CLOCK_MONOTONIC), std::memory_order_relaxed);
}

void Cq::sleep_until_completion(uint32_t seen, Nanos limit) {
  std::atomic<uint32_t>& asleep = context->header().pollers.asleep;
  asleep.store(1);
  if (context->completion_stamp() == seen) futex_wait(asleep, 1, limit);
}

// The other QPs' CQEs move up towards the newest, so that the ring has room again without a poll.
void Cq::discard(Qp& qp) {
  const Lock lock(polling);
  const Lock no_arming(arming);
  if (qp.verbs().send_cq == &verbs()) qp.sends.flush_link.unlink();
  if (qp.verbs().recv_cq == &verbs()) qp.receives.flush_link.unlink();
  const uint32_t worker = qp.worker;
  channel::CqRing& own = ring(worker);
  uint32_t oldest_kept = consumed[worker];
  while (has_cqe_at(worker, oldest_kept)) ++oldest_kept;
  for (uint32_t position = oldest_kept; position-- != consumed[worker];) {
    const channel::Cqe& cqe = own.entry(position, depth);
    if (cqe.queue != qp.verbs().handle) own.entry(--oldest_kept, depth).copy_from(cqe);
  }
  consumed[worker] = oldest_kept;
  own.consumed.store(oldest_kept, std::memory_order_release);
}

// A NIC completes a short send before its CQ can be resized, and so refuses to shrink the CQ too
// far. Here the send may still wait for a copier, so it is counted before it has completed.
int Cq::swap_rings(Cq& spare, int cqe) {
  const Lock lock(polling);
  const Lock no_arming(arming);
  if (cqe < verbs().cqe && entries_needed() > cqe) {
    return refuse(EINVAL,
                  "the CQ's completions and its signaled sends that are under way need more than "
                  "its new size; first wait for some, and poll them");
  }
  const channel::SwapCqRings request{verbs().handle, spare.verbs().handle,
                                     static_cast<uint32_t>(cqe)};
  if (const int error = context->daemon.call(request).error) return error;
  std::swap(memory, spare.memory);
  depth = spare.depth;
  verbs().cqe = spare.verbs().cqe;
  return 0;
}

bool Cq::flush_next(ibv_wc& completion) {
  const Lock lock(arming);
  completion = {.status = IBV_WC_WR_FLUSH_ERR};
  Qp* qp = first_with_work(unflushed_sends, has_sends);
  if (qp != nullptr) {
    completion.wr_id = qp->send_wqe(qp->sends.retired).id;
    qp->sends.retire(1);
  } else if (qp = first_with_work(unflushed_receives, has_receives); qp != nullptr) {
    const uint8_t* wqe = qp->memory + qp->layout.receive_offset(qp->receives.retired);
    completion.wr_id = load<channel::ReceiveWqe>(wqe).id;
    completion.opcode = IBV_WC_RECV;
    qp->receives.retire(1);
  } else {
    return false;
  }
  completion.qp_num = qp->verbs().qp_num;
  return true;
}

bool Cq::has_completion() {
  return has_cqe(false) || lost_srq || first_with_work(unflushed_sends, has_sends) != nullptr ||
         first_with_work(unflushed_receives, has_receives) != nullptr;
}

void Cq::raise_event() {
  header().armed = 0;
  if (verbs().channel == nullptr) return;
  CompletionChannel::of(verbs().channel).events.raise(bytes_of(verbs().handle));
}

}  // namespace braid::shim

using namespace braid;
using namespace braid::shim;

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  Owned<CompletionChannel> made = make<CompletionChannel>();
  if (made == nullptr) return null_with(ENOMEM);
  Context& owner = Context::of(context);
  auto created = owner.daemon.call(channel::CreateChannel{});
  if (created.error != 0) return null_with(created.error);
  made->handle = created.reply.handle;
  if (const int error = made->events.open(std::move(created.fds[0]))) {
    owner.daemon.destroy<channel::DestroyChannel>(made->handle);
    return null_with(refuse_for_descriptors(error));
  }
  made->verbs = {context, made->events.fd(), 0};
  const Lock lock(owner.tables);
  owner.event_sources.push_back(made->events.link);
  return &made.release()->verbs;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  CompletionChannel& own = CompletionChannel::of(channel);
  Context& context = Context::of(channel->context);
  if (context.daemon.is_inherited()) return 0;
  const NoCancellation uninterrupted;
  const Lock lock(context.tables);
  if (channel->refcnt > 0) {  // Checked here, since the daemon may have gone.
    return refuse(EBUSY, "the completion channel is still in use; first destroy its CQs");
  }
  const int error = context.daemon.destroy<channel::DestroyChannel>(own.handle);
  if (error == 0) Dispose()(&own);
  return error;
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  if (comp_vector != 0) {
    return null_with(refuse(EINVAL, "the device has one completion vector; set comp_vector to 0"));
  }
  if (channel != nullptr && channel->context != context) {
    return null_with(refuse(EINVAL, "the CQ's channel is another context's; make both on one"));
  }
  Context& owner = Context::of(context);
  Owned<Cq> cq = make<Cq>();
  if (cq == nullptr) return null_with(ENOMEM);
  const auto created = owner.daemon.call(channel::CreateCq{
      static_cast<uint32_t>(cqe), channel != nullptr ? CompletionChannel::of(channel).handle : 0});
  if (created.error != 0) return null_with(created.error);

  const auto [handle, depth, place] = created.reply;
  cq->memory = owner.find_rings(place, created.fds[0]);
  if (cq->memory == nullptr) {
    owner.daemon.destroy<channel::DestroyCq>(handle);
    return null_with(ENOMEM);
  }
  cq->context = &owner;
  cq->depth = depth;
  cq->verbs() = {context,
                 channel,
                 cq_context,
                 handle,
                 static_cast<int>(depth),
                 PTHREAD_MUTEX_INITIALIZER,
                 PTHREAD_COND_INITIALIZER};

  const Lock lock(owner.tables);
  if (channel != nullptr) ++channel->refcnt;
  owner.cqs[channel::slot_of(handle)] = cq.get();
  return &cq.release()->verbs();
}

// The new rings are those of a spare CQ, so all that can fail is done before any CQE moves.
int ibv_resize_cq(ibv_cq* cq, int cqe) {
  ibv_cq* made = ibv_create_cq(cq->context, cqe, nullptr, nullptr, 0);
  if (made == nullptr) return errno;
  const int error = Cq::of(cq).swap_rings(Cq::of(made), cqe);
  ibv_destroy_cq(made);
  return result(error);
}

int ibv_destroy_cq(ibv_cq* cq) {
  Cq& own = Cq::of(cq);
  Context& context = *own.context;
  if (context.daemon.is_inherited()) return 0;
  {
    // Held across the call, since another thread may be given the slot as soon as it is free.
    const Lock lock(context.tables);
    if (own.qps > 0) return refuse(EBUSY, "the CQ is still in use; first destroy its QPs");
    if (const int error = context.daemon.destroy<channel::DestroyCq>(cq->handle)) return error;
    context.cqs[channel::slot_of(cq->handle)] = nullptr;
    if (cq->channel != nullptr) --cq->channel->refcnt;
  }
  await_acknowledgments(*cq, cq->comp_events_completed, own.completion_events);
  await_acknowledgments(*cq, cq->async_events_completed, own.async_events);
  Dispose()(&own);
  return 0;
}
