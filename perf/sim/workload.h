#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "perf/sim/record.h"
#include "transport/base/ring.h"

namespace braid::sim {

/// The programs of a scenario: they decide which message is sent when, over any Transport.
///
/// Each connection carries a stream of messages, as many outstanding as are allowed. A stream is
/// endless, or some chunks cut into messages. In a ring all-reduce there is a chunk for each step,
/// and a message may leave once the same part of the step before has arrived from the rank before.
class Workload final : private Application {
 public:
  Workload(const Scenario& scenario, std::span<const uint32_t> host_of_rank, Fabric& fabric);

  Transport& transport() { return *transport_; }
  size_t connections() const { return streams_.size(); }

  /// The payload of a finite workload.
  double total_bytes() const {
    return static_cast<double>(chunk_bytes_) * static_cast<double>(chunks_ * connections());
  }

  /// The hosts that talk.
  std::span<const Pair> pairs() const { return pairs_; }

  /// Whether a finite workload has nothing left to wait for.
  bool is_over() const { return spec_.is_finite() && unfinished_ == 0; }

  /// No transport can finish a finite workload sooner on a fabric of this capacity.
  Nanos ideal_time(double capacity_gbps) const;

  Outcome take_outcome() { return std::move(outcome_); }

 private:
  struct Stream final : Actor {
    void act(Packet* /*none*/) override {
      started = true;
      workload->fill(id);
    }

    Workload* workload = nullptr;
    ConnectionId id = 0;
    bool started = false;
    bool failed = false;
    uint64_t available = 0;  // Messages whose data exists.
    uint64_t sent = 0;
    Ring<Nanos> sent_at;  // Of those outstanding.
  };

  void on_arrived(ConnectionId connection) override;
  void on_completed(ConnectionId connection, bool succeeded) override;
  bool traces_acknowledgments() const override { return spec_.join_at > 0ns; }
  void on_acknowledged(ConnectionId connection, Nanos sent_at) override;
  void fill(ConnectionId connection);
  uint32_t bytes_of(uint64_t message) const;
  Picos longest_chain() const;

  const WorkloadSpec& spec_;
  const Nanos warmup_;
  Fabric& fabric_;
  EventQueue& events_;
  const uint64_t chunk_bytes_;
  const uint64_t chunks_;
  const uint64_t messages_per_chunk_;
  std::vector<Pair> pairs_;
  std::vector<Stream> streams_;  // The connections of pair i come together.
  uint64_t unarrived_ = 0;
  uint64_t unfinished_ = 0;
  Outcome outcome_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace braid::sim
