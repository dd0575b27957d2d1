#pragma once

#include <utility>

#include "drivers/channel/staging.h"
#include "transport/base/list.h"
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
  /// Decides when the movers of one worker wake their copiers.
  ///
  /// A wake-up costs as much as copying a dozen packets. So while each pass of the worker adds to a
  /// stream, the copier sleeps on until a full run is waiting.
  class Wakeups {
   public:
    /// Wakes each copier that was given nothing since the last call.
    void end_pass();

    /// The worker must not sleep while this is true.
    bool has_deferred() const { return !deferred_.empty(); }

    /// Whether a copier has had a full run waiting since the last call. The worker should then
    /// yield: a copier on the same core would otherwise fall behind until packets are refused.
    bool take_backlog() { return std::exchange(backlog_, false); }

    /// Whether a copier has been woken since the last call.
    bool take_woken() { return std::exchange(woken_, false); }

   private:
    friend class StagedMover;
    List<StagedMover> deferred_;
    bool backlog_ = false;
    bool woken_ = false;
  };

  explicit StagedMover(Wakeups& wakeups) : wakeups_(wakeups) {}

  /// `ring` is the mapped file, and outlives the mover. No copy starts before this call.
  void attach(uint8_t* ring) { ring_ = ring; }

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
  void wake_copier();
  size_t stage_run(std::span<const Copy> copies);
  bool has_room_until(uint64_t position) const;
  size_t finish(const Run& run, uint32_t good_bytes);
  void drop_all();

  Wakeups& wakeups_;
  Link<StagedMover> deferred_link_{this};
  bool posted_in_pass_ = false;
  uint8_t* ring_ = nullptr;
  Ring<std::span<const Copy>> waiting_;  // For room in the ring.
  Ring<Run> runs_;                       // In the ring, oldest first.
  uint32_t finished_ = 0;                // The number of the oldest run.
  uint64_t end_ = 0;                     // The position after the newest run.
  uint64_t bytes_moved_ = 0;
  bool abandoned_ = false;
};

}  // namespace braid
