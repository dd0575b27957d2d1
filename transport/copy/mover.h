#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "transport/copy/copy.h"

namespace braid {

/// Makes copies to and from one kind of memory of one client. Each MR names its mover.
///
/// Only the engine's thread calls a mover, and neither call may wait. A mover that finishes copies
/// elsewhere must wake that thread when `poll` has something to report.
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
