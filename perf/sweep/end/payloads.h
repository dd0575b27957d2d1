#pragma once

#include <cstddef>
#include <cstdint>

namespace braid::sweep {

/// Where each message of a trial comes from and lands, the same at both ends. All are cut from one
/// random pattern, so none has to be written while the clock runs. Each begins at another offset
/// than its neighbours, and than the message that had its slot before.
class Payloads {
 public:
  Payloads(uint32_t slots, uint32_t largest_size);

  uint32_t slots() const { return slots_; }
  uint32_t slot_bytes() const { return slot_bytes_; }
  size_t memory_bytes() const { return pattern_bytes_ + size_t{slots_} * slot_bytes_; }

  /// Takes `memory_bytes` of memory, and writes the pattern.
  void fill(uint8_t* memory, uint64_t seed);

  // Offsets in that memory.
  size_t source_of(uint64_t message) const { return message % (slots_ + 1) * kCacheLine; }
  size_t slot_of(uint64_t message) const { return pattern_bytes_ + message % slots_ * slot_bytes_; }

  /// Each throws if the message's slot is wrong. The first reads a word in every `stride` bytes,
  /// which finds a missing or misplaced packet at almost no cost.
  void spot_check(uint64_t message, uint32_t size, uint32_t stride) const;
  void check(uint64_t message, uint32_t size) const;

 private:
  static constexpr uint32_t kCacheLine = 64;

  uint32_t slots_;
  uint32_t slot_bytes_;
  size_t pattern_bytes_;
  const uint8_t* memory_ = nullptr;
};

}  // namespace braid::sweep
