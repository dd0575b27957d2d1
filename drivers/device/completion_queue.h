#pragma once

#include <cstdint>
#include <optional>

#include "drivers/channel/rings.h"
#include "drivers/device/events.h"
#include "drivers/os/mapping.h"

namespace braid::device {

/// The daemon's end of a CQ.
class CompletionQueue : public Shared {
 public:
  /// `memory` has room for `depth` entries. `completion_channel` may be null.
  CompletionQueue(uint32_t handle, Mapping memory, uint32_t depth,
                  CompletionChannel* completion_channel, const AsyncEvents& events);

  uint32_t handle() const { return handle_; }

  /// False when it has overflowed, which is for good.
  bool push(const ibv_wc& completion, uint32_t queue, uint32_t sends_retired, bool solicited);

  /// See channel::SwapCqRings.
  void swap_rings(CompletionQueue& spare, uint32_t most_entries);

 private:
  bool has_room();
  void notify(bool solicited);
  channel::CqHeader& header() const { return memory_.as<channel::CqHeader>(); }

  const uint32_t handle_;
  Mapping memory_;
  uint32_t depth_;
  std::optional<Use<CompletionChannel>> channel_;
  const AsyncEvents& events_;
  uint32_t produced_ = 0;
  uint32_t consumed_ = 0;  // As last read, which is only when the queue looks full.
  bool overflowed_ = false;
};

}  // namespace braid::device
