// What one run leaves behind, from which the metrics and the time series are worked out.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "perf/sim/fabric/link.h"
#include "perf/sim/hosts/transport.h"

namespace braid::sim {

/// The state of a run at one time. Totals count from its start.
struct Sample {
  /// The time series follow this many connections.
  static constexpr size_t kFollowed = 16;

  struct Connection {
    uint64_t delivered_bytes;
    uint32_t window;
  };

  Nanos at{};
  TransportTotals totals;
  double capacity_bytes = 0;  // The payload that the bottleneck could have carried.
  std::array<uint64_t, kHops> deepest_bytes{};  // Since the sample before.
  std::vector<Connection> followed;
};

/// An acknowledgment reached a sender, and left it with this window.
struct Acknowledgment {
  Nanos rtt() const { return at - sent_at; }
  Nanos at;
  Nanos sent_at;
  uint32_t window;
};

/// A message of a Poisson workload: its time one way, over that on an idle fabric.
struct Delivery {
  uint32_t bytes;
  float slowdown;
};

/// What the programs saw.
struct Outcome {
  std::vector<Nanos> completion_times;  // Of the messages that completed after the warm-up.
  uint64_t failed_operations = 0;
  std::optional<Nanos> finished_at;  // When a finite workload's last message arrived.

  std::vector<Delivery> deliveries;  // Of the messages that were sent in the measured time.
  uint64_t unfinished_messages = 0;  // Those of them that were still on their way.

  /// For each connection, when senders join an incast.
  std::vector<std::vector<Acknowledgment>> acknowledgments;
};

struct Record {
  std::vector<Sample> samples;  // From time zero, with one at the end of the warm-up.
  size_t first_measured = 0;    // That one.
  Outcome outcome;
  Nanos ideal_time{};  // Of a finite workload.

  // Since the warm-up.
  std::vector<uint64_t> delivered_bytes;  // For each connection.
  LinkStatistics links;
  uint64_t bytes_per_depth_bucket = 0;
};

}  // namespace braid::sim
