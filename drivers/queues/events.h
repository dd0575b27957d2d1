// Asynchronous events and completion events, from the daemon to a client.
#pragma once

#include <cstdint>
#include <string>

#include "drivers/channel/protocol.h"
#include "drivers/common/event_socket.h"
#include "drivers/common/pd.h"
#include "drivers/queues/poller_waker.h"
#include "transport/copy/batch_queue.h"

namespace braid::device {

/// One stream of events. A client that leaves thousands unread loses the later ones.
template <class Event>
struct EventSink : EventSocket {
  using EventSocket::EventSocket;

  void raise(Event event) const { send(bytes_of(event)); }
};

using AsyncEvents = EventSink<channel::AsyncEvent>;

/// What a queue needs of its client. There is one for each client on each worker.
struct ClientContext {
  std::string label;  // For the log.
  const AsyncEvents& events;
  uint32_t worker;
  PollerWaker& pollers;
  BatchQueue& batches;
};

/// The daemon's end of an `ibv_comp_channel`. Each event is the handle of a CQ.
struct CompletionChannel : RefCounted {
  CompletionChannel(uint32_t own_handle, EventFlusher& event_flusher,
                    const std::shared_ptr<Account>& account)
      : handle(own_handle), cqs(event_flusher, account) {}

  uint32_t handle;
  EventSink<uint32_t> cqs;
};

}  // namespace braid::device
