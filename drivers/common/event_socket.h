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

/// Sends on what a device's EventSockets had no room for. For the control thread.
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

/// A stream of bytes to a client, which cannot make the sender wait. With a pipe it could: a reader
/// holds the pipe's lock for as long as a splice from it is blocked. The control thread makes and
/// destroys it.
class EventSocket {
 public:
  /// What waits here while the kernel's buffer, of a few hundred events, is full.
  static constexpr size_t kMaxBacklogBytes = 64 << 10;

  EventSocket(EventFlusher& event_flusher, const std::shared_ptr<Account>& account);
  EventSocket(const EventSocket&) = delete;
  EventSocket& operator=(const EventSocket&) = delete;
  ~EventSocket();

  Fd take_reader() { return std::move(reader_); }

  /// For any thread. The event is lost if the backlog is full.
  void send(Bytes event);

 private:
  friend class EventFlusher;

  /// False when there is no room. What the client has closed its end to counts as sent.
  bool try_send(Bytes bytes) const;
  void flush();

  EventFlusher& event_flusher_;
  const Charge charge_;
  Fd reader_;
  Fd writer_;
  std::atomic<bool> backed_up_ = false;  // The courier is watching it. Changes under the lock.
  std::mutex mutex_;
  std::vector<uint8_t> backlog_;
};

}  // namespace braid::device
