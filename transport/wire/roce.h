// The part of RoCEv2 that UD needs: BTH, DETH, immediate, payload, padding and ICRC.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "transport/wire/ip.h"

namespace braid::roce {

inline constexpr uint32_t kMaxMtu = 4096;
inline constexpr uint32_t kBthBytes = 12;
inline constexpr uint32_t kIcrcBytes = 4;
inline constexpr uint32_t kGrhBytes = 40;
inline constexpr uint32_t kQpNumberMask = 0xffffff;
inline constexpr uint16_t kDefaultPkey = 0xffff;
inline constexpr uint16_t kFullMember = 0x8000;  // Of a P_Key.

/// Set in a Q_Key that only the system may use. In a send, it asks for the QP's own Q_Key.
inline constexpr uint32_t kControlledQkey = 0x80000000;

struct UdPacket {
  uint32_t destination_qp = 0;
  uint32_t source_qp = 0;
  uint32_t qkey = 0;
  uint32_t psn = 0;
  uint16_t pkey = kDefaultPkey;
  bool solicited = false;
  std::optional<uint32_t> immediate;  // In network order, as the verbs have it.
  Bytes payload;
};

/// What the ICRC and the GRH take from the IP and UDP headers.
struct Route {
  IpAddress source;
  IpAddress destination;
  uint16_t source_port = kRoceUdpPort;
  uint32_t fragment_word = kUnnumbered;
};

inline Route route_of(const Envelope& received, const IpAddress& own_address) {
  return {received.peer, own_address, received.source_port, received.fragment_word};
}

/// Writes the headers and the padding. Returns where the payload goes, and sets `body_bytes`, which
/// leaves out the ICRC.
MutableBytes encode(const UdPacket& packet, uint32_t payload_bytes, uint8_t* out,
                    uint32_t& body_bytes);

/// Nullopt unless the body is a UD send of version 0 that holds its headers and padding.
std::optional<UdPacket> decode(Bytes body);

/// For both, `packet` is a UDP payload of at least a BTH and an ICRC.
void seal(const Route& route, MutableBytes packet);
bool is_intact(const Route& route, Bytes packet);

/// The bytes before a received payload: an IPv6 header, or 20 zeros and an IPv4 header.
std::array<uint8_t, kGrhBytes> grh_of(const Route& route, uint8_t traffic_class,
                                      uint32_t packet_bytes);

}  // namespace braid::roce
