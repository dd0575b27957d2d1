#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "drivers/common/account.h"
#include "drivers/os/poller.h"
#include "transport/base/bytes.h"

namespace braid::device {

class EventSocket;

/// Returns the writing end of a stream socket on which `reader` cannot send anything back.
Fd one_way_socket(Fd& reader);

/// Sends the backlogs of a device's EventSockets when they have room again. For the control thread.
class EventFlusher {
 public:
  /// Readable when `deliver` has something to do.
  int fd() const { return poller_.fd(); }
  void deliver();

 private:
  friend class EventSocket;

  Poller poller_;  // Of the sockets that are backed up.
  std::map<int, EventSocket*> sockets_;
};

/// A stream of events to a client, on which the client cannot block the sender. On a pipe it could:
/// a blocked splice holds the pipe's lock. The control thread makes and destroys the socket.
class EventSocket {
 public:
  /// The most that waits here while the kernel's buffer, of a few hundred events, is full.
  static constexpr size_t kMaxBacklogBytes = 64 << 10;

  EventSocket(EventFlusher& event_flusher, const std::shared_ptr<Account>& account);
  ~EventSocket();

  Fd take_reader() { return std::move(reader_); }

  /// For any thread. The event is lost if the backlog is full.
  void send(Bytes event) const;

 private:
  friend class EventFlusher;

  /// False when there is no room. True if the client has closed its end.
  bool try_send(Bytes bytes) const;
  void flush();

  EventFlusher& event_flusher_;
  const Charge charge_;
  Fd reader_;
  Fd writer_;
  mutable std::atomic<bool> backed_up_ = false;  // The flusher polls it. Changes under `mutex_`.
  mutable std::mutex mutex_;
  mutable std::vector<uint8_t> backlog_;
};

}  // namespace braid::device
