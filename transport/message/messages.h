// What the engine remembers about one message in each direction, and about one posted receive.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "transport/base/list.h"
#include "transport/copy/copy.h"
#include "transport/message/posn_set.h"
#include "transport/work/sge_list.h"
#include "transport/work/work.h"
#include "transport/wire/packet.h"

namespace braid {

class Tag;

/// An empty message still takes a packet.
constexpr uint64_t packets_for(uint64_t bytes, uint32_t mtu) {
  return std::max<uint64_t>(1, (bytes + mtu - 1) / mtu);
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
  /// The payload of all its packets.
  uint32_t wire_bytes() const { return expects_response(operation) ? 0 : length; }

  Link<OutboundMessage> queue_link{this};    // In the send queue, or among the responses.
  Link<OutboundMessage> pending_link{this};  // Awaiting its response, or its turn to be settled.
  Tag* tag = nullptr;
  Operation operation = Operation::kSend;
  Status status = Status::kSuccess;
  bool signaled = false;
  bool fenced = false;
  bool completion_fenced = false;
  bool is_inline = false;
  bool may_carry = false;
  bool has_sequel = false;  // The work request was too long for one message, and goes on.
  bool doomed = false;      // It or an earlier message has failed: nothing more of it is sent.
  bool faulted = false;     // A copy failed.
  bool returned = false;    // Some of it came back to be sent under a new FSN.
  bool withdrawn = false;   // A read response whose memory had gone when a packet was resent.
  bool answered = false;    // The whole response has arrived.
  bool ends_first = false;  // A send whose last packet goes first and alone. See send_end.h.
  uint16_t msn = 0;
  uint16_t csn = 0;
  uint32_t packets = 0;  // Zero for a request that never reaches the wire.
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
  Carried carried;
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
  bool may_carry = false;
  SgeList sges;
};

/// A request from the peer, from its first packet until all before it are delivered too.
struct InboundMessage {
  /// A write this short, to a region without relaxed ordering, is held whole.
  static constexpr uint32_t kMaxTailBytes = 512;
  static constexpr uint32_t kUnknown = ~uint32_t{0};

  bool is_whole() const { return arrived.count() == packets; }

  Link<InboundMessage> whole_link{this};  // Became whole in this burst.
  Operation operation = Operation::kSend;
  bool strict = false;     // A write to a region without relaxed ordering.
  bool reduces = false;    // A write to a key that combines. It is ordered with no other write.
  bool executed = false;   // Its last copy has been named.
  bool delivered = false;  // Its copies have succeeded, and its completion or response is out.
  bool faulted = false;    // A copy failed.
  bool doubted = false;    // A send whose first packet was refused once, in case more follow it.
  bool overruns = false;   // A send whose last packet came first, and lies beyond its receive.
  uint16_t msn = 0;
  uint16_t csn = 0;
  uint32_t packets = kUnknown;  // A send learns it from its last packet.
  uint32_t posn_end = 0;        // One past the highest POSN seen.
  uint32_t length = 0;
  uint32_t tail_bytes = 0;  // How much of the end of a write is held in `tail`.
  uint32_t rkey = 0;
  uint32_t immediate = 0;
  uint64_t burst = 0;  // The last burst that brought one of its packets.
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

  Kind kind = Kind::kAccepted;
  wire::AckStatus nak = wire::AckStatus::kOperationalError;
};

}  // namespace braid
