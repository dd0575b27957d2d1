#include "transport/wire/roce.h"

#include <algorithm>

#include "transport/wire/crc32.h"

namespace braid::roce {
namespace {

constexpr uint8_t kUdSend = 0x64;
constexpr uint8_t kUdSendImmediate = 0x65;

struct Bth {
  static constexpr uint8_t kSolicited = 0x80;
  static constexpr uint8_t kMigrated = 0x40;  // The state of a QP that has no alternate path.
  static constexpr int kPaddingShift = 4;
  static constexpr uint8_t kVersionMask = 0x0f;

  uint8_t opcode;
  uint8_t flags;
  Be16 pkey;
  Be32 destination_qp;  // Under a byte of congestion bits.
  Be32 psn;
};

struct Deth {
  Be32 qkey;
  Be32 source_qp;
};

static_assert(sizeof(Bth) == kBthBytes && sizeof(Deth) == 8);

// The CRC-32 of eight bytes that stand for InfiniBand's link header, the IP and UDP headers and the
// packet, with ones in every field that the network may change.
uint32_t icrc(const Route& route, Bytes packet) {
  constexpr size_t kLinkHeaderBytes = 8;
  std::array<uint8_t, kLinkHeaderBytes + kGrhBytes + sizeof(net::UdpHeader) + sizeof(Bth)> masked;
  std::fill_n(masked.begin(), kLinkHeaderBytes, 0xff);
  uint8_t* at = masked.data() + kLinkHeaderBytes;

  const auto udp_bytes = static_cast<uint16_t>(sizeof(net::UdpHeader) + packet.size());
  net::write_ip_header({.source = route.source,
                        .destination = route.destination,
                        .traffic_class = 0xff,
                        .hop_limit = 0xff,
                        .fragment_word = route.fragment_word},
                       udp_bytes, at);
  if (route.source.is_v4()) {
    store(at + offsetof(net::Ipv4Header, checksum), Be16(0xffff));
  } else {
    store(at, Be32(0x6fffffff));  // The flow label too.
  }
  at += net::ip_header_bytes(route.source);
  at = store(at, net::UdpHeader{route.source_port, kRoceUdpPort, udp_bytes, 0xffff});
  auto bth = load<Bth>(packet.data());
  bth.destination_qp = bth.destination_qp | ~kQpNumberMask;
  at = store(at, bth);

  return wire::crc32(packet.subspan(sizeof bth, packet.size() - sizeof bth - kIcrcBytes),
                     wire::crc32({masked.data(), at}));
}

}  // namespace

MutableBytes encode(const UdPacket& packet, uint32_t payload_bytes, uint8_t* out,
                    uint32_t& body_bytes) {
  const uint32_t padding = -payload_bytes % 4;
  const auto flags = static_cast<uint8_t>((packet.solicited ? Bth::kSolicited : 0) |
                                          Bth::kMigrated | padding << Bth::kPaddingShift);
  uint8_t* at = store(out, Bth{packet.immediate ? kUdSendImmediate : kUdSend, flags, packet.pkey,
                               packet.destination_qp & kQpNumberMask, packet.psn & kQpNumberMask});
  at = store(at, Deth{packet.qkey, packet.source_qp & kQpNumberMask});
  if (packet.immediate) at = store(at, *packet.immediate);
  std::fill_n(at + payload_bytes, padding, 0);
  body_bytes = (at - out) + payload_bytes + padding;
  return {at, payload_bytes};
}

std::optional<UdPacket> decode(Bytes body) {
  if (body.size() < sizeof(Bth)) return std::nullopt;
  const auto bth = load<Bth>(body.data());
  const bool has_immediate = bth.opcode == kUdSendImmediate;
  const size_t head = sizeof bth + sizeof(Deth) + (has_immediate ? sizeof(uint32_t) : 0);
  const size_t tail = bth.flags >> Bth::kPaddingShift & 3;
  if ((bth.opcode != kUdSend && !has_immediate) || (bth.flags & Bth::kVersionMask) != 0 ||
      body.size() < head + tail) {
    return std::nullopt;
  }
  const auto deth = load<Deth>(&body[sizeof bth]);
  UdPacket decoded{.destination_qp = bth.destination_qp & kQpNumberMask,
                   .source_qp = deth.source_qp & kQpNumberMask,
                   .qkey = deth.qkey,
                   .psn = bth.psn & kQpNumberMask,
                   .pkey = bth.pkey,
                   .solicited = (bth.flags & Bth::kSolicited) != 0,
                   .payload = body.subspan(head, body.size() - head - tail)};
  if (has_immediate) decoded.immediate = load<uint32_t>(&body[sizeof bth + sizeof deth]);
  return decoded;
}

void seal(const Route& route, MutableBytes packet) {
  store(packet.last(kIcrcBytes).data(), icrc(route, packet));
}

bool is_intact(const Route& route, Bytes packet) {
  return load<uint32_t>(packet.last(kIcrcBytes).data()) == icrc(route, packet);
}

std::array<uint8_t, kGrhBytes> grh_of(const Route& route, uint8_t traffic_class,
                                      uint32_t packet_bytes) {
  std::array<uint8_t, kGrhBytes> grh{};
  net::write_ip_header({.source = route.source,
                        .destination = route.destination,
                        .traffic_class = traffic_class,
                        .fragment_word = route.fragment_word},
                       sizeof(net::UdpHeader) + packet_bytes,
                       &grh[kGrhBytes - net::ip_header_bytes(route.source)]);
  return grh;
}

}  // namespace braid::roce
