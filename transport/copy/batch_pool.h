#pragma once

#include <cstdint>

#include "transport/base/pool.h"
#include "transport/copy/batch.h"

namespace braid {

class BatchQueue;

/// The batches of one engine, and the queues that have any.
class BatchPool {
 public:
  /// The batches in flight keep at most as many of the ports' buffers as kFullQueues full queues.
  /// Beyond that, the oldest are spilled.
  static constexpr size_t kFullQueues = 4;

  /// At most this many retired batches are kept for reuse, with their vectors' memory. A stalled
  /// client can have hundreds of batches. If all were kept, each would in time grow to full size.
  static constexpr size_t kMaxSpares = 64;

  BatchPool() = default;
  BatchPool(const BatchPool&) = delete;
  BatchPool& operator=(const BatchPool&) = delete;
  ~BatchPool() {
    while (Batch* batch = spares_.front()) batches_.release(batch);
  }

  /// An empty batch, in no list, for the burst that is being planned.
  Batch& take() {
    Batch* batch = spares_.pop_front();
    if (batch != nullptr) {
      --spare_count_;
    } else {
      batch = batches_.acquire();
    }
    batch->direction = direction;
    batch->plane = plane;
    return *batch;
  }

  /// Takes the batch out of its lists, and may destroy it.
  void give_back(Batch& batch) {
    if (spare_count_ == kMaxSpares) return batches_.release(&batch);
    batch.clear();
    spares_.push_front(batch.link);
    ++spare_count_;
  }

  /// The batches that are open, in flight or spare.
  size_t size() const { return batches_.in_use(); }

  bool is_overfull() const { return buffers > kFullQueues * queue_limit; }

  size_t queue_limit = 0;  // See EngineSettings::batch_buffers.

  // Of the burst that is being planned.
  Batch::Direction direction = Batch::Direction::kReceive;
  uint8_t plane = 0;

  List<BatchQueue> busy;  // The queues that have a batch open or in flight.
  size_t buffers = 0;     // In the batches that are in flight, and have not been spilled.
  List<Batch> late;       // The late ones among those batches, oldest first.

 private:
  Pool<Batch> batches_;
  List<Batch> spares_;  // The most recently used first, since it is still in the cache.
  size_t spare_count_ = 0;
};

}  // namespace braid
