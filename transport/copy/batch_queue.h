#pragma once

#include <array>
#include <cstdint>

#include "transport/copy/batch_pool.h"
#include "transport/copy/copy_runner.h"

namespace braid {

/// One client's batches on one engine. They are numbered from 1, and retire in that order. Clients
/// have a queue each, so that none waits for another's movers.
///
/// The queue must be idle whenever one of the client's QPs, tags or MRs is destroyed or reset.
class BatchQueue {
 public:
  /// Something that cannot go on until a batch has retired, or until the queue has room.
  class Waiter {
   public:
    /// Must not plan or complete anything itself. It may only schedule that for later.
    virtual void resume() = 0;

   protected:
    ~Waiter() = default;

   private:
    friend class BatchQueue;
    Link<Waiter> link_{this};
  };

  /// A queue is stalled while its oldest batch has been in flight for this long.
  static constexpr Nanos kStallTime = 20ms;

  explicit BatchQueue(BatchPool& pool) : pool_(pool) {}
  ~BatchQueue();

  /// The batch that is being planned, and its number.
  Batch& open_batch() { return open_ != nullptr ? *open_ : open(); }
  uint64_t open_number() const { return submitted_ + 1; }

  /// Puts the open batch in flight, unless there is none or it is empty.
  void submit(Nanos now);

  /// Lets the movers work. No batch is open during this call or the next four.
  void run_copies() { runner_.run(batches_); }

  /// The newest batch if it has just turned out to be late, and otherwise null.
  Batch* take_late_batch() {
    Batch* newest = batches_.back();
    if (newest == nullptr || newest->is_late || newest == finished_batch()) return nullptr;
    newest->is_late = true;
    pool_.late.push_back(newest->late_link);
    return newest;
  }

  /// The oldest batch if all its copies have their results, and otherwise null.
  Batch* finished_batch() const {
    Batch* oldest = batches_.front();
    return oldest != nullptr && oldest->is_finished() ? oldest : nullptr;
  }

  /// The oldest batch has retired, and has given up its buffers.
  void pop(Nanos now);

  /// Decides whether a queue that is not idle is stalled. Returns true when a stall begins.
  bool check_for_stall(Nanos now);
  bool is_stalled() const { return stalled_; }

  /// How long packets to transmit have lately waited for their loads. Zero with immediate movers.
  Nanos load_delay() const { return load_delay_; }

  bool has_retired(uint64_t number) const { return number <= retired_; }
  size_t packets() const { return shares_[0].packets + shares_[1].packets; }  // In flight.
  bool is_idle() const { return retired_ == submitted_; }

  /// Whether the client may accept a packet, or transmit one. It may do neither while the queue is
  /// paused or stalled. Each direction has its own limit: two clients whose queues were full of
  /// packets for each other would otherwise refuse them all, for ever.
  bool has_room(Batch::Direction direction) const {
    return !shares_[static_cast<size_t>(direction)].full && !paused_ && !stalled_;
  }

  /// Whether the client may accept a UD packet. No sender repeats one, so these are accepted in a
  /// stall too, and up to four times the usual limit.
  bool has_room_for_ud() const {
    const Share& received = shares_[static_cast<size_t>(Batch::Direction::kReceive)];
    return received.packets < 4 * pool_.queue_limit && !paused_;
  }

  /// A paused queue becomes idle as soon as its movers have caught up.
  void set_paused(bool paused);

  /// The client has gone. Its spilled packets no longer wait for a port's buffers, but are dropped.
  void abandon() { abandoned_ = true; }
  bool is_abandoned() const { return abandoned_; }

  /// Each calls the waiter once: when the next batch retires, or when either direction has room
  /// again. A waiter waits for only one of the two at a time.
  void await_batch(Waiter& waiter) { batch_waiters_.push_back(waiter.link_); }
  void await_room(Waiter& waiter) { room_waiters_.push_back(waiter.link_); }

  Link<BatchQueue> busy_link{this};

 private:
  /// What the batches in flight hold in one direction.
  struct Share {
    size_t packets = 0;
    bool full = false;
  };

  Share& share_of(const Batch& batch) { return shares_[static_cast<size_t>(batch.direction)]; }
  Batch& open();
  void recycle(Batch& batch);
  void wake_room_waiters();

  BatchPool& pool_;
  Batch* open_ = nullptr;
  List<Batch> batches_;  // Oldest first, so the open one is last.
  uint64_t submitted_ = 0;
  uint64_t retired_ = 0;
  std::array<Share, 2> shares_;
  Nanos load_delay_{};
  bool paused_ = false;
  bool stalled_ = false;
  bool abandoned_ = false;
  List<Waiter> batch_waiters_;
  List<Waiter> room_waiters_;
  CopyRunner runner_;
};

}  // namespace braid
