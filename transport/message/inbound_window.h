#pragma once

#include <cstdint>

#include "transport/base/ring.h"
#include "transport/base/serial.h"
#include "transport/message/messages.h"

namespace braid {

/// The peer's messages after the CDMSN. Position 0 is the oldest that is not delivered in order.
class InboundWindow {
 public:
  explicit InboundWindow(Pool<InboundMessage>& pool) : pool_(pool) {}
  InboundWindow(const InboundWindow&) = delete;
  InboundWindow& operator=(const InboundWindow&) = delete;
  ~InboundWindow() { clear(); }

  void start_at(uint16_t msn) { first_msn_ = msn; }
  uint16_t first_msn() const { return first_msn_; }
  int position_of(uint16_t msn) const { return ahead(msn, first_msn_); }
  int size() const { return static_cast<int>(messages_.size()); }

  /// Null when no packet of that message has been accepted.
  InboundMessage* at(int position) const {
    return position >= 0 && position < size() ? messages_[position] : nullptr;
  }

  /// The MSN is within kMessageWindow of the first, and has no message yet.
  InboundMessage& open(uint16_t msn) {
    const int position = position_of(msn);
    while (size() <= position) messages_.push_back(nullptr);
    InboundMessage* message = messages_[position] = pool_.acquire();
    message->msn = msn;
    return *message;
  }

  void pop() {
    pool_.release(messages_.pop_front());
    ++first_msn_;
  }

  void clear() {
    while (!messages_.empty()) {
      if (InboundMessage* message = messages_.pop_front()) pool_.release(message);
    }
  }

 private:
  Pool<InboundMessage>& pool_;
  Ring<InboundMessage*> messages_;
  uint16_t first_msn_ = 0;
};

}  // namespace braid
