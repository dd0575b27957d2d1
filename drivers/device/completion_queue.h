#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "drivers/channel/rings.h"
#include "drivers/device/events.h"
#include "drivers/device/ring_arena.h"

namespace braid::device {

/// The daemon's end of a CQ. Each worker writes a ring of its own, so none waits for another.
class CompletionQueue : public Shared {
 public:
  /// `memory` has room for a ring of `depth` entries for each worker. `completion_channel` may be
  /// null.
  CompletionQueue(uint32_t handle, RingMemory memory, uint32_t depth, uint32_t workers,
                  CompletionChannel* completion_channel, const AsyncEvents& events);

  uint32_t handle() const { return handle_; }

  /// For that worker's thread. False when any ring has overflowed, which is for good.
  bool push(uint32_t worker, const ibv_wc& completion, const Carried& carried, uint32_t queue,
            uint32_t sends_retired, bool solicited);

  /// See channel::SwapCqRings. No worker may run meanwhile.
  void swap_rings(CompletionQueue& spare, uint32_t most_entries);

 private:
  struct alignas(channel::kCacheLine) Producer {
    channel::CqRing* ring = nullptr;
    uint32_t produced = 0;
    uint32_t consumed = 0;  // As last read, which is only when the ring looks full.
  };

  bool has_room(Producer& producer);
  void notify(bool solicited);
  channel::CqHeader& header() const { return memory_.as<channel::CqHeader>(); }

  const uint32_t handle_;
  RingMemory memory_;
  uint32_t depth_;
  std::optional<Use<CompletionChannel>> channel_;
  const AsyncEvents& events_;
  std::vector<Producer> producers_;  // By worker.
  std::atomic<bool> overflowed_ = false;
};

}  // namespace braid::device
