#pragma once

#include <cstdint>
#include <queue>
#include <random>
#include <span>
#include <vector>

#include "drivers/port/port.h"

namespace braid {

/// Faults to inject into what a port receives. The first four are probabilities for each packet.
struct FaultSettings {
  static constexpr Nanos kMaxDelay = 1s;

  bool any() const {
    return loss > 0 || reorder > 0 || duplicate > 0 || corrupt > 0 || delay > 0ns || rate_gbps > 0;
  }

  double loss = 0;
  double reorder = 0;
  double duplicate = 0;
  double corrupt = 0;
  Nanos delay{};
  double rate_gbps = 0;  // Zero for no bottleneck.
};

/// A port's receiving side, as a bad network would make it. The same seed and the same packets give
/// the same faults.
class Impairment {
 public:
  /// A reordered packet or a duplicate is held for a random time up to this.
  static constexpr Nanos kMaxLateness = 100us;

  /// The bottleneck marks with a probability that rises from 0 to 1 between the first two depths,
  /// and drops beyond the third.
  static constexpr double kMarkFromBytes = 128 << 10;
  static constexpr double kMarkAllBytes = 512 << 10;
  static constexpr double kQueueBytes = 2 << 20;

  Impairment(Port& port, uint64_t seed) : port_(port), random_(seed) {}
  Impairment(const Impairment&) = delete;
  Impairment& operator=(const Impairment&) = delete;
  ~Impairment();

  const FaultSettings& settings() const { return settings_; }
  void configure(const FaultSettings& settings) { settings_ = settings; }

  /// Like Port::receive, and the datagrams are released to the port in the same way.
  size_t receive(std::span<Datagram> burst, Nanos now) {
    return settings_.any() || !held_.empty() ? receive_impaired(burst, now)
                                             : port_.receive(burst, now);
  }

  /// When a held packet is next due.
  Nanos next_deadline() const { return held_.empty() ? kNever : held_.top().due; }

 private:
  struct Held {
    Nanos due;
    uint64_t order;  // Keeps packets with the same time in their order of arrival.
    Datagram datagram;

    bool operator<(const Held& other) const {
      return std::pair(due, order) > std::pair(other.due, other.order);
    }
  };

  size_t receive_impaired(std::span<Datagram> burst, Nanos now);
  bool admit(Datagram datagram, Nanos now);
  bool pass_bottleneck(Datagram& datagram, Nanos now);
  bool chance(double probability);
  Nanos lateness() { return Nanos(1 + random_() % kMaxLateness.count()); }

  Port& port_;
  FaultSettings settings_;
  std::mt19937_64 random_;
  std::priority_queue<Held> held_;
  uint64_t arrivals_ = 0;
  Nanos bottleneck_free_at_{};
};

}  // namespace braid
