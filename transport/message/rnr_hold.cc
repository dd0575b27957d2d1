#include "transport/message/rnr_hold.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace braid {
namespace {

std::pair<uint64_t, uint16_t> position(const Fragment& fragment) {
  return {fragment.message->ordinal, fragment.posn};
}

}  // namespace

Fragment RnrHold::take() {
  const Fragment fragment = refused_.back();
  refused_.pop_back();
  if (state_ == State::kProbeDue) {
    probe_posn_ = fragment.posn;
    ++context_.counters.tx_brnr_probes;
    enter(State::kProbeSent);
  }
  return fragment;
}

OutboundMessage* RnrHold::on_refused(Fragment fragment, Nanos backoff) {
  refused_.insert(std::ranges::upper_bound(refused_, position(fragment), std::greater(), position),
                  fragment);
  // An acknowledged packet shows that the message has a receive by now. Any hold is then for a
  // later message, and must not delay this one.
  if (fragment.message->acknowledged > 0) {
    resume();
    return nullptr;
  }

  OutboundMessage& oldest = *refused_.back().message;
  const bool same_message = oldest.ordinal == blocked_ && attempts_ > 0;
  const bool was_probe = position(fragment) == std::pair(blocked_, probe_posn_);
  if (state_ == State::kProbeSent && !was_probe && oldest.ordinal >= blocked_) return nullptr;
  if (!same_message) {
    blocked_ = oldest.ordinal;
    attempts_ = 1;
  } else if (state_ == State::kOpen || state_ == State::kProbeSent) {
    ++attempts_;
  }
  if (qp_.rnr_retry != TagOwner::kRetryForever && attempts_ > qp_.rnr_retry) return &oldest;

  enter(State::kHeld);
  context_.timers.arm(backoff_, context_.now + backoff);
  return nullptr;
}

void RnrHold::resume() {
  backoff_.cancel();
  enter(State::kOpen);
  qp_.on_tag_ready(tag_);
}

void RnrHold::drop_aborted() {
  std::erase_if(refused_, [](const Fragment& fragment) { return fragment.message->is_aborted(); });
  resume();
}

void RnrHold::enter(State state) {
  if (state_ == State::kHeld) --qp_.held_tags;
  if (state == State::kHeld) ++qp_.held_tags;
  state_ = state;
}

void RnrHold::on_backoff_over() {
  enter(State::kProbeDue);
  qp_.on_tag_ready(tag_);
}

}  // namespace braid
