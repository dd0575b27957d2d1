// How a client hears of things without polling.
#pragma once

#include <unistd.h>

#include <cstdint>

#include "drivers/channel/protocol.h"
#include "drivers/device/handle_table.h"
#include "drivers/os/fd.h"

namespace braid::device {

/// The writing end of an EventPipe. A client that leaves thousands unread loses the later ones.
template <class Event>
class EventSink {
 public:
  explicit EventSink(Fd writer) : writer_(std::move(writer)) {}

  void raise(const Event& event) const {
    [[maybe_unused]] const ssize_t written = write(writer_.get(), &event, sizeof event);
  }

 private:
  Fd writer_;
};

using AsyncEvents = EventSink<channel::AsyncEvent>;

struct CompletionChannel : Shared {
  CompletionChannel(uint32_t own_handle, Fd writer) : handle(own_handle), cqs(std::move(writer)) {}

  uint32_t handle;
  EventSink<uint32_t> cqs;
};

}  // namespace braid::device
