#include "transport/wire/codec.h"

#include <algorithm>
#include <array>

namespace braid::wire {
namespace {

/// What follows the base header for one opcode (table 8.1).
struct Layout {
  Kind kind = Kind::kUnknownOpcode;
  uint8_t header_bytes = sizeof(BaseHeader);
  bool remote = false;
  bool immediate = false;
  bool atomic = false;
};

/// Completes the layout of a data packet that has the given optional headers.
constexpr Layout data_layout(Layout layout, size_t other_bytes = 0) {
  layout.kind = Kind::kData;
  layout.header_bytes += sizeof(DataHeader) + other_bytes;
  if (layout.remote) layout.header_bytes += sizeof(RemoteHeader);
  if (layout.immediate) layout.header_bytes += sizeof(uint32_t);
  if (layout.atomic) layout.header_bytes += sizeof(AtomicHeader);
  return layout;
}

constexpr Layout describe(Opcode opcode) {
  switch (opcode) {
    case Opcode::kSend:
    case Opcode::kSendLast:
    case Opcode::kReadResponse:
      return data_layout({});
    case Opcode::kSendImmediateLast:
    case Opcode::kSendInvalidateLast:
      return data_layout({.immediate = true});
    case Opcode::kWrite:
    case Opcode::kWriteImmediate:
    case Opcode::kRead:
      return data_layout({.remote = true});
    case Opcode::kWriteImmediateLast:
    case Opcode::kReadImmediate:
      return data_layout({.remote = true, .immediate = true});
    case Opcode::kFetchAdd:
    case Opcode::kCompareSwap:
      return data_layout({.atomic = true});
    case Opcode::kAtomicResponse:
    case Opcode::kReliableControl:
      return data_layout({}, 8);
    case Opcode::kAck:
      return {Kind::kAck, sizeof(BaseHeader) + sizeof(AckHeader)};
    case Opcode::kRnrCancel:
      return {Kind::kRnrCancel, sizeof(BaseHeader) + sizeof(RnrCancelHeader)};
    case Opcode::kUnreliableControl:
      return {Kind::kEcho, sizeof(BaseHeader) + sizeof(ControlHeader)};
  }
  return {};
}

constexpr auto kLayouts = [] {
  std::array<Layout, 32> layouts;
  for (size_t i = 0; i < layouts.size(); ++i) {
    layouts[i] = describe(static_cast<Opcode>(kTransportMetaRoce | i));
  }
  return layouts;
}();

const Layout& layout_of(Opcode opcode) { return kLayouts[static_cast<uint8_t>(opcode) % 32]; }

/// Consumes headers one after another.
class Cursor {
 public:
  explicit Cursor(Bytes body) : rest_(body.subspan(sizeof(BaseHeader))) {}

  template <class Header>
  const Header& take() {
    const auto& header = header_at<Header>(rest_.data());
    rest_ = rest_.subspan(sizeof(Header));
    return header;
  }

  /// Bits that the packet leaves out are zero.
  BitVector take_bit_vector() {
    BitVector vector;
    for (int word = 0; word < 8 && rest_.size() >= sizeof(Be32); ++word) {
      vector.merge_wire_word(word, take<Be32>());
    }
    return vector;
  }

  Bytes rest() const { return rest_; }

