// The engine never touches a program's memory. It describes each access as a Copy, for a Mover.
#pragma once

#include <cstdint>

#include "transport/copy/reduction.h"

namespace braid {

class Mover;
struct MemoryView;

/// The longest store that must stay in order with the copies before it. See Mover::start.
inline constexpr uint32_t kMaxTailBytes = 512;

struct AtomicOperands {
  uint64_t operand;
  uint64_t compare;
  uint64_t original;  // Written by the copy.
};

/// The part of the engine that planned a store, and hears if the store fails.
class CopyOwner {
 public:
  /// Called as the copy's batch retires, before any packet of that batch is acknowledged.
  virtual void on_copy_failed(uint16_t sequence) = 0;

 protected:
  ~CopyOwner() = default;
};

/// One access to a program's memory.
struct Copy {
  enum class Kind : uint8_t {
    kLoad,
    kStore,
    kStoreAscending,  // No aligned 8-byte word becomes visible before a lower one.
    kReduce,          // Combines `buffer` with what is there, as `reduction` says.
    kFetchAdd,        // For both atomics, `buffer` is an AtomicOperands.
    kCompareSwap,
  };

  bool is_atomic() const { return kind >= Kind::kFetchAdd; }

  /// Records what an atomic found, and returns what the atomic leaves behind.
  uint64_t apply_atomic(uint64_t found) const {
    auto& operands = *reinterpret_cast<AtomicOperands*>(buffer);
    operands.original = found;
    if (kind == Kind::kFetchAdd) return found + operands.operand;
    return found == operands.compare ? operands.operand : found;
  }

  Mover* mover;  // Null if the MR had gone when the copy was planned. The copy then fails.
  const MemoryView* view;  // The MR's.
  uint64_t address;        // In the program.
  uint8_t* buffer;         // In a packet or a message. Either lasts until the batch has retired.
  uint32_t length;
  Kind kind;
  Reduction reduction;
  bool failed;  // The result, once the batch has finished.

  CopyOwner* owner;   // Null for a load.
  uint16_t sequence;  // The owner's number for the message.
  bool dependent;     // Fails with any earlier copy of the same owner, up to the same `sequence`.
};

}  // namespace braid
