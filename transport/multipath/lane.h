#pragma once

#include <cstdint>

#include "transport/base/ip_address.h"
#include "transport/base/list.h"
#include "transport/base/time.h"
#include "transport/flow/tx_flow.h"

namespace braid {

class Sender;

/// A way to reach the peer: one of this host's planes, and the peer's address on it.
struct Path {
  uint8_t plane = 0;
  IpAddress peer;

  bool operator==(const Path&) const = default;
};

/// One QP's use of one Path. Each flow is on one lane at a time, so it can never pair one plane's
/// source address with another's destination.
struct Lane {
  Link<Lane> ready_link{this};  // In its plane's turn order, while it may have a packet.
  Link<Lane> wait_link{this};   // With `urgency`, for a RankedLine.
  Sender* sender = nullptr;
  Path path;

  List<TxFlow> open;       // Flows that had window to spare when they were queued.
  List<TxFlow> resending;  // Flows that have packets due.
  uint32_t open_count = 0;
  uint32_t turn_packets = 0;        // Sent in a turn at the plane that it has not finished.
  uint32_t turn_bytes = 0;          // Sent by the first open flow since it came to the front.
  uint32_t fast_start_step = 0;     // Counts the flows that fast start has gone through here,
  uint32_t fast_start_packets = 0;  // and the window that it has given them.

  uint8_t urgency = 0;
  bool usable = true;
  bool peer_ready = true;  // According to the peer's active port set.
  bool suspect = false;    // It fell silent or lost far more than the others.
  uint8_t good_probes = 0;
  Nanos peer_unready_at{};
  Nanos heard_at{};
  float loss_rate = 0;
};

}  // namespace braid
