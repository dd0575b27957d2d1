// The staging ring, through which one worker reaches the memory of one client that the daemon
// cannot map. The worker puts payloads into the ring or takes them out, and the client's copier
// moves them between the ring and the program's memory.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "drivers/channel/rings.h"
#include "drivers/os/bare/mapping.h"
#include "transport/base/reduction.h"

namespace braid::channel {

/// One access to the program's memory. It may stand for the payloads of many packets.
struct StagedCopy {
  enum class Kind : uint8_t {
    kLoad,
    kStore,           // May become visible before earlier copies to other addresses.
    kStoreInOrder,    // Becomes visible after all earlier copies, as do the kinds below.
    kStoreAscending,  // No aligned 8-byte word becomes visible before a lower one.
    kReduce,
    kFetchAdd,  // For both atomics, the ring holds a StagedAtomic.
    kCompareSwap,
  };

  static constexpr uint32_t kMaxBytes = 512 << 10;

  bool is_atomic() const { return kind >= Kind::kFetchAdd; }

  uint64_t address;  // In the program.
  uint32_t offset;   // From the start of the ring's file.
  uint32_t length;
  Kind kind;
  Reduction reduction;
};

struct StagedAtomic {
  uint64_t operand;
  uint64_t compare;
  uint64_t original;  // Written by the copier.
};

/// The start of the ring's file.
///
/// The copier makes the copies from `finished` to `posted` in order. When one fails, the copier
/// sets `stopped`, and touches nothing more. The worker then discards the remaining copies by
/// advancing `finished` itself, and clears `stopped`.
struct StagingHeader {
  static constexpr uint32_t kFileBytes = kHugePageBytes;
  static constexpr uint32_t kMaxCopies = 1024;

  // The header is followed by space for the copier's own use, and then by the copies' bytes. Those
  // begin in the middle of a page, since a copy between equal offsets in two pages is slower.
  static constexpr uint32_t kScratchOffset = 32 << 10;
  static constexpr uint32_t kScratchBytes = 98 << 10;
  static constexpr uint32_t kFirstByte = kScratchOffset + kScratchBytes;

  StagedCopy& copy_at(uint32_t position) { return copies[position % kMaxCopies]; }

  alignas(kCacheLine) std::atomic<uint32_t> posted;

  /// A futex. The copier sets it and then reads `posted`, and the worker writes `posted` and then
  /// reads it, so at least one sees the other.
  std::atomic<uint32_t> copier_asleep;
  std::atomic<uint32_t> worker_core;  // Where the worker was when it last posted.

  alignas(kCacheLine) std::atomic<uint32_t> finished;
  std::atomic<uint32_t> stopped;
  std::atomic<uint32_t> good_bytes;  // How many of the failed copy's first bytes were copied.

  alignas(kCacheLine) std::array<StagedCopy, kMaxCopies> copies;
};
static_assert(sizeof(StagingHeader) <= StagingHeader::kScratchOffset);

}  // namespace braid::channel
