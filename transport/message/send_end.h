// Where a send ends (8.8.3).
//
// A peer may mark the last packet of each send, or may leave the receiver to infer it from a short
// packet or a full receive. Inferring is unsafe: a short packet may be a full one of a smaller MTU,
// and a send that fills its receive may be too long. So a receiver infers only until the peer has
// shown that it marks, and Braid shows that before it sends any packet that could be mistaken.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "transport/wire/codec.h"

namespace braid {

/// What the packet of a send is, as far as the receiver can tell.
enum class SendPart : uint8_t {
  kMiddle,
  kLast,
  kLastOrWrongMtu,  // The whole send, or the first packet from a peer with a smaller MTU.
  kWrongMtu,
};

/// Payload and padding of this many bytes make a packet longer than the least Ethernet frame.
inline constexpr uint32_t kBeyondLeastFrame = 16;

/// The padding of a send's last packet, which is never zero. With a Padding field of zero, a
/// receiver must cut up to three surplus bytes off (5.2.5), so a receive that is slightly too small
/// would lose data without an error.
constexpr uint8_t padding_of_last(uint32_t payload_bytes) {
  return payload_bytes == 0 ? 0 : 4 - payload_bytes % 4;
}

/// Padding that shows that the sender marks its last packets, whatever their opcode. It is more
/// than alignment or the least frame would need.
constexpr uint8_t padding_that_shows_marking(uint32_t payload_bytes) {
  return std::max(payload_bytes + wire::padding_for(payload_bytes) + 4, kBeyondLeastFrame) -
         payload_bytes;
}

inline bool has_padding_that_shows_marking(const wire::DataPacket& packet) {
  return packet.padding >= 4 && packet.payload.size() + packet.padding >= kBeyondLeastFrame;
}

inline bool shows_marking(const wire::DataPacket& packet) {
  return packet.opcode == wire::Opcode::kSendLast || has_padding_that_shows_marking(packet);
}

inline SendPart part_of_send(const wire::DataPacket& packet, uint32_t mtu, bool fills_receive,
                             bool peer_marks) {
  const size_t size = packet.payload.size();
  if (size > mtu) return SendPart::kWrongMtu;
  if (packet.opcode != wire::Opcode::kSend || packet.padding != 0) return SendPart::kLast;
  if (size == mtu) return fills_receive && !peer_marks ? SendPart::kLast : SendPart::kMiddle;
  // A short packet is the last, unless it would be a full one at a smaller MTU.
  if (size < wire::kMinMtu || !std::has_single_bit(size)) return SendPart::kLast;
  if (peer_marks) return SendPart::kWrongMtu;
  // At any later POSN, the packets before it will show the peer's MTU.
  return packet.posn == 0 && !fills_receive ? SendPart::kLastOrWrongMtu : SendPart::kLast;
}

}  // namespace braid
