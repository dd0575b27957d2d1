#pragma once

#include <algorithm>
#include <cstdint>
#include <queue>
#include <vector>

#include "transport/base/time.h"

namespace braid::sim {

struct Packet;

/// Something that events happen to.
class Actor {
 public:
  /// `packet` is the one that was scheduled, or null.
  virtual void act(Packet* packet) = 0;

 protected:
  ~Actor() = default;
};

/// An Actor that calls one method of its owner.
template <class Owner, void (Owner::*Method)()>
class Alarm final : public Actor {
 public:
  explicit Alarm(Owner* owner) : owner_(owner) {}
  void act(Packet* /*packet*/) override { (owner_->*Method)(); }

 private:
  Owner* owner_;
};

/// Virtual time. Events of the same nanosecond happen in the order that they were scheduled.
///
/// Nearly every event is a link's delay away or less. Those take constant time, in a wheel with a
/// slot for each nanosecond; the rest wait in a heap until the wheel reaches them.
class EventQueue {
 public:
  /// Events up to `usual_delay` ahead should be quick.
  explicit EventQueue(Nanos usual_delay);

  Nanos now() const { return now_; }

  /// A time in the past means now. Events cannot be cancelled, so an Actor ignores stale ones.
  void schedule(Nanos at, Actor& actor, Packet* packet = nullptr) {
    if (at - now_ < horizon_) {
      add_to_wheel(std::max(at, now_), actor, packet);
    } else {
      distant_.push({at, distant_count_++, &actor, packet});
    }
  }

  /// Runs every event before `end`, and leaves the clock there.
  void run_until(Nanos end);

 private:
  struct Event {
    Actor* actor;
    Packet* packet;
  };
  using Slot = std::vector<Event>;

  struct Distant {
    Nanos at;
    uint64_t order;
    Actor* actor;
    Packet* packet;

    bool operator<(const Distant& other) const {
      return std::pair(at, order) > std::pair(other.at, other.order);
    }
  };

  size_t slot_of(Nanos time) const { return time.count() & (horizon_.count() - 1); }

  void add_to_wheel(Nanos at, Actor& actor, Packet* packet) {
    const size_t index = slot_of(at);
    Slot& slot = wheel_[index];
    if (slot.capacity() == 0 && !spare_.empty()) {
      slot = std::move(spare_.back());
      spare_.pop_back();
    }
    slot.push_back({&actor, packet});
    ++in_wheel_;
    occupied_[index / 64] |= uint64_t{1} << index % 64;
  }

  Nanos next_event() const;
  void advance(Nanos to);

  const Nanos horizon_;  // A power of two.
  Nanos now_{};
  size_t in_wheel_ = 0;
  std::vector<Slot> spare_;  // The memory of slots that have run, which is still in the cache.
  std::vector<Slot> wheel_;
  std::vector<uint64_t> occupied_;  // A bit for each slot.
  std::priority_queue<Distant> distant_;
  uint64_t distant_count_ = 0;
};

}  // namespace braid::sim
