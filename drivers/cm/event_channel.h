#pragma once

#include <sys/socket.h>

#include <deque>

#include "drivers/channel/cm_protocol.h"
#include "drivers/os/fd.h"

namespace braid::cm {

/// The events of an rdma_event_channel. They stay here until they are taken, so that they can
/// follow an id that migrates and vanish with one that is destroyed. The pipe only says that there
/// are some.
class EventChannel {
 public:
  explicit EventChannel(Fd pipe) : pipe_(std::move(pipe)) {}

  void push(const channel::CmReport& event) {
    events_.push_back(event);
    if (!token_out_) token_out_ = send(pipe_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
  }

  channel::CmReport take() {
    channel::CmReport event{};
    if (!events_.empty()) {
      event = events_.front();
      events_.pop_front();
    }
    if (events_.empty()) event.take_token = std::exchange(token_out_, false) ? 1 : 0;
    return event;
  }

  void clear() { events_.clear(); }

  /// Removes the events of an id, and the connect requests that came to it.
  std::deque<channel::CmReport> extract(uint32_t id) {
    std::deque<channel::CmReport> extracted;
    std::erase_if(events_, [&](const channel::CmReport& event) {
      const bool concerned = event.handle == id || event.listener == id;
      if (concerned) extracted.push_back(event);
      return concerned;
    });
    return extracted;
  }

 private:
  Fd pipe_;
  std::deque<channel::CmReport> events_;
  bool token_out_ = false;
};

}  // namespace braid::cm
