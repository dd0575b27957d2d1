#pragma once

#include <array>
#include <cstdint>

#include "transport/base/list.h"
#include "transport/base/time.h"

namespace braid {

/// Calls one method of its owner when due. Destroying it cancels it.
class Timer {
 public:
  template <auto Method, class Owner>
  static Timer calling(Owner* owner) {
    return {owner, [](void* self) { (static_cast<Owner*>(self)->*Method)(); }};
  }

  bool armed() const { return link_.linked(); }
  void cancel() { link_.unlink(); }

  /// When it is due, or was last due.
  Nanos deadline() const { return deadline_; }

 private:
  friend class TimerWheel;

  Timer(void* owner, void (*expire)(void*)) : owner_(owner), expire_(expire) {}

  Link<Timer> link_{this};
  Nanos deadline_{};
  void* owner_;
  void (*expire_)(void*);
};

/// A hierarchical timing wheel: arming and cancelling take constant time, and timers that are not
/// due cost nothing. A timer never fires early, and is at most one tick late.
class TimerWheel {
 public:
  static constexpr Nanos kTick = 128ns;

  void arm(Timer& timer, Nanos deadline);

  /// Arms the timer unless it is already due sooner.
  void arm_by(Timer& timer, Nanos deadline) {
    if (!timer.armed() || deadline < timer.deadline_) arm(timer, deadline);
  }

  /// Fires every timer that is due at `now`. A timer may arm itself again, for a later time.
  void advance(Nanos now);

  /// No timer is due before this. It may be earlier than any timer; kNever when none is armed.
  Nanos next_deadline();

 private:
  static constexpr int kSlotBits = 6;
  static constexpr int kSlots = 1 << kSlotBits;
  static constexpr int kLevels = 10;  // Covers every Nanos value.

  struct Level {
    uint64_t occupied = 0;  // May still name a slot whose timers were all cancelled.
    std::array<List<Timer>, kSlots> slots;
  };

  struct Slot {
    List<Timer>* timers;  // Null when the wheel is empty.
    uint64_t first_tick;
  };

  void insert(Timer& timer);
  Slot earliest_slot();

  uint64_t tick_ = 0;       // No timer is filed under an earlier tick.
  Nanos earliest_{kNever};  // A lower bound on the start of the earliest slot.
  std::array<Level, kLevels> levels_;
};

}  // namespace braid
