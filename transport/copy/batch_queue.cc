#include "transport/copy/batch_queue.h"

#include <cassert>
#include <utility>

namespace braid {

BatchQueue::~BatchQueue() { assert(is_idle()); }

Batch& BatchQueue::open() {
  open_ = pool_.spare.empty() ? &pool_.all.emplace_back() : pool_.spare.pop_front();
  open_->direction = pool_.direction;
  open_->plane = pool_.plane;
  pool_.planning.push_back(planning_link);
  return *open_;
}

void BatchQueue::submit() {
  Batch& batch = *std::exchange(open_, nullptr);
  if (batch.datagrams.empty()) {
    assert(batch.copies.empty());
    recycle(batch);
    return;
  }
  ++submitted_;
  batches_.push_back(batch.link);
  pool_.in_flight.enlist(in_flight_link);
  batch.buffers = batch.datagrams.size();
  buffers_ += batch.buffers;
  pool_.buffers += batch.buffers;
  full_ |= buffers_ >= pool_.queue_limit;
  if (!pool_.is_full()) return;
  for (auto* each = pool_.in_flight.front(); each != nullptr; each = each->in_flight_link.next()) {
    each->full_ = true;
  }
}

void BatchQueue::pop() {
  Batch& batch = *batches_.pop_front();
  ++retired_;
  buffers_ -= batch.buffers;
  pool_.buffers -= batch.buffers;
  recycle(batch);
  if (is_idle()) {
    in_flight_link.unlink();
    runner_.forget_failures();
  }
  // An idle queue always has room, so a client whose movers keep up is never held back by others.
  full_ = full_ && !is_idle() && (buffers_ > pool_.queue_limit / 2 || pool_.is_full());
  while (Waiter* waiter = batch_waiters_.pop_front()) waiter->on_batch_retired();
  wake_if_room();
}

void BatchQueue::set_paused(bool paused) {
  paused_ = paused;
  wake_if_room();
}

void BatchQueue::wake_if_room() {
  while (has_room() && !room_waiters_.empty()) room_waiters_.pop_front()->on_batch_retired();
}

// The vectors keep their memory, and the batch is reused first, while it is still in the cache.
void BatchQueue::recycle(Batch& batch) {
  batch.datagrams.clear();
  batch.arrivals.clear();
  batch.ud_arrivals.clear();
  batch.sources.clear();
  batch.copies.clear();
  batch.started = batch.finished = 0;
  batch.has_failures = false;
  pool_.spare.push_front(batch.link);
}

}  // namespace braid
