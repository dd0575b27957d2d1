#pragma once

#include <cstdint>
#include <vector>

#include "transport/flow/tracker.h"
#include "transport/message/context.h"

namespace braid {

/// A requester's recovery from BRNR (4.10): it keeps the refused data, waits out the back-off,
/// sends one packet as a probe, and resumes when that is accepted or the hold is cancelled.
class RnrHold {
 public:
  RnrHold(Tag& tag, TagOwner& qp, MessageContext& context)
      : tag_(tag), qp_(qp), context_(context) {}
  ~RnrHold() { enter(State::kOpen); }

  bool is_open() const { return state_ == State::kOpen; }

  /// Whether refused data may be sent now. It goes before new data.
  bool has_sendable() const {
    return !refused_.empty() && (state_ == State::kOpen || state_ == State::kProbeDue);
  }
  const OutboundMessage& next_message() const { return *refused_.back().message; }
  Fragment take();

  /// Returns the message that has run out of retries, or null.
  OutboundMessage* on_refused(Fragment fragment, Nanos backoff);

  /// An accepted packet shows that its message has a buffer (4.10.2).
  void on_acknowledged(const OutboundMessage& message) {
    if (!is_open() && message.ordinal == blocked_) resume();
  }

  void resume();
  void drop_aborted();

 private:
  enum class State : uint8_t { kOpen, kHeld, kProbeDue, kProbeSent };

  void enter(State state);
  void on_backoff_over();

  Tag& tag_;
  TagOwner& qp_;
  MessageContext& context_;
  State state_ = State::kOpen;
  uint16_t probe_posn_ = 0;
  uint32_t attempts_ = 0;          // Refusals of `blocked_`, one for each try.
  uint64_t blocked_ = 0;           // The ordinal of the message that the hold waits for.
  std::vector<Fragment> refused_;  // The oldest is last.
  Timer backoff_ = Timer::calling<&RnrHold::on_backoff_over>(this);
};

}  // namespace braid
