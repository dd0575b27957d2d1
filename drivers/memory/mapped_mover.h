#pragma once

#include <mutex>

#include "drivers/memory/mapped_file.h"
#include "transport/copy/mover.h"

namespace braid {

/// Moves the memory of MRs that the daemon has mapped, so every copy has a `view`. It makes no
/// system call, and never leaves an aligned 8-byte word half written.
class MappedMover final : public ImmediateMover {
 public:
  /// Each reduction holds `reductions`. That is null if the device has only one worker.
  explicit MappedMover(std::mutex* reductions = nullptr) : reductions_(reductions) {}

  size_t perform(std::span<const Copy> copies) override;

  /// In both directions.
  uint64_t bytes_moved() const { return bytes_moved_; }

 private:
  bool perform_first(std::span<const Copy> copies);
  size_t perform_streamed(std::span<const Copy> run);

  std::mutex* const reductions_;
  uint64_t bytes_moved_ = 0;
};

}  // namespace braid
