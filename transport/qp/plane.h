#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>

#include "transport/base/ring.h"
#include "transport/scheduling/transmit_scheduler.h"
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

  bool has_output() const { return !replies.empty() || !acks.empty() || scheduler.has_output(); }

  uint32_t gbps = 0;
  bool link_up = true;
  bool drained = false;
  Ring<Reply> replies;
  Ring<OwedAck> acks;
  TransmitScheduler scheduler;
};

}  // namespace braid
