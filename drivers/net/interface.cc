#include "drivers/net/interface.h"

namespace braid::net {

Interface::Interface(const PortSettings& settings, const MacAddress& mac, PortCounters& counters,
                     Neighbours::SendFrame send)
    : address_(settings.address),
      gateway_(settings.gateway),
      udp_port_(settings.udp_port),
      mac_(mac),
      counters_(counters),
      neighbours_(address_.address, mac, std::move(send)) {}

bool Interface::unwrap(MutableBytes frame, Datagram& datagram, Nanos now) {
  if (frame.size() < sizeof(EthernetHeader)) {
    ++counters_.rx_malformed_frames;
    return false;
  }
  const auto ethernet = load<EthernetHeader>(frame.data());
  const MutableBytes payload = frame.subspan(sizeof ethernet);
  const bool v4 = address_.address.is_v4();
  if (ethernet.type == kEtherTypeArp && v4) {
    if (!neighbours_.on_arp(payload, now)) ++counters_.rx_malformed_frames;
    return false;
  }
  if (ethernet.type != (v4 ? kEtherTypeIpv4 : kEtherTypeIpv6)) {
    ++counters_.rx_foreign_frames;
    return false;
  }

  const std::optional<IpPacket> packet = v4 ? parse_ipv4(payload) : parse_ipv6(payload);
  if (!packet) {
    ++counters_.rx_malformed_frames;
  } else if (packet->protocol == kProtocolUdp && is_local(packet->destination)) {
    return unwrap_udp(*packet, datagram);
  } else if (packet->protocol == kProtocolIcmpv6 && !v4) {
    if (!neighbours_.on_icmpv6(*packet, ethernet.source, now)) ++counters_.rx_malformed_frames;
  } else {
    ++counters_.rx_foreign_frames;
  }
  return false;
}

// The mCRC or ICRC covers the payload, so the UDP checksum is not checked (4.1).
bool Interface::unwrap_udp(const IpPacket& packet, Datagram& datagram) {
  const UdpHeader udp = packet.payload.size() >= sizeof(UdpHeader)
                            ? load<UdpHeader>(packet.payload.data())
                            : UdpHeader{};
  if (udp.length < sizeof udp || udp.length > packet.payload.size()) {
    ++counters_.rx_malformed_frames;
    return false;
  }
  const MutableBytes payload = packet.payload.first(udp.length).subspan(sizeof udp);
  const std::optional<Service> service = service_of(udp.destination_port, payload, udp_port_);
  if (!service) {
    ++counters_.rx_foreign_frames;
    return false;
  }
  datagram.envelope = {packet.source,
                       udp.source_port,
                       static_cast<uint8_t>(packet.traffic_class >> 2),
                       static_cast<Ecn>(packet.traffic_class & 3),
                       *service,
                       packet.fragment_word};
  datagram.data = payload.data();
  datagram.size = payload.size();
  return true;
}

const IpAddress* Interface::next_hop(const IpAddress& peer) const {
  if (address_.contains(peer)) return &peer;
  return gateway_ && gateway_->is_v4() == peer.is_v4() ? &*gateway_ : nullptr;
}

MutableBytes Interface::wrap(const Datagram& datagram, Nanos now) {
  const Envelope& envelope = datagram.envelope;
  if (now != last_resolved_at_ || envelope.peer != last_peer_) {
    const IpAddress* hop = next_hop(envelope.peer);
    if (hop == nullptr) return {};
    const MacAddress* mac = is_local(*hop) ? &mac_ : neighbours_.resolve(*hop, now);
    if (mac == nullptr) return {};
    last_peer_ = envelope.peer;
    last_mac_ = *mac;
    last_resolved_at_ = now;
  }

  const MutableBytes udp(datagram.data - sizeof(UdpHeader), sizeof(UdpHeader) + datagram.size);
  store(udp.data(), UdpHeader{envelope.source_port, udp_port_of(envelope.service, udp_port_),
                              static_cast<uint16_t>(udp.size()), 0});

  return prepend_headers({.source = address_.address,
                          .destination = envelope.peer,
                          .traffic_class = envelope.traffic_class(),
                          .payload = udp},
                         mac_, last_mac_);
}

}  // namespace braid::net
