// The engine never touches a program's memory. It describes each access as a Copy, for a Mover.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "transport/base/reduction.h"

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
  uint8_t* buffer;         // In a packet or a message. It may change between calls to the mover.
  uint32_t length;
  Kind kind;
  Reduction reduction;
  bool failed;  // The result, once the batch has finished.

  CopyOwner* owner;   // Null for a load.
  uint16_t sequence;  // The owner's number for the message.
  bool dependent;     // Fails with any earlier copy of the same owner, up to the same `sequence`.
};

/// Makes copies to and from one kind of memory of one client. Each MR names its mover.
///
/// Only the engine's thread calls a mover, and neither call may wait. A mover that finishes copies
/// elsewhere must wake that thread when `poll` has something to report.
///
/// A mover uses the bytes at Copy::buffer only inside these two calls, and reads that pointer anew
/// in each, because the packets of a late batch may move in between. See spill.h.
class Mover {
 public:
  struct Progress {
    size_t succeeded = 0;  // Of the oldest copies that had not been reported.
    bool failed = false;   // The next copy failed, and the mover has dropped every copy after it.
  };

  /// Queues the copies behind those that were started before. The span lasts until `poll` has
  /// reported or dropped them. Each copy becomes visible after all earlier ones, except that a
  /// kStore of over kMaxTailBytes may pass copies to other addresses.
  virtual void start(std::span<const Copy> copies) = 0;

  /// What has happened since the last call. A copy succeeds once the program can see its effect.
  virtual Progress poll() = 0;

 protected:
  ~Mover() = default;
};

/// A mover that finishes every copy inside `start`.
class ImmediateMover : public Mover {
 public:
  /// Makes the copies in order, and stops at the first that fails. Returns how many succeeded.
  virtual size_t perform(std::span<const Copy> copies) = 0;

  void start(std::span<const Copy> copies) final {
    if (progress_.failed) return;
    const size_t succeeded = perform(copies);
    progress_ = {progress_.succeeded + succeeded, succeeded < copies.size()};
  }

  Progress poll() final { return std::exchange(progress_, {}); }

 protected:
  ~ImmediateMover() = default;

 private:
  Progress progress_;
};

}  // namespace braid
