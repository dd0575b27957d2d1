#pragma once

#include <sys/signalfd.h>

#include <csignal>

#include "drivers/os/error.h"
#include "drivers/os/system.h"

namespace braid {

/// Turns SIGINT, SIGTERM and SIGHUP into a descriptor, so that a program ends by its own clean-up.
/// It covers this thread and those that it starts later.
class StopSignals {
 public:
  StopSignals() {
    sigset_t set;
    sigemptyset(&set);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&set, number);
    pthread_sigmask(SIG_BLOCK, &set, nullptr);
    fd_ = Fd(checked(signalfd(-1, &set, SFD_CLOEXEC), "signalfd"));
  }

  int fd() const { return fd_.get(); }

  /// Waits up to `time` for a signal, and returns whether one is pending.
  bool interrupt(Nanos time) const { return await_readable(fd(), time); }

  /// Waits for a signal, and returns its number.
  int take() const {
    signalfd_siginfo signal{};
    checked(TEMP_FAILURE_RETRY(read(fd(), &signal, sizeof signal)), "signalfd");
    return static_cast<int>(signal.ssi_signo);
  }

 private:
  Fd fd_;
};

}  // namespace braid
