#pragma once

#include <cassert>
#include <thread>

namespace braid {

/// The one thread that may use an object: at first, the thread that made the object. Entry points
/// say `assert(thread_.is_current())`. With NDEBUG it does nothing, and keeps its size.
class OwnerThread {
 public:
  OwnerThread() { adopt(); }

  /// Makes the calling thread the owner.
  void adopt() {
    if (kChecked) id_ = std::this_thread::get_id();
  }

  bool is_current() const { return id_ == std::this_thread::get_id() || id_ == acting_for; }

  /// For an accessor: asserts the thread, and returns `member`.
  auto& guard(auto& member) const {
    assert(is_current());
    return member;
  }

  /// Runs `task` on the calling thread, which may meanwhile use all that the owner may. The owner
  /// must be blocked until `task` ends, and `task` must not throw.
  void act_for(auto task) const {
    if (kChecked) acting_for = id_;
    task();
    if (kChecked) acting_for = {};
  }

 private:
#ifdef NDEBUG
  static constexpr bool kChecked = false;
#else
  static constexpr bool kChecked = true;
#endif

  static inline thread_local std::thread::id acting_for;
  std::thread::id id_;
};

}  // namespace braid
