#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <span>

#include "drivers/shim/verbs/gpu/driver.h"

namespace braid::shim {

/// The GPU allocations that one open device's MRs lie in, by address. Any thread may call, and no
/// call waits for a GPU.
///
/// A program may free memory that is still registered, and be given its addresses again. So the
/// newest registration decides what an address is, and entries that disagree with it are dropped.
class AllocationTable {
 public:
  AllocationTable() = default;
  AllocationTable(const AllocationTable&) = delete;
  AllocationTable& operator=(const AllocationTable&) = delete;
  ~AllocationTable() { std::free(entries_); }

  bool empty() const { return count_.load() == 0; }
  bool has(GpuContext context) const;

  /// The lowest allocation that overlaps the range.
  std::optional<GpuAllocation> first_in(uint64_t start, uint64_t end) const;

  /// Adds a reference for one registration, whose number is no lower than any before. False when
  /// there is no memory.
  bool hold(const GpuAllocation& allocation, uint64_t registration);

  /// Gives back the references that this registration took from `start` up to `end`.
  void release(uint64_t start, uint64_t end, uint64_t registration);

  /// Drops every entry that overlaps the range.
  void forget(uint64_t start, uint64_t end);

 private:
  struct Entry {
    GpuAllocation allocation;
    uint64_t added_by;  // Older registrations of these addresses hold no reference to it.
    uint64_t references;
  };

  // These need `mutex_`.
  std::span<Entry> overlapping(uint64_t start, uint64_t end) const;
  void erase(Entry* first, Entry* last);

  mutable pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  Entry* entries_ = nullptr;  // In order of address, and no two overlap.
  std::atomic<size_t> count_ = 0;
  size_t capacity_ = 0;
};

}  // namespace braid::shim
