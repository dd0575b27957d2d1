#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "perf/sim/record.h"

namespace braid::sim {

/// The programs of a scenario: they decide which message is sent when, over any Transport.
class Workload : protected Application {
 public:
  virtual ~Workload() = default;

  Transport& transport() { return *transport_; }

  /// The hosts that talk. The connections of pair i come together.
  std::span<const Pair> pairs() const { return pairs_; }
  size_t connections() const { return pairs_.size() * spec_.connections; }

  /// The payload of a finite workload.
  virtual double total_bytes() const { return 0; }

  /// Whether a finite workload has nothing left to wait for.
  virtual bool is_over() const { return false; }

  /// No transport can finish a finite workload sooner on a fabric of this capacity.
  virtual Nanos ideal_time(double /*capacity_gbps*/) const { return {}; }

  /// Ends the run. It may let more time pass, to learn what became of the measured messages.
  virtual Outcome take_outcome() { return std::move(outcome_); }

 protected:
  Workload(const Scenario& scenario, Fabric& fabric)
      : spec_(scenario.workload),
        warmup_(scenario.warmup),
        fabric_(fabric),
        events_(fabric.medium().events),
        pairs_(rank_pairs(spec_)),
        transport_(Transport::create(scenario, fabric, *this)) {}

  const WorkloadSpec& spec_;
  const Nanos warmup_;
  Fabric& fabric_;
  EventQueue& events_;
  std::vector<Pair> pairs_;  // Ranks, until they are connected.
  Outcome outcome_;
  std::unique_ptr<Transport> transport_;
};

/// Each rank sends messages at random times to random peers, whatever became of the earlier ones.
std::unique_ptr<Workload> make_poisson_workload(const Scenario& scenario,
                                                std::span<const uint32_t> host_of_rank,
                                                Fabric& fabric);

}  // namespace braid::sim
