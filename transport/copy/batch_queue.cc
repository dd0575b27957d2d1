#include "transport/copy/batch_queue.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace braid {
namespace {

// Windows grow by the load delay. A longer delay than this is a stall, which no window can cover.
constexpr Nanos kLongestLoadDelay = 250us;
constexpr int kLoadDelaySamples = 8;

}  // namespace

BatchQueue::~BatchQueue() { assert(is_idle()); }

Batch& BatchQueue::open() {
  open_ = &pool_.take();
  batches_.push_back(open_->link);
  pool_.busy.enlist(busy_link);
  return *open_;
}

void BatchQueue::submit(Nanos now) {
  if (open_ == nullptr) return;
  Batch& batch = *std::exchange(open_, nullptr);
  if (batch.datagrams.empty()) {
    assert(batch.copies.empty());
    recycle(batch);
    return;
  }
  ++submitted_;
  batch.submitted_at = now;
  batch.buffers = batch.datagrams.size();
  pool_.buffers += batch.buffers;
  Share& share = share_of(batch);
  share.packets += batch.buffers;
  share.full |= share.packets >= pool_.queue_limit;
  runner_.on_submitted();
}

void BatchQueue::pop(Nanos now) {
  assert(open_ == nullptr);
  Batch& batch = *batches_.front();
  ++retired_;
  Share& share = share_of(batch);
  const bool was_full = share.full;
  const bool was_stalled = stalled_;
  share.packets -= batch.buffers;
  share.full = share.full && share.packets > pool_.queue_limit / 2;
  if (!batch.is_spilled) pool_.buffers -= batch.buffers;
  if (batch.direction == Batch::Direction::kTransmit) {
    const Nanos delay = std::min(now - batch.submitted_at, kLongestLoadDelay);
    load_delay_ += (delay - load_delay_) / kLoadDelaySamples;
  }
  recycle(batch);
  if (is_idle()) runner_.forget_failures();
  stalled_ = stalled_ && !is_idle() && now - batches_.front()->submitted_at >= kStallTime;
  while (Waiter* waiter = batch_waiters_.pop_front()) waiter->resume();
  if (was_full != share.full || was_stalled != stalled_) wake_room_waiters();
}

bool BatchQueue::check_for_stall(Nanos now) {
  if (stalled_) return false;
  stalled_ = now - batches_.front()->submitted_at >= kStallTime;
  return stalled_;
}

void BatchQueue::set_paused(bool paused) {
  if (std::exchange(paused_, paused) && !paused) wake_room_waiters();
}

// A waiter that still lacks room waits again, so the list is emptied first.
void BatchQueue::wake_room_waiters() {
  List<Waiter> woken;
  while (Waiter* waiter = room_waiters_.front()) woken.push_back(waiter->link_);
  while (Waiter* waiter = woken.pop_front()) waiter->resume();
}

inline void BatchQueue::recycle(Batch& batch) {
  pool_.give_back(batch);
  if (is_idle()) busy_link.unlink();
}

}  // namespace braid
