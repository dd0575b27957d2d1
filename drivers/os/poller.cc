#include "drivers/os/poller.h"

#include <poll.h>
#include <sys/syscall.h>

#include <algorithm>

#include "drivers/os/error.h"

namespace braid {

Poller::Poller() : epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create")) {}

void Poller::add(int fd, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

void Poller::remove(int fd) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

std::span<const epoll_event> Poller::wait(Nanos limit) {
  const timespec time{limit / 1s, (limit % 1s).count()};
  const timespec* timeout = limit == kNever ? nullptr : &time;
  long count = 0;
  if (has_fine_timeouts_) {
    count = syscall(SYS_epoll_pwait2, epoll_.get(), events_.data(), events_.size(), timeout,
                    nullptr, 0);
    has_fine_timeouts_ = count >= 0 || errno == EINTR;
  }
  // Before Linux 5.11, and in some sandboxes, epoll itself counts only in milliseconds.
  if (pollfd set{epoll_.get(), POLLIN, 0}; !has_fine_timeouts_) {
    ppoll(&set, 1, timeout, nullptr);
    count = epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()), 0);
  }
  return std::span(events_).first(std::max(count, 0L));
}

}  // namespace braid
