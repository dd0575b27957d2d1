#pragma once

#include "drivers/channel/staging.h"
#include "drivers/memory/copier_waker.h"
#include "transport/base/ring.h"
#include "transport/copy/mover.h"

namespace braid {

/// Moves the memory of MRs that the daemon has not mapped, through a staging ring. The client's
/// copier makes the accesses, with the program's own rights, so a page's protection holds and a
/// slow page delays nobody else.
///
/// The client can write all of the ring. So the mover keeps its own record of each copy, and
/// believes only the copier's count, which can harm no other client.
class StagedMover final : public Mover {
 public:
  explicit StagedMover(CopierWaker::Group& wakers) : waker_(wakers) {}

  /// `ring` is the mapped file, and outlives the mover. No copy starts before this call.
  void attach(uint8_t* ring) {
    ring_ = ring;
    waker_.attach(header().copier_asleep);
  }

  /// Stops waiting for the copier. Each unfinished copy fails, and so does each later one.
  void abandon();

  void start(std::span<const Copy> copies) override;
  Progress poll() override;

  /// In both directions.
  uint64_t bytes_moved() const { return bytes_moved_; }

 private:
  /// Copies to adjacent addresses, which the copier makes as one channel::StagedCopy.
  struct Run {
    std::span<const Copy> copies;
    uint64_t position;  // Of its bytes. Positions only grow, and wrap around the ring.
    uint32_t length;
  };

  channel::StagingHeader& header() const {
    return *reinterpret_cast<channel::StagingHeader*>(ring_);
  }

  void stage_waiting();
  size_t stage_run(std::span<const Copy> copies);
  bool has_room_until(uint64_t position) const;
  size_t finish(const Run& run, uint32_t good_bytes);
  void drop_all();

  CopierWaker waker_;
  uint8_t* ring_ = nullptr;
  Ring<std::span<const Copy>> waiting_;  // For room in the ring.
  Ring<Run> runs_;                       // In the ring, oldest first.
  uint32_t finished_ = 0;                // The number of the oldest run.
  uint64_t end_ = 0;                     // The position after the newest run.
  uint64_t bytes_moved_ = 0;
  bool abandoned_ = false;
};

}  // namespace braid
