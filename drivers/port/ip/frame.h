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

// A sender's address must be unicast: an answer to a group would reach hosts that never asked.
inline bool is_unicast(const MacAddress& mac) { return (mac[0] & 1) == 0; }

inline bool is_unicast(const IpAddress& address) {
  if (!address.is_v4()) return address != IpAddress{} && address.bytes[0] != 0xff;
  const uint8_t first = address.v4()[0];
  return first != 0 && first >> 4 != 0xe && first != 0xff;
}

inline constexpr uint16_t kEtherTypeIpv4 = 0x0800;
inline constexpr uint16_t kEtherTypeArp = 0x0806;
inline constexpr uint16_t kEtherTypeVlan = 0x8100;
inline constexpr uint16_t kEtherTypeIpv6 = 0x86dd;
inline constexpr uint8_t kProtocolIcmp = 1;
inline constexpr uint8_t kProtocolIcmpv6 = 58;

struct EthernetHeader {
  MacAddress destination;
  MacAddress source;
  Be16 type;
};

/// What follows an EthernetHeader of kEtherTypeVlan (IEEE 802.1Q).
struct VlanTag {
  static constexpr uint16_t kIdMask = 0x0fff;
  static constexpr int kPriorityShift = 13;

  Be16 priority_and_id;
  Be16 type;
};

static_assert(sizeof(EthernetHeader) == 14 && sizeof(VlanTag) == 4);

/// Nullopt for a packet that is cut short, fragmented, or has a wrong version or header checksum.
std::optional<IpPacket> parse_ipv4(MutableBytes packet, ChecksumBy checker = ChecksumBy::kSoftware);
std::optional<IpPacket> parse_ipv6(MutableBytes packet);

/// Writes the IP and Ethernet headers into the room before the payload, and returns the frame.
MutableBytes prepend_headers(const IpPacket& packet, const MacAddress& from, const MacAddress& to,
                             ChecksumBy writer = ChecksumBy::kSoftware);

/// Inserts a VLAN tag, using the room before the frame. The tag's priority is the top three bits of
/// the DSCP, which is how switches map the two by default.
MutableBytes insert_vlan_tag(MutableBytes frame, uint16_t vlan, uint8_t dscp);

}  // namespace braid::net
