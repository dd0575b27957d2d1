#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace braid {

/// Part of a program's memory that the daemon has mapped too.
struct MemoryView {
  uint8_t* at(uint64_t address) const { return data + (address - first_address); }

  /// Asked after an access: whether the access may have missed the program's memory.
  bool is_broken() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return broken.load(std::memory_order_relaxed);
  }

  uint64_t first_address;
  uint8_t* data;
  size_t bytes = 0;  // Of the whole pages at `data`.
  std::atomic<bool> broken = false;
};

}  // namespace braid
