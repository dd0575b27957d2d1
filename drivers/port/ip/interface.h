#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "drivers/port/counters.h"
#include "drivers/port/ip/frame.h"
#include "drivers/port/ip/neighbours.h"
#include "drivers/port/settings.h"
#include "transport/base/time.h"
#include "transport/wire/datagram.h"

namespace braid::net {

/// As much of an IP stack as two UDP ports on one address need. Each of a port's queues has one.
///
/// MetaRoCE may instead go directly in Ethernet frames. Such a frame names its sender only by MAC
/// address, so its envelope has the link-local address that embeds the MAC.
class Interface {
 public:
  /// The most that `wrap` puts before a datagram.
  static constexpr size_t kMaxHeaderBytes =
      sizeof(EthernetHeader) + sizeof(VlanTag) + sizeof(Ipv6Header) + sizeof(UdpHeader);

  static constexpr uint32_t kPingsPerSecond = 1000;
  static constexpr uint32_t kPingBurst = 64;

  Interface(const PortSettings& settings, InterfaceState& state, PortCounters& counters,
            Neighbours::SendFrame send);

  /// Returns true and fills in `datagram` if the frame is MetaRoCE or RoCE for this port. Answers
  /// or counts any other frame.
  bool unwrap(MutableBytes frame, Datagram& datagram, Nanos now,
              ChecksumBy checker = ChecksumBy::kSoftware);

  bool is_local(const IpAddress& peer) const {
    return peer == address_.address || (ether_type_ != 0 && peer == IpAddress::from_mac(mac_));
  }

  bool goes_direct(const Envelope& envelope) const {
    return ether_type_ != 0 && envelope.service == Service::kMetaRoce;
  }

  /// The peer itself or the gateway; null when there is no route.
  const IpAddress* next_hop(const IpAddress& peer) const;

  /// Writes the headers before the datagram and returns the frame. It is empty when there is no
  /// route, and while the next hop's MAC address is unknown.
  MutableBytes wrap(const Datagram& datagram, Nanos now);

  Neighbours& neighbours() { return neighbours_; }

 private:
  bool resolve(const IpAddress& peer, Nanos now);
  bool unwrap_udp(const IpPacket& packet, Datagram& datagram);
  bool on_icmp(const IpPacket& packet, MacAddress frame_source, Nanos now);
  void send_control(Bytes frame);

  const IpPrefix address_;
  const std::optional<IpAddress> gateway_;
  const uint16_t udp_port_;
  const uint16_t ether_type_;
  const uint16_t vlan_;
  const MacAddress mac_;
  const ChecksumBy checksum_writer_;
  const bool answers_pings_;
  PortCounters& counters_;
  const Neighbours::SendFrame send_;
  std::vector<uint8_t> tagged_;  // Room for a control frame and its VLAN tag.
  RateLimit pings_{kPingsPerSecond, kPingBurst};
  Neighbours neighbours_;

  // The last result of `resolve`. It serves the rest of a burst, which mostly goes to one peer.
  IpAddress last_peer_;
  MacAddress last_mac_{};
  Nanos last_resolved_at_ = kNever;
};

}  // namespace braid::net
