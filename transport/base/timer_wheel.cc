#include "transport/base/timer_wheel.h"

#include <algorithm>
#include <bit>

namespace braid {
namespace {

uint64_t tick_at_or_after(Nanos time) {
  const auto tick = static_cast<uint64_t>(TimerWheel::kTick.count());
  return (static_cast<uint64_t>(time.count()) + tick - 1) / tick;
}

Nanos start_of(uint64_t tick) { return static_cast<int64_t>(tick) * TimerWheel::kTick; }

}  // namespace

void TimerWheel::arm(Timer& timer, Nanos deadline) {
  if (deadline == kNever) {
    timer.cancel();
    return;
  }
  timer.deadline_ = deadline;
  insert(timer);
}

// A timer is filed at the level of the highest digit in which its tick differs from the wheel's.
void TimerWheel::insert(Timer& timer) {
  const uint64_t tick = std::max(tick_at_or_after(timer.deadline_), tick_);
  const int level = (63 - std::countl_zero((tick ^ tick_) | 1)) / kSlotBits;
  const int shift = level * kSlotBits;
  const uint64_t slot = (tick >> shift) % kSlots;
  levels_[level].slots[slot].push_back(timer.link_);
  levels_[level].occupied |= uint64_t{1} << slot;
  earliest_ = std::min(earliest_, start_of(tick >> shift << shift));
}

TimerWheel::Slot TimerWheel::earliest_slot() {
  int shift = 0;
  for (Level& level : levels_) {
    for (; level.occupied != 0; level.occupied &= level.occupied - 1) {
      const uint64_t slot = std::countr_zero(level.occupied);
      if (level.slots[slot].empty()) continue;
      const uint64_t higher_digits = tick_ >> (shift + kSlotBits) << kSlotBits;
      return {&level.slots[slot], (higher_digits | slot) << shift};
    }
    shift += kSlotBits;
  }
  return {nullptr, 0};
}

Nanos TimerWheel::next_deadline() {
  const Slot slot = earliest_slot();
  earliest_ = slot.timers == nullptr ? kNever : start_of(slot.first_tick);
  return earliest_;
}

void TimerWheel::advance(Nanos now) {
  while (earliest_ <= now && next_deadline() <= now) {
    const Slot slot = earliest_slot();
    if (slot.timers == nullptr) break;  // Only when `now` is kNever itself.
    tick_ = slot.first_tick;
    while (Timer* timer = slot.timers->pop_front()) {
      if (timer->deadline_ <= now) {
        timer->expire_(timer->owner_);
      } else {
        insert(*timer);
      }
    }
  }
  tick_ = static_cast<uint64_t>(now / kTick);
}

}  // namespace braid
