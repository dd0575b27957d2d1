#include "transport/copy/batch_queue.h"

#include <cassert>
#include <utility>

namespace braid {

BatchQueue::~BatchQueue() { assert(is_idle()); }

Batch& BatchQueue::open() {
  if (pool_.spare.empty()) pool_.spare.push_back(pool_.all.emplace_back().link);
  open_ = pool_.spare.front();
  open_->direction = pool_.direction;
  open_->plane = pool_.plane;
  batches_.push_back(open_->link);
  pool_.busy.enlist(busy_link);
  return *open_;
}

void BatchQueue::submit() {
  if (open_ == nullptr) return;
  Batch& batch = *std::exchange(open_, nullptr);
  if (batch.datagrams.empty()) {
    assert(batch.copies.empty());
    recycle(batch);
    return;
  }
  ++submitted_;
  batch.buffers = batch.datagrams.size();
  buffers_ += batch.buffers;
  pool_.buffers += batch.buffers;
  full_ |= buffers_ >= pool_.queue_limit;
  if (!pool_.is_full()) return;
  // Marking the queues now keeps the pool out of `has_room`, which runs for every packet.
  for (auto* each = pool_.busy.front(); each != nullptr; each = each->busy_link.next()) {
    each->full_ |= !each->is_idle();
  }
}

void BatchQueue::pop() {
  assert(open_ == nullptr);
  Batch& batch = *batches_.front();
  ++retired_;
  buffers_ -= batch.buffers;
  pool_.buffers -= batch.buffers;
  recycle(batch);
  if (is_idle()) runner_.forget_failures();
  // An idle queue always has room, so a client whose movers keep up is never held back by others.
  full_ = full_ && !is_idle() && (buffers_ > pool_.queue_limit / 2 || pool_.is_full());
  while (Waiter* waiter = batch_waiters_.pop_front()) waiter->resume();
  wake_if_room();
}

void BatchQueue::set_paused(bool paused) {
  paused_ = paused;
  wake_if_room();
}

void BatchQueue::wake_if_room() {
  while (!room_waiters_.empty() && has_room()) room_waiters_.pop_front()->resume();
}

// The vectors keep their memory.
inline void BatchQueue::recycle(Batch& batch) {
  batch.datagrams.clear();
  batch.arrivals.clear();
  batch.ud_arrivals.clear();
  batch.sources.clear();
  batch.copies.clear();
  batch.started = batch.finished = 0;
  batch.has_failures = false;
  pool_.spare.push_front(batch.link);
  if (is_idle()) busy_link.unlink();
}

}  // namespace braid
