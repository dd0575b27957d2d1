#include "perf/sim/event_queue.h"

#include <bit>
#include <utility>

namespace braid::sim {

namespace {

constexpr uint64_t kFewestSlots = 1 << 13;
constexpr uint64_t kMostSlots = 1 << 18;

// In a large fabric, the packets in flight are far more than the cache holds.
constexpr size_t kPrefetchAhead = 4;

}  // namespace

EventQueue::EventQueue(Nanos usual_delay)
    : horizon_(std::bit_ceil(std::clamp<uint64_t>(usual_delay.count(), kFewestSlots, kMostSlots))),
      wheel_(horizon_.count()),
      occupied_(horizon_.count() / 64) {}

Nanos EventQueue::next_event() const {
  if (in_wheel_ == 0) return distant_.empty() ? kNever : distant_.top().at;
  for (Nanos at = now_;;) {
    const size_t index = slot_of(at);
    const uint64_t ahead = occupied_[index / 64] >> index % 64;
    if (ahead != 0) return at + Nanos(std::countr_zero(ahead));
    at += Nanos(64 - index % 64);
  }
}

void EventQueue::advance(Nanos to) {
  now_ = to;
  for (; !distant_.empty() && distant_.top().at - now_ < horizon_; distant_.pop()) {
    add_to_wheel(distant_.top().at, *distant_.top().actor, distant_.top().packet);
  }
}

void EventQueue::run_until(Nanos end) {
  for (Nanos at = next_event(); at < end; at = next_event()) {
    advance(at);
    const size_t index = slot_of(at);
    Slot& slot = wheel_[index];
    // By index, because an event may add others to its own slot.
    for (size_t i = 0; i < slot.size(); ++i) {
      const Event& ahead = slot[std::min(i + kPrefetchAhead, slot.size() - 1)];
      __builtin_prefetch(ahead.actor);
      __builtin_prefetch(ahead.packet);
      slot[i].actor->act(slot[i].packet);
    }
    in_wheel_ -= slot.size();
    slot.clear();
    spare_.push_back(std::exchange(slot, {}));
    occupied_[index / 64] &= ~(uint64_t{1} << index % 64);
  }
  advance(end);
}

}  // namespace braid::sim
