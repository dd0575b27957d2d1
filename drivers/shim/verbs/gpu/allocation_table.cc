#include "drivers/shim/verbs/gpu/allocation_table.h"

#include "drivers/shim/common/support.h"

namespace braid::shim {

std::span<AllocationTable::Entry> AllocationTable::overlapping(uint64_t start, uint64_t end) const {
  const auto is_below = [&](const Entry& entry) { return entry.allocation.end <= start; };
  const auto starts_in_time = [&](const Entry& entry) { return entry.allocation.start < end; };
  Entry* const first = std::partition_point(entries_, entries_ + count_, is_below);
  return {first, std::partition_point(first, entries_ + count_, starts_in_time)};
}

void AllocationTable::erase(Entry* first, Entry* last) {
  if (first != last) count_ = std::copy(last, entries_ + count_, first) - entries_;
}

std::optional<GpuAllocation> AllocationTable::first_in(uint64_t start, uint64_t end) const {
  if (empty()) return std::nullopt;
  const Lock lock(mutex_);
  const std::span<Entry> found = overlapping(start, end);
  return found.empty() ? std::nullopt : std::optional(found.front().allocation);
}

bool AllocationTable::has(GpuContext context) const {
  const Lock lock(mutex_);
  return std::any_of(entries_, entries_ + count_,
                     [&](const Entry& entry) { return entry.allocation.context == context; });
}

bool AllocationTable::hold(const GpuAllocation& allocation, uint64_t registration) {
  const Lock lock(mutex_);
  if (count_ == capacity_) {
    const size_t capacity = 2 * capacity_ + 16;
    void* const grown = std::realloc(entries_, capacity * sizeof(Entry));
    if (grown == nullptr) return false;
    entries_ = static_cast<Entry*>(grown);
    capacity_ = capacity;
  }
  const std::span<Entry> found = overlapping(allocation.start, allocation.end);
  Entry* const place = found.data();
  if (!found.empty() && place->allocation.start == allocation.start &&
      place->allocation.end == allocation.end && place->allocation.context == allocation.context) {
    ++place->references;
    return true;
  }
  erase(place, place + found.size());
  std::copy_backward(place, entries_ + count_, entries_ + count_ + 1);
  *place = {allocation, registration, 1};
  ++count_;
  return true;
}

void AllocationTable::release(uint64_t start, uint64_t end, uint64_t registration) {
  const Lock lock(mutex_);
  const std::span<Entry> found = overlapping(start, end);
  for (Entry& entry : found) {
    if (entry.added_by <= registration) --entry.references;
  }
  Entry* const last = found.data() + found.size();
  const auto is_unused = [](const Entry& entry) { return entry.references == 0; };
  erase(std::remove_if(found.data(), last, is_unused), last);
}

void AllocationTable::forget(uint64_t start, uint64_t end) {
  const Lock lock(mutex_);
  const std::span<Entry> found = overlapping(start, end);
  erase(found.data(), found.data() + found.size());
}

}  // namespace braid::shim
