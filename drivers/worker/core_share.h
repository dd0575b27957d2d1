#pragma once

#include <cstdint>
#include <random>

#include "transport/base/time.h"

namespace braid::device {

/// Decides when an unpinned worker that gets too little of its core should try another.
///
/// Linux leaves two threads that often yield on one core for tens of milliseconds, even beside a
/// core that is mostly idle. A worker cannot see the other cores, so it moves when it is starved in
/// a stream. It moves only every other time, at random, or two workers would move together.
class CoreShare {
 public:
  static constexpr Nanos kPeriod = 2ms;

  explicit CoreShare(uint32_t seed) : random_(seed) {}

  void on_large_burst() { ++large_bursts_; }
  void on_sleep(Nanos time) { asleep_for_ += time; }

  /// Whether `end_period` is due. A period ends only in a stream, since reading a thread's CPU time
  /// is a system call.
  bool is_due(Nanos now) const {
    return large_bursts_ >= kLeastBursts && now - began_at_ >= kPeriod;
  }

  /// `cpu_time` is the thread's total. Returns whether the worker should move.
  bool end_period(Nanos now, Nanos cpu_time) {
    const Nanos awake_for = now - began_at_ - asleep_for_;
    const bool starved = 100 * (cpu_time - cpu_time_) < kLeastPercent * awake_for;
    began_at_ = now;
    cpu_time_ = cpu_time;
    asleep_for_ = 0ns;
    large_bursts_ = 0;
    return starved && std::bernoulli_distribution()(random_);
  }

 private:
  static constexpr uint32_t kLeastBursts = 5;

  // A worker that shares its core only with its own copier gets more than this.
  static constexpr int kLeastPercent = 55;

  std::minstd_rand random_;
  Nanos began_at_{};
  Nanos cpu_time_{};
  Nanos asleep_for_{};
  uint32_t large_bursts_ = 0;
};

}  // namespace braid::device
