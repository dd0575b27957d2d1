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
  /// The positions of the CQEs in one ring that the client has not polled.
  struct Held {
    uint32_t first;
    uint32_t end;
  };

  /// `memory` has room for a ring of `depth` CQEs for each worker. `completion_channel` may be
  /// null.
  CompletionQueue(uint32_t handle, RingMemory memory, uint32_t depth, uint32_t workers,
                  CompletionChannel* completion_channel, const AsyncEvents& events);

  uint32_t handle() const { return handle_; }

  /// What a channel::Cqe has beside its completion.
  struct Context {
    uint32_t queue = 0;
    uint32_t sends_retired = 0;
    bool solicited = false;
    bool in_stream = false;
  };

  /// Called on `worker`'s thread. False once any of the rings has overflowed, which is permanent.
  bool push(uint32_t worker, const ibv_wc& completion, const Context& context);

  /// Disarms the CQ and raises its event, if it is armed. Of several threads that call it at once,
  /// only one raises the event.
  void raise_event();

  // The three steps of channel::SwapCqRings. Workers may run only during `copy_entries`, which does
  // the bulk of the copying. `swap_rings` copies the CQEs that they have added since
  // `held_entries`.
  std::vector<Held> held_entries() const;
  void copy_entries(std::span<const Held> held, CompletionQueue& spare,
                    uint32_t most_entries) const;
  void swap_rings(std::span<const Held> copied, CompletionQueue& spare, uint32_t most_entries);

 private:
  struct alignas(channel::kCacheLine) Producer {
    channel::CqRing* ring = nullptr;
    uint32_t produced = 0;
    uint32_t consumed = 0;  // The client's count, read again only when the ring looks full.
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
