// What the preloaded library and the verbs shim tell each other: which descriptor a shared mapping
// was made from, which saves the shim a search, and the shim's devices. Either works without the
// other.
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

/// Gives the PCI address of a device's NIC: empty if the NIC is not on PCI, and null if the shim
/// has listed no device of that name.
using DeviceLookup = const char* (*)(const char* name);

}  // namespace braid::preload

// Defined by the preloaded library, and so null in a process without it.
extern "C" [[gnu::weak]] int braid_preload_descriptor_hint(
    uint64_t origin);  // DescriptorHints::at.
extern "C" [[gnu::weak]] void braid_preload_set_device_lookup(braid::preload::DeviceLookup lookup);
