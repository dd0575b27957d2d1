#pragma once

#include <dlfcn.h>

#include <atomic>

namespace braid::preload {

/// The definition that a function would have had without this library. Calls go on to it, and not
/// straight to the kernel, because sanitizers and UCX watch those definitions.
template <class Function>
class Next {
 public:
  constexpr explicit Next(const char* name) : name_(name) {}

  Function* get() {
    if (found() == nullptr) found_ = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
    return found();
  }

  /// Null until get() has been called.
  Function* found() const { return found_.load(std::memory_order_relaxed); }

 private:
  const char* const name_;
  std::atomic<Function*> found_ = nullptr;
};

}  // namespace braid::preload
