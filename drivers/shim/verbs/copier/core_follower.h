#pragma once

#include <sched.h>

#include <cstdint>

namespace braid::shim {

/// Keeps a copier's thread on its worker's core, if the two share just two cores with the program.
///
/// No core is then free for the copier, so it gains nothing by running elsewhere. On the worker's
/// core it finds the ring in the cache, and is woken without an interrupt. The thread never leaves
/// the cores that it began with.
class CoreFollower {
 public:
  /// For the copier's own thread, as is `follow`.
  explicit CoreFollower(bool shares_cores)
      : follows_(shares_cores && sched_getaffinity(0, sizeof allowed_, &allowed_) == 0 &&
                 CPU_COUNT(&allowed_) == 2) {}

  void follow(uint32_t core) {
    if (!follows_ || core == core_) return;
    core_ = core;
    cpu_set_t only{};
    if (CPU_ISSET(core, &allowed_)) CPU_SET(core, &only);
    sched_setaffinity(0, sizeof only, CPU_COUNT(&only) != 0 ? &only : &allowed_);
  }

 private:
  cpu_set_t allowed_{};
  const bool follows_;
  uint32_t core_ = CPU_SETSIZE;
};

}  // namespace braid::shim
