// What the engine remembers about one message in each direction, and about one posted receive.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "transport/base/list.h"
#include "transport/copy/mover.h"
#include "transport/message/posn_set.h"
#include "transport/wire/packet.h"
#include "transport/work/work.h"

namespace braid {

class Tag;

/// An empty message still takes a packet.
constexpr uint64_t packets_for(uint64_t bytes, uint32_t mtu) {
  return bytes <= mtu ? 1 : (bytes + mtu - 1) / mtu;
}

/// The payload that packet `posn` of a message must carry; nullopt when the message has no such
/// packet or the size is wrong. Padding that a last packet does not disclose is cut off (5.2.5).
inline std::optional<Bytes> exact_payload(const wire::DataPacket& packet, uint32_t message_bytes,
                                          uint32_t mtu) {
  const uint64_t offset = uint64_t{packet.posn} * mtu;
  if (offset >= message_bytes && packet.posn != 0) return std::nullopt;
  const uint64_t expected = std::min<uint64_t>(mtu, message_bytes - offset);
  const size_t slack = packet.padding == 0 && expected < mtu ? 3 : 0;
  const size_t size = packet.payload.size();
  if (size < expected || size > expected + slack) return std::nullopt;
  return packet.payload.first(expected);
}

/// A request or a response that this end sends.
struct OutboundMessage {
  enum class State : uint8_t {
    kLive,
    kWithdrawn,  // A read response whose memory had gone when a packet was resent. See `gather`.
    kAborted,    // This message or an earlier one has failed, so nothing more of it is sent.
  };

  /// As in SendRequest.
  struct Flags {
    bool signaled = false;
    bool fenced = false;
    bool completion_fenced = false;
    bool is_inline = false;
  };

  bool is_aborted() const { return state == State::kAborted; }

  /// Whether the work request was too long for one message, and goes on in the next.
  bool has_sequel() const {
    return packets > 0 && !flags.is_inline && uint64_t{offset} + length < sges.bytes();
  }

  /// The payload of all its packets.
  uint32_t wire_bytes() const { return expects_response(operation) ? 0 : length; }

  Link<OutboundMessage> queue_link{this};    // In the send queue, or among the responses.
  Link<OutboundMessage> pending_link{this};  // Awaiting its response, or its turn to be settled.
  Tag* tag = nullptr;
  uint64_t batch = 0;  // The last batch that uses it. The message cannot end before that retires.
  Operation operation = Operation::kSend;
  State state = State::kLive;
  Status status = Status::kSuccess;  // The message's own error, if it has one.
  Flags flags;
  bool returned = false;      // Some of it came back to be sent under a new FSN.
  bool ends_first = false;    // A send whose last packet goes first and alone. See send_end.h.
  bool is_joined = false;     // An earlier message carries its payload. See WriteCoalescer.
  uint16_t joined_bytes = 0;  // The part of `length` that belongs to later requests.
  uint16_t msn = 0;
  uint16_t csn = 0;
  uint32_t packets = 0;  // Zero for a request that needs no packet of its own.
  uint32_t sent = 0;
  uint32_t acknowledged = 0;
  uint32_t offset = 0;  // Of this message within its work request.
  uint32_t length = 0;
  uint32_t rkey = 0;
  uint32_t immediate = 0;
  uint64_t remote_address = 0;
  uint64_t ordinal = 0;  // Its place in the send queue; unlike the MSN, every message has one.
  uint64_t id = 0;
  Nanos started_at{};
  uint64_t operand = 0;  // Replaced by the answer, and in a response it is the answer.
  uint64_t compare = 0;
  struct Receive* receive = nullptr;  // Completes when this response is acknowledged.
  PosnSet response;
  SgeList sges;
  std::array<uint8_t, kMaxInlineBytes> inline_data;
};

/// A posted receive.
struct Receive {
  Completion completion;
  uint16_t csn = 0;
  bool matched = false;
  bool done = false;
  bool completion_fenced = false;
  SgeList sges;
};

/// A request from the peer, from its first packet until all before it are delivered too.
struct InboundMessage {
  enum class State : uint8_t {
    kArriving,
    kExecuted,   // Its last copy has been planned, in `executed_batch`.
    kDelivered,  // Its copies have succeeded, and its completion or response is out.
    kFaulted,    // A copy has failed.
  };

  /// How a write is ordered with others, which follows from its MR. See WritePlacer.
  enum class Ordering : uint8_t {
    kRelaxed,
    kStrict,
    kNone,  // The MR's key combines, and sums need no order.
  };

  static constexpr uint32_t kUnknown = ~uint32_t{0};

  bool is_whole() const { return arrived.count() == packets; }
  bool is_strict() const { return ordering == Ordering::kStrict; }

  Link<InboundMessage> whole_link{this};  // Awaits execution, or delivery out of order.
  Operation operation = Operation::kSend;
  State state = State::kArriving;
  Ordering ordering = Ordering::kRelaxed;
  bool refused_once = false;  // A send whose first packet was refused, in case more follow it.
  bool overruns = false;      // A send whose last packet came first, and lies beyond its receive.
  uint16_t msn = 0;
  uint16_t csn = 0;
  uint32_t packets = kUnknown;  // A send learns it from its last packet.
  uint32_t posn_end = 0;        // One past the highest POSN seen.
  uint32_t length = 0;
  uint32_t tail_bytes = 0;  // How much of the end of a write is held in `tail`.
  uint32_t rkey = 0;
  uint32_t immediate = 0;
  uint64_t arrival_batch = 0;  // The last batch that placed one of the message's packets.
  uint64_t executed_batch = 0;
  uint64_t remote_address = 0;
  uint64_t address = 0;  // Where the write begins in the program.
  Receive* receive = nullptr;
  PosnSet arrived;
  AtomicOperands atomic;
  std::array<uint8_t, kMaxTailBytes> tail;
};

/// What the message layer makes of a data packet whose FSN is new.
struct Verdict {
  enum class Kind : uint8_t {
    kAccepted,   // Acknowledge it, if its copies succeed.
    kRepeated,   // Its POSN has been placed already, so it is only acknowledged.
    kUnmatched,  // A response that no request waits for.
    kNoBuffer,   // BRNR.
    kBusy,       // HRNR.
    kRejected,   // NAK.
  };

  static Verdict rejected(wire::AckStatus nak) { return {Kind::kRejected, nak}; }
  bool accepted() const { return kind == Kind::kAccepted; }

  Kind kind = Kind::kAccepted;
  wire::AckStatus nak = wire::AckStatus::kOperationalError;
};

}  // namespace braid
