#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "drivers/channel/rings.h"
#include "drivers/common/ring_arena.h"
#include "drivers/queues/events.h"

namespace braid::device {

/// The daemon's end of a CQ. Each worker writes a ring of its own, so none waits for another.
class CompletionQueue : public RefCounted {
 public:
  /// The positions of one ring's entries that the client has yet to take.
  struct Held {
    uint32_t first;
    uint32_t end;
  };

  /// `memory` has room for a ring of `depth` entries for each worker. `completion_channel` may be
  /// null.
  CompletionQueue(uint32_t handle, RingMemory memory, uint32_t depth, uint32_t workers,
                  CompletionChannel* completion_channel, const AsyncEvents& events);

  uint32_t handle() const { return handle_; }

  /// For that worker's thread. False when any ring has overflowed, which is for good.
  bool push(uint32_t worker, const ibv_wc& completion, uint32_t queue, uint32_t sends_retired,
            bool solicited);

  /// Disarms the CQ and raises its event, if it is armed. Of several threads that call it at once,
  /// only one raises the event.
  void raise_event();

  // The steps of channel::SwapCqRings. No worker may run during the first or the last, which copies
  // what has come since the first.
  std::vector<Held> held_entries() const;
  void copy_entries(std::span<const Held> held, CompletionQueue& spare,
                    uint32_t most_entries) const;
  void swap_rings(std::span<const Held> copied, CompletionQueue& spare, uint32_t most_entries);

 private:
  struct alignas(channel::kCacheLine) Producer {
    channel::CqRing* ring = nullptr;
    uint32_t produced = 0;
    uint32_t consumed = 0;  // As last read, which is only when the ring looks full.
  };

  void require_room(std::span<const Held> held, const CompletionQueue& spare,
                    uint32_t most_entries) const;
  void copy_ring(size_t worker, Held held, CompletionQueue& spare) const;
  bool has_room(Producer& producer);
  void notify(bool solicited);
  channel::CqHeader& header() const { return memory_.as<channel::CqHeader>(); }

  const uint32_t handle_;
  RingMemory memory_;
  uint32_t depth_;
  std::optional<Ref<CompletionChannel>> channel_;
  const AsyncEvents& events_;
  std::vector<Producer> producers_;  // By worker.
  std::atomic<bool> overflowed_ = false;
};

}  // namespace braid::device
