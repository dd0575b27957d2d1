// How a client hears of things without polling.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <string>

#include "drivers/channel/protocol.h"
#include "drivers/device/handle_table.h"
#include "drivers/os/fd.h"

namespace braid::device {

/// The writing end of an EventPipe. A client that leaves thousands unread loses the later ones.
template <class Event>
class EventSink {
 public:
  explicit EventSink(Fd writer) : writer_(std::move(writer)) {}

  /// False when the pipe is full.
  bool raise(const Event& event) const { return write(writer_.get(), &event, sizeof event) > 0; }

 private:
  Fd writer_;
};

using AsyncEvents = EventSink<channel::AsyncEvent>;

/// What one client's queues on one worker have in common.
struct Owner {
  std::string label;  // For the log.
  const AsyncEvents& events;
  uint32_t worker;
  bool& completed;  // Set with each completion.
};

struct CompletionChannel : Shared {
  CompletionChannel(uint32_t own_handle, Fd writer) : handle(own_handle), cqs(std::move(writer)) {}

  uint32_t handle;
  EventSink<uint32_t> cqs;
};

}  // namespace braid::device
