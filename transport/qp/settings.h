#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "transport/base/time.h"
#include "transport/congestion/profile.h"
#include "transport/multipath/lane.h"

namespace braid {

struct EngineSettings {
  /// The line rate of each plane; there are 1 to 16.
  std::vector<uint32_t> plane_gbps{100};

  /// The most that this engine can take in, whatever its links. It caps the hints (6.3.1).
  uint32_t capacity_gbps = UINT16_MAX;

  /// Packets that a QP may send before the next QP has a turn.
  uint32_t turn_packets = 1;

  /// Starts the source-port counter and spreads QPs over planes.
  uint32_t seed = 0;

  /// The first plane's address, which is the device's GID and that of its UD QPs.
  IpAddress ud_address;

  // What the framing says of itself. Datapath fills these in.
  uint32_t framing_bytes = 0;
  bool has_ip_header = true;

  /// A client whose batches in flight have this many packets in one direction is held back in that
  /// direction, until they have half as many. The burst that reaches the limit may go beyond it.
  uint32_t batch_buffers = 512;

  /// The largest MTU that the transmit buffers have room for.
  uint32_t max_mtu = wire::kMaxMtu;

  /// What a BRNR asks the peer to wait, until the QP is given a time of its own.
  Nanos brnr_backoff = 640us;

  // For replies that belong to no QP.
  Nanos hrnr_backoff = 1ms;
  uint32_t ack_dscp = 46;
  uint32_t rx_flows = 256;

  /// A destroyed QP goes on acknowledging duplicates for this long. Without that, a program that
  /// exits on its last receive makes the sender fail whenever the last acknowledgment is lost.
  Nanos linger = 2s;
};

/// What a QP needs to receive: the attributes of the move to RTR.
struct Peer {
  uint32_t qp_number = 0;
  uint32_t mtu = 4096;
  std::vector<Path> paths;               // 1 to 16.
  const Profile* profile = nullptr;      // Outlives the QP.
  uint32_t max_flows = wire::kMaxFlows;  // To send on, if the profile allows as many.
  std::optional<uint8_t> dscp;           // For its data, in place of the profile's.

  /// The peer is known to be Braid, with the same PSNs, as on a connection that has been in use.
  /// Otherwise the first message of each tag, and the first long send, each take a round trip more.
  bool verified = false;
};

/// What a QP needs to send requests: the attributes of the move to RTS.
struct RetryLimits {
  Nanos timeout{};  // Zero for no limit.
  uint8_t retry_count = 7;
  uint8_t rnr_retry = 7;  // 7 for no limit.
  uint32_t max_reads = 16;
};

}  // namespace braid
