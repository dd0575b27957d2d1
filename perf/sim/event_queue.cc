#include "perf/sim/event_queue.h"

#include <bit>

namespace braid::sim {

namespace {

constexpr uint64_t kFewestSlots = 1 << 13;
constexpr uint64_t kMostSlots = 1 << 20;

}  // namespace

EventQueue::EventQueue(Nanos usual_delay)
    : horizon_(std::bit_ceil(std::clamp<uint64_t>(usual_delay.count(), kFewestSlots, kMostSlots))),
      wheel_(horizon_.count()),
      occupied_(horizon_.count() / 64) {}

Nanos EventQueue::next_event() const {
  if (events_.in_use() == 0) return distant_.empty() ? kNever : distant_.top().at;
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
    while (slot.first != nullptr) {
      const Event event = *slot.first;
      events_.release(std::exchange(slot.first, event.next));
      if (event.next != nullptr) __builtin_prefetch(event.next->packet);
      event.actor->act(event.packet);
    }
    occupied_[index / 64] &= ~(uint64_t{1} << index % 64);
  }
  advance(end);
}

}  // namespace braid::sim
