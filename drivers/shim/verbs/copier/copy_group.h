#pragma once

#include <array>
#include <span>

#include "drivers/channel/staging.h"
#include "drivers/shim/verbs/copier/copied.h"
#include "drivers/shim/verbs/gpu/allocation_table.h"

namespace braid::shim {

/// Makes a list of staged copies on one GPU stream, with as few calls of the driver as their order
/// allows, and waits for them once. A call costs microseconds, however few bytes it copies.
class CopyGroup {
 public:
  static constexpr size_t kMaxCopies = 256;

  /// A quarter of the ring, so that the worker can fill and drain the rest meanwhile.
  static constexpr uint32_t kMaxBytes = channel::StagedCopy::kMaxBytes;

  /// Both `ring` and `gathered` are pinned, and `gathered` has room for kMaxBytes.
  CopyGroup(const GpuDriver& driver, const GpuStream& stream, const AllocationTable& allocations,
            uint8_t* ring, uint8_t* gathered)
      : driver_(driver),
        stream_(stream),
        allocations_(allocations),
        ring_(ring),
        gathered_(gathered) {}

  /// The copies are loads and stores in the stream's context, within both limits. When this
  /// returns, the GPU has finished with every one that it was given.
  Copied make(std::span<const channel::StagedCopy> copies);

 private:
  /// Bytes that are contiguous both on the GPU and in pinned memory.
  struct Run {
    uint64_t end() const { return address + length; }

    uint64_t address;
    uint8_t* host;
    uint32_t length;
  };

  Copied start_all(std::span<const channel::StagedCopy> copies);
  bool start_merged(std::span<const channel::StagedCopy> alike);
  std::span<Run> join(std::span<const channel::StagedCopy> alike);
  std::span<Run> gather(std::span<Run> sorted);
  uint32_t start(const Run& run, channel::StagedCopy::Kind kind);
  bool await();
  bool succeeded(int error) const;

  const GpuDriver& driver_;
  const GpuStream& stream_;
  const AllocationTable& allocations_;
  uint8_t* const ring_;
  uint8_t* gathered_;  // Its first free byte.
  std::array<Run, kMaxCopies> runs_;
};

}  // namespace braid::shim
