#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "transport/base/rate_limit.h"
#include "transport/base/ring.h"
#include "transport/congestion/fair_share.h"
#include "transport/congestion/throttle.h"
#include "transport/message/context.h"
#include "transport/multipath/flow_set.h"
#include "transport/qp/settings.h"
#include "transport/scheduling/transmit_scheduler.h"
#include "transport/wire/codec.h"
#include "transport/wire/datagram.h"
#include "transport/wire/format.h"

namespace braid {

class Receiver;

/// A control packet that is encoded when it is queued.
struct Reply {
  using Body = absl::InlinedVector<uint8_t, wire::kMaxAckBytes>;

  /// Whether the body is on the heap, as only that of an echo with a payload is.
  bool holds_memory() const { return body.capacity() > wire::kMaxAckBytes; }

  Envelope envelope;
  Body body;
};

/// An acknowledgment that is built when it is sent, so that it covers all that came meanwhile.
struct OwedAck {
  Receiver* receiver = nullptr;
  uint16_t flow = 0;
};

/// One of this host's ports, and what waits to leave by it, most urgent first.
struct Plane {
  static constexpr size_t kMaxReplies = 1024;

  bool has_output() const {
    return !replies.empty() || !acks.empty() || !spilled.empty() || scheduler.has_output();
  }

  uint32_t gbps = 0;
  bool link_up = true;
  bool drained = false;
  Ring<Reply> replies;
  Ring<OwedAck> acks;
  List<Batch> spilled;  // Loaded, and in need of buffers.
  TransmitScheduler scheduler;
};

/// The two counters of an HRNR, or of one kind of error NAK.
struct NakCounters {
  uint64_t& sent;
  uint64_t& received;
};
NakCounters counters_for(wire::AckStatus nak, Counters& counters);

/// What the QPs that are connected to one host share.
struct PeerHost {
  explicit PeerHost(MessageContext& context) : throttle(context) {}

  uint32_t qps = 0;
  Nanos heard_at{};      // The host's last acknowledgment or echo, to any of the QPs.
  Nanos probed_until{};  // Until then, one of the QPs is sending echoes, which is enough for all.
  Throttle throttle;
};

/// What all the QPs of one engine share.
struct EngineContext : MessageContext, FlowContext {
  static constexpr uint32_t kUnconnectedRepliesPerSecond = 10'000;
  static constexpr uint32_t kUnconnectedBurst = 256;

  explicit EngineContext(EngineSettings engine_settings);

  /// Recomputes what follows from the planes' states.
  void refresh_planes();

  /// Queues an acknowledgment, an RNR-Cancel or an echo.
  template <class Packet>
  void reply(const Origin& to, uint32_t dscp, const Packet& packet, size_t payload_bytes = 0) {
    Ring<Reply>& replies = planes[to.plane].replies;
    if (replies.size() >= Plane::kMaxReplies) {
      ++counters.tx_replies_suppressed;
      return;
    }
    Reply reply{{to.envelope.peer, to.envelope.source_port, static_cast<uint8_t>(dscp)}};
    if (payload_bytes > 0 && !spare_bodies.empty()) reply.body = spare_bodies.pop_front();
    reply.body.resize(wire::kMaxAckBytes + payload_bytes);
    reply.body.resize(wire::encode(packet, reply.body.data()));
    replies.push_back(std::move(reply));
  }

  /// Sends an HRNR or an error NAK that names `packet`.
  void reject(const Origin& origin, uint32_t dscp, const wire::DataPacket& packet,
              wire::AckStatus status, uint16_t supported_flows = 0);

  /// Counts one more QP, or one fewer, that is connected to the host with this first address.
  PeerHost& join(const IpAddress& host);
  void leave(const IpAddress& host);

  /// Takes one of the replies that may go to peers that have no connected QP here.
  bool may_answer_unconnected(uint8_t plane);

  const EngineSettings settings;
  BatchQueue own_batches{batch_pool};  // For packets that have no client, and so no copies.
  std::vector<Plane> planes;
  uint16_t ready_planes = 0;
  uint16_t active_port_set = 0;  // As acknowledgments carry it: zero with one plane.
  uint32_t link_gbps = 0;        // Of the ready planes together.
  uint32_t capacity_gbps = 0;    // The same, capped by what the engine can take in.
  uint32_t prompt_qps = 0;       // Those with a sender whose profile has `prompt_worker`.
  FairShare fair_share;
  absl::flat_hash_map<IpAddress, std::unique_ptr<PeerHost>> peer_hosts;  // While they have QPs.
  Ring<Reply::Body> spare_bodies;  // Of long echoes that have left, so that the next need no heap.

 private:
  RateLimit unconnected_replies_{kUnconnectedRepliesPerSecond, kUnconnectedBurst};
};

}  // namespace braid
