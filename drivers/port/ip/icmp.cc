#include "drivers/port/ip/icmp.h"

namespace braid::net {
namespace {

constexpr uint8_t kEchoReply = 0;
constexpr uint8_t kUnreachable = 3;
constexpr uint8_t kFragmentationNeeded = 4;  // A code of kUnreachable.
constexpr uint8_t kEchoRequest = 8;
constexpr uint8_t kPacketTooBigV6 = 2;
constexpr uint8_t kEchoRequestV6 = 128;
constexpr uint8_t kEchoReplyV6 = 129;

struct IcmpHeader {
  uint8_t type;
  uint8_t code;
  Be16 checksum;
  Be32 rest;
};

uint16_t icmp_checksum(const IpPacket& packet) {
  return packet.source.is_v4() ? checksum(packet.payload) : ipv6_checksum(packet);
}

}  // namespace

IcmpKind classify_icmp(const IpPacket& packet) {
  if (packet.payload.size() < sizeof(IcmpHeader) || icmp_checksum(packet) != 0) {
    return IcmpKind::kMalformed;
  }
  const auto header = load<IcmpHeader>(packet.payload.data());
  const bool v4 = packet.source.is_v4();
  if (header.type == (v4 ? kEchoRequest : kEchoRequestV6)) {
    return is_unicast(packet.source) ? IcmpKind::kEchoRequest : IcmpKind::kMalformed;
  }
  const bool too_big = v4 ? header.type == kUnreachable && header.code == kFragmentationNeeded
                          : header.type == kPacketTooBigV6;
  return too_big ? IcmpKind::kTooBig : IcmpKind::kOther;
}

IpPacket echo_reply_to(const IpPacket& request) {
  constexpr uint8_t kDscpMask = 0xfc;
  const IpPacket reply{.source = request.destination,
                       .destination = request.source,
                       .protocol = request.protocol,
                       .traffic_class = static_cast<uint8_t>(request.traffic_class & kDscpMask),
                       .payload = request.payload};
  IcmpHeader header{reply.source.is_v4() ? kEchoReply : kEchoReplyV6, 0, 0,
                    load<IcmpHeader>(reply.payload.data()).rest};
  store(reply.payload.data(), header);
  header.checksum = icmp_checksum(reply);
  store(reply.payload.data(), header);
  return reply;
}

}  // namespace braid::net
