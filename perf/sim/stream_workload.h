#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "perf/sim/workload.h"
#include "transport/base/ring.h"

namespace braid::sim {

/// Each connection carries a stream of messages, as many outstanding as are allowed. A stream is
/// endless, or some chunks cut into messages. In a ring all-reduce there is a chunk for each step,
/// and a message may leave once the same part of the step before has arrived from the rank before.
class StreamWorkload final : public Workload {
 public:
  StreamWorkload(const Scenario& scenario, std::span<const uint32_t> host_of_rank, Fabric& fabric);

  double total_bytes() const override {
    return static_cast<double>(chunk_bytes_) * static_cast<double>(chunks_ * connections());
  }
  bool is_over() const override { return spec_.is_finite() && unfinished_ == 0; }
  Nanos ideal_time(double capacity_gbps) const override;

 private:
  struct Stream final : Actor {
    void act(Packet* /*none*/) override {
      started = true;
      workload->fill(id);
    }

    StreamWorkload* workload = nullptr;
    ConnectionId id = 0;
    bool started = false;
    bool failed = false;
    uint64_t available = 0;  // Messages whose data exists.
    uint64_t sent = 0;
    Ring<Nanos> sent_at;  // Of those outstanding.
  };

  void on_arrived(ConnectionId connection, uint64_t message) override;
  void on_completed(ConnectionId connection, uint64_t message, bool succeeded) override;
  bool traces_acknowledgments() const override { return spec_.join_at > 0ns; }
  void on_acknowledged(ConnectionId connection, Nanos sent_at) override;
  void fill(ConnectionId connection);
  uint32_t bytes_of(uint64_t message) const;
  Picos longest_chain() const;

  const uint64_t chunk_bytes_;
  const uint64_t chunks_;
  const uint64_t messages_per_chunk_;
  std::vector<Stream> streams_;
  uint64_t unarrived_ = 0;
  uint64_t unfinished_ = 0;
};

}  // namespace braid::sim
