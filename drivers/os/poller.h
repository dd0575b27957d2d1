#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <span>

#include "drivers/os/bare/fd.h"
#include "transport/base/time.h"

namespace braid {

/// An epoll set, whose events carry the descriptor.
class Poller {
 public:
  static constexpr size_t kMaxEvents = 32;  // Of one wait.

  Poller();

  void add(int fd, uint32_t events = EPOLLIN);
  void remove(int fd);

  /// Readable while any member is ready, so that one set can be a member of another.
  int fd() const { return epoll_.get(); }

  /// May return no events before `limit` has passed. The span is valid until the next wait.
  std::span<const epoll_event> wait(Nanos limit = kNever);

 private:
  Fd epoll_;
  Fd timer_;
  Nanos timer_due_at_{};
  std::array<epoll_event, kMaxEvents> events_;
};

}  // namespace braid
