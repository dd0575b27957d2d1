#pragma once

#include <atomic>

#include "drivers/os/bare/fd.h"
#include "transport/base/bytes.h"
#include "transport/base/list.h"

namespace braid::shim {

/// Where a completion channel's events, or a device's, come from: a pipe that the daemon writes
/// and, once the daemon has gone, one that the shim writes in its place.
///
/// The program is shown an epoll descriptor over both. It stays in the program's own epoll sets
/// across the change, and afterwards is readable only when there is an event.
class EventSource {
 public:
  /// Returns an errno.
  int open(Fd pipe);

  int fd() const { return shown_.get(); }

  /// The pipe to read next, which blocks unless the program has set O_NONBLOCK on `fd`.
  int current_pipe();

  // These three need the context's `tables`.

  /// Without descriptors to spare it does nothing, and the events end with the daemon's.
  void open_stand_in();
  void close_stand_in() { stand_in_writer_ = Fd(); }

  /// That pipe has been read to its end. False when there is no other.
  bool move_on_from(int pipe);

  /// Only after `open_stand_in`. As with the daemon's, thousands left unread lose the later ones.
  void raise(Bytes event) const;

  Link<EventSource> link{this};

 private:
  struct Reader {
    Fd pipe;
    std::atomic<bool> blocks = true;
  };

  bool show(const Reader& reader) const;

  Fd shown_;
  Reader from_daemon_;
  Reader stand_in_;
  Fd stand_in_writer_;
  std::atomic<Reader*> current_ = &from_daemon_;
};

}  // namespace braid::shim
