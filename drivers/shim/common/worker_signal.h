#pragma once

#include <sys/eventfd.h>

#include "drivers/channel/rings.h"

namespace braid::shim {

/// How a client makes one worker look at what it has published.
struct WorkerSignal {
  /// Makes a system call only if the worker would not otherwise look in time. What is not urgent
  /// may wait for the worker's next packet.
  ///
  /// Every call signals while the worker is kNotWatching. If only the first did, another thread's
  /// post could return before that signal, and a packet could then miss its receive.
  void wake(bool is_urgent = true) const {
    using enum channel::Doorbell::Worker;
    auto seen = doorbell->worker.load();
    const bool woke =
        seen == kAsleep && is_urgent && doorbell->worker.compare_exchange_strong(seen, kAwake);
    if (woke || seen == kNotWatching) eventfd_write(eventfd, 1);
  }

  channel::Doorbell* doorbell = nullptr;
  int eventfd = -1;
};

}  // namespace braid::shim
