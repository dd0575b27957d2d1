#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <random>
#include <span>

#include "drivers/port/faults/delay_line.h"
#include "drivers/port/faults/loss_model.h"
#include "drivers/port/faults/qp_faults.h"
#include "drivers/port/port.h"

namespace braid {

/// Faults to inject into what a port receives. The first four are probabilities for each packet.
struct FaultSettings {
  static constexpr Nanos kMaxDelay = 1s;

  bool any() const { return loss > 0 || corrupt > 0 || holds_packets(); }
  bool holds_packets() const {
    return reorder > 0 || duplicate > 0 || delay > 0ns || rate_gbps > 0;
  }

  /// The faults of a path that has these and then `next`. If both lose packets, the losses come in
  /// the bursts of `next`.
  FaultSettings followed_by(const FaultSettings& next) const;

  double loss = 0;
  double reorder = 0;
  double duplicate = 0;
  double corrupt = 0;
  Nanos delay{};
  double rate_gbps = 0;  // Zero for no bottleneck.
  Burst burst;           // Of the losses.
};

/// Injects faults into the packets that a port receives. The same seed and the same packets give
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

  /// The bottleneck has eight priorities, by the top three bits of the DSCP, as a switch does. Each
  /// element is the time at which all packets of that priority and above will have passed.
  using Bottleneck = std::array<std::atomic<Nanos>, 8>;

  /// All of the port's queues share `bottleneck`.
  Impairment(Port& port, Bottleneck& bottleneck, uint64_t seed)
      : port_(port), bottleneck_(bottleneck), random_(seed) {}
  ~Impairment();

  const FaultSettings& settings() const { return settings_; }
  void configure(const FaultSettings& settings) {
    settings_ = settings;
    loss_.configure(settings.loss, settings.burst);
  }

  /// Applies the port's faults to the first `arrived` datagrams of `burst`, and adds held datagrams
  /// that are due. Returns the burst's new size.
  size_t impair(std::span<Datagram> burst, size_t arrived, Nanos now) {
    return settings_.any() || !held_.empty() ? impair_all(burst, arrived, now) : arrived;
  }

  /// The same for the faults of single QPs. Call it after every `impair`.
  size_t apply(const QpFaultTable& table, std::span<Datagram> burst, size_t arrived, Nanos now) {
    return table.empty() && held_for_qps_.empty() ? arrived
                                                  : apply_to_qps(table, burst, arrived, now);
  }

  /// Takes the place of Port::release, since a duplicate is in a buffer that is not the port's.
  void release(std::span<const Datagram> datagrams);

  /// When a held packet is next due.
  Nanos next_deadline() const {
    return std::min(held_.next_deadline(), held_for_qps_.next_deadline());
  }

 private:
  size_t impair_all(std::span<Datagram> burst, size_t arrived, Nanos now);
  size_t apply_to_qps(const QpFaultTable& table, std::span<Datagram> burst, size_t arrived,
                      Nanos now);
  bool is_full() const { return held_.size() + held_for_qps_.size() >= Port::kMaxHeld; }
  bool survives(const Datagram& datagram, Nanos now);
  bool hold(Datagram datagram, Nanos now);
  std::optional<Nanos> pass_bottleneck(Datagram& datagram, Nanos now);
  Datagram duplicate(const Datagram& original);
  bool chance(double probability);
  Nanos lateness() { return Nanos(1 + random_() % kMaxLateness.count()); }

  Port& port_;
  Bottleneck& bottleneck_;
  FaultSettings settings_;
  LossModel loss_;
  std::mt19937_64 random_;
  absl::flat_hash_map<const uint8_t*, std::unique_ptr<uint8_t[]>> duplicates_;  // By their data.
  DelayLine held_;
  DelayLine held_for_qps_;
};

}  // namespace braid
