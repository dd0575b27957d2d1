#pragma once

#include <unistd.h>

#include <csignal>
#include <ctime>
#include <utility>

#include "drivers/os/error.h"

namespace braid {

/// While on, sends a signal to the constructing thread every millisecond. Restartable calls
/// restart, so the only wait that the signal ends is closing a socket with SO_LINGER. A client
/// could otherwise block the thread for as long as it likes, by passing such a socket or leaving
/// one unread.
class Interruptions {
 public:
  Interruptions() {
    struct sigaction action{};
    action.sa_handler = [](int /*signal*/) {};
    action.sa_flags = SA_RESTART;
    sigaction(SIGRTMIN, &action, nullptr);
    sigevent event{};
    event.sigev_signo = SIGRTMIN;
    event.sigev_notify = SIGEV_THREAD_ID;
    event._sigev_un._tid = gettid();
    checked(timer_create(CLOCK_MONOTONIC, &event, &timer_), "timer_create");
  }
  Interruptions(const Interruptions&) = delete;
  Interruptions& operator=(const Interruptions&) = delete;
  ~Interruptions() { timer_delete(timer_); }

  /// Makes a system call only for a change.
  void set(bool on) {
    if (std::exchange(on_, on) == on) return;
    const timespec period{0, on ? 1'000'000 : 0};
    const itimerspec schedule{period, period};
    timer_settime(timer_, 0, &schedule, nullptr);
  }

 private:
  timer_t timer_{};
  bool on_ = false;
};

}  // namespace braid
