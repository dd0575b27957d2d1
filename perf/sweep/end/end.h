#pragma once

#include <cstdint>
#include <memory>

#include "drivers/config/units.h"
#include "drivers/os/system.h"
#include "perf/sweep/link.h"

namespace braid::sweep {

/// One end of a transport, with a function for each request in link.h.
class End {
 public:
  virtual ~End() = default;

  virtual Json describe() = 0;
  virtual Json open(const Trial& trial, bool is_target) = 0;
  virtual void join(const Json& address) = 0;

  /// Returns soon after `link` has input.
  virtual void serve(uint32_t size, const Link& link) = 0;

  /// Keeps the queue full, for goodput.
  virtual Json stream() = 0;

  /// One message at a time, for latency.
  virtual Json ping() = 0;

  /// As many messages as can be checked afterwards.
  virtual Json round() = 0;

  /// Returns how many bytes it compared.
  virtual uint64_t check(uint64_t first, uint64_t end, uint32_t size) = 0;

  virtual Json close() = 0;
};

std::unique_ptr<End> make_verbs_end(const std::string& device);
std::unique_ptr<End> make_tcp_end(const std::string& address);

/// Throws TrialFailed when progress stops.
class Watchdog {
 public:
  explicit Watchdog(Nanos timeout) : timeout_(timeout) {}

  void note(bool progress) {
    const Nanos now = monotonic_now();
    if (progress) moved_at_ = now;
    if (now - moved_at_ <= timeout_) return;
    throw TrialFailed(Outcome::kNothingMoved, "nothing moved for " + format_time(timeout_));
  }

 private:
  Nanos timeout_;
  Nanos moved_at_ = monotonic_now();
};

/// Goodput after the warm-up. The interval begins and ends on a delivery, so it counts no part of a
/// message, and a stall at its end counts in full.
class Meter {
 public:
  explicit Meter(const Method& method, Nanos now = monotonic_now())
      : duration_(method.duration), warm_at_(now + method.warm_up()) {}

  bool is_done() const { return elapsed_ >= duration_; }
  Json result() const { return {{"bytes", bytes_}, {"elapsed", elapsed_}}; }

  void on_delivery(uint64_t bytes, Nanos now = monotonic_now()) {
    if (bytes == 0 || now < warm_at_ || is_done()) return;
    if (began_at_ == kNever) {
      began_at_ = now;
      return;
    }
    bytes_ += bytes;
    elapsed_ = now - began_at_;
  }

 private:
  Nanos duration_;
  Nanos warm_at_;
  Nanos began_at_ = kNever;
  Nanos elapsed_{};
  uint64_t bytes_ = 0;
};

/// Times `exchange` again and again. The last one is waited for, so the slowest are not cut off.
template <class Exchange>
Histogram time_each(const Method& method, Exchange exchange) {
  Histogram times;
  for (const Nanos until = monotonic_now() + method.latency_time();;) {
    const Nanos began_at = monotonic_now();
    exchange();
    const Nanos now = monotonic_now();
    times.add(now - began_at);
    if (now >= until) return times;
  }
}

}  // namespace braid::sweep
