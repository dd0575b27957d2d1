#pragma once

#include <mutex>

#include "transport/copy/mover.h"

namespace braid {

/// A mover that makes its copies on the worker's own CPU, and builds atomics from its loads and
/// stores. They are atomic only among the workers of one device.
class CpuMover : public ImmediateMover {
 protected:
  /// Each atomic or reduction holds `atomics`. That is null if the device has only one worker.
  explicit CpuMover(std::mutex* atomics) : atomics_(atomics) {}
  ~CpuMover() = default;

  std::unique_lock<std::mutex> lock_atomics() const {
    return atomics_ != nullptr ? std::unique_lock(*atomics_) : std::unique_lock<std::mutex>();
  }

  bool perform_atomic(const Copy& copy) {
    const auto lock = lock_atomics();
    uint64_t value = 0;
    Copy word{.view = copy.view,
              .address = copy.address,
              .buffer = bytes_of(value).data(),
              .length = sizeof value,
              .kind = Copy::Kind::kLoad};
    if (perform({&word, 1}) == 0) return false;
    const uint64_t found = std::exchange(value, copy.apply_atomic(value));
    word.kind = Copy::Kind::kStore;
    return value == found || perform({&word, 1}) == 1;
  }

 private:
  std::mutex* const atomics_;
};

}  // namespace braid
