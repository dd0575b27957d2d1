#include "drivers/os/poller.h"

#include <sys/timerfd.h>

#include <algorithm>

#include "drivers/os/error.h"
#include "drivers/os/system.h"

namespace braid {

Poller::Poller()
    : epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create")),
      timer_(checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create")) {
  add(timer_.get(), EPOLLIN | EPOLLET);
}

void Poller::add(int fd, uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = fd}};
  checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

void Poller::remove(int fd) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

// Leaves the timer alone if it is already due within `limit`: setting the processor's timer, and
// clearing it after an early wake-up, can cost more than the rest of a sleep.
std::span<const epoll_event> Poller::wait(Nanos limit) {
  if (limit > 0ns && limit != kNever) {
    const Nanos now = monotonic_now();
    if (timer_due_at_ <= now || timer_due_at_ > now + limit) {
      timer_due_at_ = now + limit;
      const itimerspec due{.it_value = {timer_due_at_ / 1s, (timer_due_at_ % 1s).count()}};
      timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &due, nullptr);
    }
  }
  const int count = epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()),
                               limit > 0ns ? -1 : 0);
  const std::span events = std::span(events_).first(std::max(count, 0));
  const auto is_timer = [this](const epoll_event& event) { return event.data.fd == timer_.get(); };
  return {events.begin(), std::ranges::remove_if(events, is_timer).begin()};
}

}  // namespace braid
