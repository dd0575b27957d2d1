#pragma once

#include <atomic>

#include "drivers/os/bare/fd.h"
#include "transport/base/bytes.h"
#include "transport/base/list.h"

namespace braid::shim {

/// The events of a completion channel or of a device. They come from a pipe that the daemon writes
/// and, once the daemon has gone, from a fallback pipe that the shim writes.
///
/// The program gets an epoll descriptor over both pipes. That descriptor stays valid in the
/// program's own epoll sets when the daemon goes, and is then readable only if there is an event.
class EventSource {
 public:
  /// Returns an errno.
  int open(Fd pipe);

  int fd() const { return epoll_.get(); }

  /// The pipe to read next, which blocks unless the program has set O_NONBLOCK on `fd`.
  int current_pipe();

  // These three need the context's `tables`.

  /// Does nothing if no descriptor is free, and the events then end with the daemon's pipe.
  void open_fallback();
  void close_fallback() { fallback_writer_ = Fd(); }

  /// Moves on to the fallback, once `pipe` has been read to its end. False if there is none to move
  /// to.
  bool switch_from(int pipe);

  /// Writes to the fallback. A program that leaves thousands of events unread loses the later ones.
  void raise(Bytes event) const;

  Link<EventSource> link{this};

 private:
  struct Reader {
    Fd pipe;
    std::atomic<bool> blocks = true;
  };

  bool watch(const Reader& reader) const;

  Fd epoll_;
  Reader from_daemon_;
  Reader fallback_;
  Fd fallback_writer_;
  std::atomic<Reader*> current_ = &from_daemon_;
};

}  // namespace braid::shim
