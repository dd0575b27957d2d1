// How the preloaded library tells the verbs shim which descriptor a shared mapping was made from,
// which saves the shim a search. Either works without the other.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace braid::preload {

/// The descriptors of recent shared mappings, by *origin*: a mapping's address less its offset in
/// the file, which stays the same when the mapping is split. A hint may be stale or another
/// mapping's, so whoever takes one checks it. Any thread or signal handler may call.
class DescriptorHints {
 public:
  void note(uint64_t origin, int fd) { slot_of(origin).store(fd, std::memory_order_relaxed); }
  int at(uint64_t origin) { return slot_of(origin).load(std::memory_order_relaxed); }

 private:
  // A prime, so that evenly spaced mappings use every slot.
  static constexpr size_t kSlots = 4093;

  std::atomic<int>& slot_of(uint64_t origin) { return slots_[origin % kSlots]; }

  std::array<std::atomic<int>, kSlots> slots_{};
};

}  // namespace braid::preload

/// DescriptorHints::at. Defined by the preloaded library, and so null in a process without that.
extern "C" [[gnu::weak]] int braid_preload_descriptor_hint(uint64_t origin);
