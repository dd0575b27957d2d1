#include "transport/flow/rx_flow.h"

#include <algorithm>

#include "transport/base/serial.h"

namespace braid {
namespace {

constexpr int kWindow = wire::BitVector::kBits;

// The window is measured from UNA, or a window full of refused FSNs could never be cleared. A UNA
// further ahead than this is taken to come from before the sequence space wrapped.
constexpr int kMaxUnaAdvance = 4 * kWindow;

}  // namespace

RxFlow::Arrival RxFlow::classify(uint16_t fsn, uint16_t una) const {
  const int offset = ahead(fsn, next_);
  if (offset < 0) return Arrival::kDuplicate;
  const int cleared = std::max(0, ahead(una, next_));
  if (cleared > kMaxUnaAdvance || cleared > offset || offset - cleared >= kWindow) {
    return Arrival::kOutOfWindow;
  }
  const bool seen = before(fsn, end_) && (received_.test(offset) || refused_.test(offset));
  return seen ? Arrival::kDuplicate : Arrival::kNew;
}

void RxFlow::clear_before(uint16_t una) {
  if (!before(next_, una)) return;
  advance(ahead(una, next_));
  advance(received_.leading_run());
}

bool RxFlow::mark_received(uint16_t fsn) {
  if (fsn == next_ && in_order()) {
    end_ = ++next_;
    return true;
  }
  const int offset = ahead(fsn, next_);
  // Other packets of the burst may have moved the window so far that this FSN seems to be ahead.
  if (offset < 0 || offset >= kWindow || received_.test(offset)) return false;
  received_.set(offset);
  extend_to(fsn);
  if (offset == 0) advance(received_.leading_run());
  return true;
}

void RxFlow::mark_refused(uint16_t fsn) {
  refused_.set(ahead(fsn, next_));
  extend_to(fsn);
}

void RxFlow::describe(wire::Ack& ack) const {
  ack.cumulative_fsn = next_ - 1;
  ack.max_fsn = end_ - 1;
  if (in_order()) return;
  ack.status = refused_.any() ? wire::AckStatus::kBrnr : wire::AckStatus::kSelective;
  ack.received = received_;
  ack.refused = refused_;
}

void RxFlow::advance(int count) {
  received_.drop(count);
  refused_.drop(count);
  next_ += count;
  if (before(end_, next_)) end_ = next_;
}

void RxFlow::extend_to(uint16_t fsn) {
  if (!before(fsn, end_)) end_ = fsn + 1;
}

}  // namespace braid
