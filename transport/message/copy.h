// The engine never touches a program's memory. It names copies, a burst at a time.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "transport/message/reduction.h"

namespace braid {

class MemorySpace;

/// Part of a program's memory that this process has mapped too.
struct MemoryView {
  uint8_t* at(uint64_t address) const { return data + (address - first_address); }

  /// Asked after an access: whether it may have missed the program's memory.
  bool is_broken() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return broken.load(std::memory_order_relaxed);
  }

  uint64_t first_address;
  uint8_t* data;
  size_t bytes = 0;  // Of the whole pages at `data`.
  std::atomic<bool> broken = false;
};

struct AtomicOperands {
  uint64_t operand;
  uint64_t compare;
  uint64_t original;  // Written by the copy.
};

struct Copy {
  enum class Kind : uint8_t {
    kLoad,
    kStore,
    kStoreAscending,  // No aligned 8-byte word becomes visible before a lower one.
    kReduce,          // Combines `buffer` with what is there, as `reduction` says.
    kFetchAdd,        // For both atomics, `buffer` is an AtomicOperands.
    kCompareSwap,
  };

  MemorySpace* space;
  const MemoryView* view;  // Null unless the memory is mapped.
  uint64_t address;        // In the program.
  uint8_t* buffer;         // In the engine or in a packet.
  uint32_t length;
  Kind kind;
  Reduction reduction;
  bool dependent;     // Must not be made if an earlier copy with the same owner failed.
  const void* owner;  // The tag.
  bool* failed;       // Set when the copy fails or is not made.
  uint32_t lent;      // For a load of no length: the bytes that a port takes from `view` itself.

  bool is_atomic() const { return kind >= Kind::kFetchAdd; }

  /// Records what an atomic found, and returns what it leaves behind.
  uint64_t apply_atomic(uint64_t found) const {
    auto& operands = *reinterpret_cast<AtomicOperands*>(buffer);
    operands.original = found;
    if (kind == Kind::kFetchAdd) return found + operands.operand;
    return found == operands.compare ? operands.operand : found;
  }
};

/// One program's memory.
class MemorySpace {
 public:
  /// Makes the copies in order, and stops at the first that fails. Returns how many succeeded.
  /// Each becomes visible after all earlier ones, except that a kStore longer than any message's
  /// tail may pass copies to other addresses. All are visible on return.
  virtual size_t perform(std::span<const Copy> copies) = 0;

 protected:
  ~MemorySpace() = default;
};

/// The copies named so far. Their buffers and flags must outlive the next flush.
class CopyBatch {
 public:
  // By field, so that the compiler builds it in its place. Copying it whole would stall.
  void add(const Copy& copy) {
    Copy& added = copies_.emplace_back();
    added = {copy.space,     copy.view,      copy.address, copy.buffer, copy.length, copy.kind,
             copy.reduction, copy.dependent, copy.owner,   copy.failed, copy.lent};
  }

  /// Makes every copy, with one call for each program unless some fail. Returns how many failed.
  size_t flush() { return copies_.empty() ? 0 : flush_all(); }

 private:
  size_t flush_all();
  size_t perform(std::span<Copy> copies);

  std::vector<Copy> copies_;
  std::vector<Copy> others_;
};

}  // namespace braid