 private:
  Bytes rest_;
};

uint8_t* store_base(uint8_t* out, Opcode opcode, const Connection& connection) {
  return build<BaseHeader>(out, opcode, uint8_t{0}, connection.flow, connection.destination_qp,
                           connection.source_qp);
}

uint8_t* store_bit_vector(uint8_t* out, const BitVector& vector) {
  for (int word = 0; word < 8; ++word) out = store(out, Be32(vector.wire_word(word)));
  return out;
}

Kind classify_control(Bytes body) {
  Cursor cursor(body);
  const uint16_t type = cursor.take<ControlHeader>().type;
  if (type > static_cast<uint16_t>(ControlType::kEchoResponse)) return Kind::kUnknownControl;
  return cursor.rest().size() < sizeof(EchoHeader) ? Kind::kTooShort : Kind::kEcho;
}

}  // namespace

Kind classify(Bytes body) {
  if (body.size() < sizeof(BaseHeader)) return Kind::kTooShort;
  if ((body[0] & kTransportMask) != kTransportMetaRoce) return Kind::kForeignTransport;
  const auto& base = header_at<BaseHeader>(body.data());
  if (base.version_and_flow >> BaseHeader::kVersionShift != 0) return Kind::kWrongVersion;

  const Layout& layout = layout_of(base.opcode);
  if (body.size() < layout.header_bytes) return Kind::kTooShort;
  if (layout.kind == Kind::kEcho) return classify_control(body);
  if (layout.kind == Kind::kData) {
    const size_t padding = Cursor(body).take<DataHeader>().flags & DataHeader::kPaddingMask;
    if (body.size() < layout.header_bytes + padding) return Kind::kTooShort;
  }
  return layout.kind;
}

DataPacket decode_data(Bytes body) {
  Cursor cursor(body);
  const auto& header = cursor.take<DataHeader>();
  DataPacket packet{
      .connection = decode_connection(body),
      .opcode = static_cast<Opcode>(body[0]),
      .tag = header.tag,
      .ack_request = (header.flags & DataHeader::kAckRequest) != 0,
      .retransmission = (header.flags & DataHeader::kRetransmission) != 0,
      .timeout = (header.flags & DataHeader::kTimeout) != 0,
      .padding = static_cast<uint8_t>(header.flags & DataHeader::kPaddingMask),
      .fsn = header.fsn,
      .una = header.una,
      .posn = header.posn,
      .csn = header.csn,
      .msn = header.msn,
      .desired_gbps = header.desired_gbps,
      .timestamp = header.timestamp,
  };
  const Layout& layout = layout_of(packet.opcode);
  if (layout.remote) {
    const auto& remote = cursor.take<RemoteHeader>();
    packet.address = remote.address;
    packet.rkey = remote.rkey;
    packet.length = remote.length;
  }
  if (layout.immediate)
    packet.immediate = std::bit_cast<uint32_t>(cursor.take<std::array<uint8_t, 4>>());
  if (layout.atomic) {
    const auto& atomic = cursor.take<AtomicHeader>();
    packet.address = atomic.address;
    packet.rkey = atomic.rkey;
    packet.operand = atomic.operand;
    packet.compare = atomic.compare;
  }
  if (packet.opcode == Opcode::kAtomicResponse) packet.operand = cursor.take<Be64>();
  packet.payload =
      body.subspan(layout.header_bytes, body.size() - layout.header_bytes - packet.padding);
  return packet;
}

Ack decode_ack(Bytes body) {
  Cursor cursor(body);
  const auto& header = cursor.take<AckHeader>();
  Ack ack{
      .connection = decode_connection(body),
      .status = static_cast<AckStatus>(header.status),
      .ce_count = static_cast<uint8_t>(header.ce_count & kMaxCeCount),
      .tag = header.tag,
      .cumulative_fsn = header.cumulative_fsn,
      .max_fsn = header.max_fsn,
      .cdmsn = header.cdmsn,
      .active_ports = header.active_ports,
      .permitted_gbps = header.permitted_gbps,
      .echoed_timestamp = header.echoed_timestamp,
  };
  const auto family = static_cast<AckStatus>(header.status & ~kBackoffMask);
  if (family == AckStatus::kHrnr || family == AckStatus::kBrnr) {
    ack.status = family;
    ack.backoff_code = header.status & kBackoffMask;
  }
  // A BRNR without its whole FSN vector counts only for its cumulative FSN (8.5).
  const bool whole_brnr = ack.status == AckStatus::kBrnr && cursor.rest().size() >= kBitVectorBytes;
  if (ack.status == AckStatus::kSelective || whole_brnr) ack.received = cursor.take_bit_vector();
  if (whole_brnr) ack.refused = cursor.take_bit_vector();
  return ack;
}

RnrCancel decode_rnr_cancel(Bytes body) {
  Cursor cursor(body);
  const auto& header = cursor.take<RnrCancelHeader>();
  return {decode_connection(body), header.flows_available, header.tag, header.posted_csn,
          header.permitted_gbps};
}

Echo decode_echo(Bytes body) {
  Cursor cursor(body);
  const auto& control = cursor.take<ControlHeader>();
  const auto& header = cursor.take<EchoHeader>();
  return {
      .connection = decode_connection(body),
      .type = static_cast<ControlType>(static_cast<uint16_t>(control.type)),
      .identifier = control.identifier,
      .timestamp = control.timestamp,
      .tag = header.tag,
      .state = header.state,
      .flow_count = header.flow_count,
      .active_ports = header.active_ports,
      .payload = cursor.rest(),
  };
}

size_t encode_headers(const DataPacket& packet, uint8_t* out) {
  const uint8_t flags = (packet.ack_request ? DataHeader::kAckRequest : 0) |
                        (packet.retransmission ? DataHeader::kRetransmission : 0) |
                        (packet.timeout ? DataHeader::kTimeout : 0) | packet.padding;
  out = store_base(out, packet.opcode, packet.connection);
  out = build<DataHeader>(out, packet.fsn, packet.una, packet.tag, flags, packet.posn, packet.csn,
                          packet.msn, packet.desired_gbps, packet.timestamp);
  const Layout& layout = layout_of(packet.opcode);
  if (layout.remote) out = build<RemoteHeader>(out, packet.address, packet.rkey, packet.length);
  if (layout.immediate) store(out, packet.immediate);
  if (layout.atomic) {
    store(out, AtomicHeader{packet.address, packet.rkey, packet.operand, packet.compare});
  }
  if (packet.opcode == Opcode::kAtomicResponse) store(out, Be64(packet.operand));
  return layout.header_bytes;
}

void set_timestamp(uint8_t* body, uint32_t timestamp) {
  store(body + sizeof(BaseHeader) + offsetof(DataHeader, timestamp), Be32(timestamp));
}

size_t encode(const Ack& ack, uint8_t* out) {
  const uint8_t status = static_cast<uint8_t>(ack.status) | ack.backoff_code;
  uint8_t* end = store_base(out, Opcode::kAck, ack.connection);
  end = build<AckHeader>(end, ack.ce_count, ack.tag, ack.cumulative_fsn, ack.max_fsn, status,
                         uint8_t{0}, ack.cdmsn, ack.active_ports, uint16_t{0}, ack.permitted_gbps,
                         ack.echoed_timestamp);
  if (ack.status == AckStatus::kSelective || ack.status == AckStatus::kBrnr) {
    end = store_bit_vector(end, ack.received);
  }
  if (ack.status == AckStatus::kBrnr) end = store_bit_vector(end, ack.refused);
  return end - out;
}

size_t encode(const RnrCancel& cancel, uint8_t* out) {
  uint8_t* end = store_base(out, Opcode::kRnrCancel, cancel.connection);
  end = store(end, RnrCancelHeader{cancel.flows_available, cancel.tag, cancel.posted_csn, 0,
                                   cancel.permitted_gbps});
  return end - out;
}

size_t encode(const Echo& echo, uint8_t* out) {
  uint8_t* end = store_base(out, Opcode::kUnreliableControl, echo.connection);
  end =
      store(end, ControlHeader{static_cast<uint16_t>(echo.type), echo.identifier, echo.timestamp});
  end = store(end, EchoHeader{echo.tag, echo.state, echo.flow_count, 0, echo.active_ports});
  end = std::copy(echo.payload.begin(), echo.payload.end(), end);
  end = std::fill_n(end, padding_for(echo.payload.size()), 0);
  return end - out;
}

}  // namespace braid::wire
