// Ethernet frames around IP packets, for ports that have no kernel to make them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "transport/wire/ip.h"

namespace braid::net {

using MacAddress = std::array<uint8_t, 6>;

inline constexpr MacAddress kBroadcastMac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

std::string to_string(const MacAddress& mac);

inline constexpr uint16_t kEtherTypeIpv4 = 0x0800;
inline constexpr uint16_t kEtherTypeArp = 0x0806;
inline constexpr uint16_t kEtherTypeIpv6 = 0x86dd;
inline constexpr uint8_t kProtocolIcmpv6 = 58;

struct EthernetHeader {
  MacAddress destination;
  MacAddress source;
  Be16 type;
};

static_assert(sizeof(EthernetHeader) == 14);

/// Nullopt for a packet that is cut short, fragmented, or has a wrong version or header checksum.
std::optional<IpPacket> parse_ipv4(MutableBytes packet);
std::optional<IpPacket> parse_ipv6(MutableBytes packet);

/// Writes the IP and Ethernet headers into the room before the payload, and returns the frame.
MutableBytes prepend_headers(const IpPacket& packet, const MacAddress& from, const MacAddress& to);

}  // namespace braid::net
