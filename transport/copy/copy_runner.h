#pragma once

#include <absl/container/flat_hash_map.h>

#include "transport/copy/batch.h"
#include "transport/copy/mover.h"

namespace braid {

/// Takes one client's copies through their movers, in the order in which they were planned.
///
/// One mover may have the copies of many batches at once. A copy for another mover waits until
/// those have finished, so that a flag in one kind of memory never passes its data in another.
class CopyRunner {
 public:
  /// A batch has joined the list that `run` is given.
  void on_submitted() { all_started_ = false; }

  /// Starts what copies it can, and records the results that have come. Never waits.
  void run(List<Batch>& batches);

  /// Every batch has retired, so the owners of failed copies know of them, and may be destroyed.
  void forget_failures() {
    if (!first_failures_.empty()) first_failures_.clear();
  }

 private:
  bool start(List<Batch>& batches);
  bool collect(List<Batch>& batches);

  /// Null for a copy that must fail without being tried.
  Mover* mover_for(const Copy& copy) const {
    return copy.dependent && !first_failures_.empty() && is_cancelled(copy) ? nullptr : copy.mover;
  }
  bool is_cancelled(const Copy& copy) const;
  void fail_next(Batch& batch);

  Mover* mover_ = nullptr;   // Has all the copies that are started and not finished.
  size_t running_ = 0;       // How many copies `mover_` has.
  bool all_started_ = true;  // Spares `run` a walk over the batches of a mover that is late.
  absl::flat_hash_map<const CopyOwner*, uint16_t> first_failures_;  // The earliest `sequence`.
};

}  // namespace braid
