// IP and UDP headers. Ports frame packets with them; UD shows them to programs and checksums them.
#pragma once

#include <array>
#include <cstdint>

#include "transport/base/bytes.h"
#include "transport/base/ip_address.h"
#include "transport/wire/datagram.h"

namespace braid::net {

inline constexpr uint8_t kProtocolUdp = 17;

struct Ipv4Header {
  uint8_t version_and_words;
  uint8_t traffic_class;
  Be16 length;
  Be16 identifier;
  Be16 fragment;
  uint8_t hop_limit;
  uint8_t protocol;
  Be16 checksum;
  IpAddress::V4 source;
  IpAddress::V4 destination;
};

struct Ipv6Header {
  Be32 version_class_and_label;
  Be16 payload_length;
  uint8_t protocol;
  uint8_t hop_limit;
  std::array<uint8_t, 16> source;
  std::array<uint8_t, 16> destination;
};

struct UdpHeader {
  Be16 source_port;
  Be16 destination_port;
  Be16 length;
  Be16 checksum;
};

static_assert(sizeof(Ipv4Header) == 20);
static_assert(sizeof(Ipv6Header) == 40 && sizeof(UdpHeader) == 8);

/// An IP packet of either version.
struct IpPacket {
  IpAddress source;
  IpAddress destination;
  uint8_t protocol = kProtocolUdp;
  uint8_t traffic_class = 0;  // The DSCP and the ECN field.
  uint8_t hop_limit = 64;
  MutableBytes payload;
  uint32_t fragment_word = kUnnumbered;
};

inline size_t ip_header_bytes(const IpAddress& address) {
  return address.is_v4() ? sizeof(Ipv4Header) : sizeof(Ipv6Header);
}

/// Who writes, or has checked, the checksum of an IPv4 header.
enum class ChecksumBy : uint8_t { kSoftware, kDevice };

/// Writes ip_header_bytes(packet.source) bytes. `packet.payload` is not looked at.
void write_ip_header(const IpPacket& packet, uint16_t payload_bytes, uint8_t* to,
                     ChecksumBy writer = ChecksumBy::kSoftware);

bool has_right_checksum(Bytes ipv4_header);

/// The Internet checksum. It is zero over data that holds its own correct checksum.
uint16_t checksum(Bytes bytes, uint32_t partial_sum = 0);

/// The same over a packet's payload and its IPv6 pseudo-header.
uint16_t ipv6_checksum(const IpPacket& packet);

}  // namespace braid::net
