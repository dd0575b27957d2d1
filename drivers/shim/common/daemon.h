#pragma once

#include <pthread.h>
#include <sys/types.h>

#include <array>

#include "drivers/channel/protocol.h"
#include "drivers/channel/socket.h"
#include "drivers/shim/common/refusal.h"
#include "drivers/shim/common/support.h"

namespace braid::shim {

template <class Request>
struct Outcome {
  int error = 0;
  typename Request::Reply reply{};
  std::array<Fd, channel::Message::kMaxFds> fds;
};

/// A connection to braidd. Any thread may call it.
class Daemon {
 public:
  /// Returns an errno, having said on standard error what is wrong.
  int connect(const char* path);

  int fd() const { return socket_.get(); }
  const channel::Hello::Reply& hello() const { return hello_; }

  /// True in the child of a fork, which must leave the connection and its rings to the parent.
  bool is_inherited() const { return getpid() != own_pid_; }

  bool has_hung_up() const;

  /// A refusal is explained on standard error. The error is EIO when the daemon has gone, or the
  /// connection is inherited.
  template <class Request>
  Outcome<Request> call(Request request, int fd = -1, bool explains = true) {
    channel::Message answer;
    const int error = exchange(Request::kType, bytes_of(request), fd, explains, answer);
    if (error != 0) return {error};
    return {0, answer.body_as<typename Request::Reply>(), std::move(answer.fds)};
  }

  /// For a request whose refusal the program will not see, and so is not explained.
  template <class Request>
  Outcome<Request> call_quietly(Request request) {
    return call(request, -1, false);
  }

  /// Waits neither for the daemon nor for another thread's call, which may be a long registration.
  void raise_cq_event(uint32_t handle) const;

  /// Sets errno too. Succeeds if the daemon has gone, so that a program can always clean up.
  template <class Request>
  int destroy(uint32_t handle) {
    const int error = call(Request{handle}).error;
    return result(error == EIO ? 0 : error);
  }

 private:
  int send(channel::Type type, Bytes request, int fd = -1) const;
  int ask_until_answered(channel::Type type, Bytes request, int fd, channel::Message& answer);
  int exchange(channel::Type type, Bytes request, int fd, bool explains, channel::Message& answer);

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  Fd socket_;
  pid_t own_pid_ = 0;
  channel::Hello::Reply hello_{};
};

}  // namespace braid::shim
