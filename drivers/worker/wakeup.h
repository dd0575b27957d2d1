#pragma once

#include <sys/eventfd.h>

#include <atomic>

#include "drivers/channel/rings.h"
#include "drivers/os/bare/fd.h"
#include "drivers/os/error.h"

namespace braid::device {

inline Fd open_eventfd() { return Fd(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")); }

/// Wakes one worker from any thread of the daemon.
///
/// The worker says that it is asleep, fences, and looks for work once more; the other thread
/// publishes the work, fences, and calls `wake_if_asleep`. So at least one sees the other's store.
class alignas(channel::kCacheLine) Wakeup {
 public:
  /// Wait for it edge-triggered, since nothing reads the eventfd.
  int fd() const { return event_.get(); }

  void set_asleep(bool asleep) { asleep_.store(asleep, std::memory_order_relaxed); }

  void wake() const { eventfd_write(event_.get(), 1); }
  void wake_if_asleep() {
    if (asleep_.load(std::memory_order_relaxed) && asleep_.exchange(false)) wake();
  }

 private:
  const Fd event_ = open_eventfd();
  std::atomic<bool> asleep_ = false;
};

}  // namespace braid::device
