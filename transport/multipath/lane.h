#pragma once

#include <cstdint>

#include "transport/base/ip_address.h"
#include "transport/base/list.h"
#include "transport/base/time.h"
#include "transport/flow/tx_flow.h"

namespace braid {

/// Hands out source ports 49152 to 65535 in turn, to reuse each as late as possible (7.1).
class EntropyCounter {
 public:
  static constexpr int kPorts = 16384;

  explicit EntropyCounter(uint16_t start) : counter_(start) {}

  uint16_t next() { return kFirstPort | counter_++; }

 private:
  static constexpr uint16_t kFirstPort = 0xc000;

  uint16_t counter_;
};

class LaneQueue;
class Sender;

/// A way to reach the peer: one of this host's planes, and the peer's address on it.
struct Path {
  uint8_t plane = 0;
  IpAddress peer;

  bool operator==(const Path&) const = default;
};

/// One QP's use of one Path. Each flow is on one lane at a time, so a flow can never pair one
/// plane's source address with another plane's destination.
struct Lane {
  Sender* sender = nullptr;  // For the engine, which calls it when the lane has its turn.
  Path path;

  // Kept by the scheduling policy.
  LaneQueue* queue = nullptr;   // Where the lane waits for its plane.
  Link<Lane> ready_link{this};  // In that queue, while the lane may have a packet.
  Link<Lane> wait_link{this};   // For a queue that keeps a second order.
  uint32_t turn_packets = 0;    // Sent so far in an unfinished turn.
  uint8_t urgency = 0;

  // Kept by FastStart.
  uint32_t start_step = 0;     // How many times fast start has moved on to the lane's next flow.
  uint32_t start_packets = 0;  // The window that fast start has given the lane's flows.

  // Kept by the FlowSet.
  List<TxFlow> open;       // Flows that had window to spare when they were listed.
  List<TxFlow> resending;  // Flows that have packets due.
  uint32_t open_count = 0;
  uint32_t front_bytes = 0;  // Sent by the first open flow since it came to the front.

  // Kept by the LaneSet.
  bool usable = true;
  bool peer_ready = true;  // According to the peer's active port set.
  bool suspect = false;    // The lane fell silent, or lost far more than the others.
  uint8_t good_probes = 0;
  float loss_rate = 0;
  Nanos peer_unready_at{};
  Nanos heard_at{};
};

}  // namespace braid
