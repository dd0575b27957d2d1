#include "drivers/port/ip/interface.h"

#include "drivers/port/demux.h"

namespace braid::net {
namespace {

// ICMP (RFC 792) and ICMPv6 (RFC 4443), as far as a host that only answers needs them.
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

// Turns an echo request's payload into the reply's, in place.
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

bool drop(uint64_t& counter) {
  ++counter;
  return false;
}

}  // namespace

Interface::Interface(const PortSettings& settings, InterfaceState& state, PortCounters& counters,
                     Neighbours::SendFrame send)
    : address_(settings.address),
      gateway_(settings.gateway),
      udp_port_(settings.udp_port),
      ether_type_(settings.ether_type),
      vlan_(settings.vlan),
      mac_(state.mac),
      checksum_writer_(state.device_checksums ? ChecksumBy::kDevice : ChecksumBy::kSoftware),
      answers_pings_(!state.kernel_answers),
      counters_(counters),
      send_(std::move(send)),
      neighbours_(address_.address, state, counters, [this](Bytes frame) { send_control(frame); }) {
}

bool Interface::unwrap(MutableBytes frame, Datagram& datagram, Nanos now, ChecksumBy checker) {
  if (frame.size() < sizeof(EthernetHeader) + sizeof(VlanTag) ||
      !is_unicast(header_at<EthernetHeader>(frame.data()).source)) {
    return drop(counters_.rx_malformed_frames);
  }
  const auto& ethernet = header_at<EthernetHeader>(frame.data());
  uint16_t type = ethernet.type;
  MutableBytes payload = frame.subspan(sizeof ethernet);
  uint16_t vlan = 0;  // A tag that carries only a priority has VLAN 0 too.
  if (type == kEtherTypeVlan) {
    const auto tag = load<VlanTag>(payload.data());
    vlan = tag.priority_and_id & VlanTag::kIdMask;
    type = tag.type;
    payload = payload.subspan(sizeof tag);
  }
  if (vlan != vlan_) return drop(counters_.rx_foreign_frames);

  if (ether_type_ != 0 && type == ether_type_ && ethernet.destination == mac_) {
    datagram.envelope = {.peer = IpAddress::from_mac(ethernet.source), .ecn = Ecn::kNotCapable};
    datagram.data = payload.data();
    datagram.size = payload.size();
    return true;
  }

  const bool v4 = address_.address.is_v4();
  if (type == kEtherTypeArp && v4) {
    if (!neighbours_.on_arp(payload, now)) ++counters_.rx_malformed_frames;
    return false;
  }
  if (type != (v4 ? kEtherTypeIpv4 : kEtherTypeIpv6)) {
    return drop(counters_.rx_foreign_frames);
  }

  const std::optional<IpPacket> packet = v4 ? parse_ipv4(payload, checker) : parse_ipv6(payload);
  if (!packet) return drop(counters_.rx_malformed_frames);
  if (packet->protocol == kProtocolUdp && packet->destination == address_.address) {
    return unwrap_udp(*packet, datagram);
  }
  if (packet->protocol != (v4 ? kProtocolIcmp : kProtocolIcmpv6)) {
    return drop(counters_.rx_foreign_frames);
  }
  if (!on_icmp(*packet, ethernet.source, now)) ++counters_.rx_malformed_frames;
  return false;
}

// The mCRC or ICRC covers the payload, so the UDP checksum is not checked (4.1).
bool Interface::unwrap_udp(const IpPacket& packet, Datagram& datagram) {
  const UdpHeader udp = packet.payload.size() >= sizeof(UdpHeader)
                            ? load<UdpHeader>(packet.payload.data())
                            : UdpHeader{};
  if (udp.length < sizeof udp || udp.length > packet.payload.size() || !is_unicast(packet.source)) {
    return drop(counters_.rx_malformed_frames);
  }
  const MutableBytes payload = packet.payload.first(udp.length).subspan(sizeof udp);
  const std::optional<Service> service = service_of(udp.destination_port, payload, udp_port_);
  if (!service || goes_direct({.service = *service})) return drop(counters_.rx_foreign_frames);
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

// Returns false for a malformed message. A reply overwrites the frame, so its source is a copy.
bool Interface::on_icmp(const IpPacket& packet, MacAddress frame_source, Nanos now) {
  const bool v4 = packet.source.is_v4();
  if (packet.destination == address_.address) {
    if (packet.payload.size() < sizeof(IcmpHeader) || icmp_checksum(packet) != 0) return false;
    const auto header = load<IcmpHeader>(packet.payload.data());
    if (header.type == (v4 ? kEchoRequest : kEchoRequestV6)) {
      if (!is_unicast(packet.source)) return false;
      if (!answers_pings_ || !neighbours_.may_send(pings_, now)) return true;
      ++counters_.rx_pings;
      // Replies to the frame's source MAC, which needs neither a route nor a neighbour entry.
      send_control(prepend_headers(echo_reply_to(packet), mac_, frame_source));
      return true;
    }
    if (v4 ? header.type == kUnreachable && header.code == kFragmentationNeeded
           : header.type == kPacketTooBigV6) {
      ++counters_.rx_too_big;
      return true;
    }
  }
  if (!v4) return neighbours_.on_icmpv6(packet, frame_source, now);
  ++counters_.rx_foreign_frames;
  return true;
}

void Interface::send_control(Bytes frame) {
  if (vlan_ == 0) {
    send_(frame);
    return;
  }
  tagged_.resize(sizeof(VlanTag));
  tagged_.insert(tagged_.end(), frame.begin(), frame.end());
  send_(insert_vlan_tag(MutableBytes(tagged_).subspan(sizeof(VlanTag)), vlan_, 0));
}

const IpAddress* Interface::next_hop(const IpAddress& peer) const {
  if (address_.contains(peer)) return &peer;
  return gateway_ && gateway_->is_v4() == peer.is_v4() ? &*gateway_ : nullptr;
}

bool Interface::resolve(const IpAddress& peer, Nanos now) {
  const std::optional<MacAddress> embedded = ether_type_ != 0 ? peer.embedded_mac() : std::nullopt;
  const MacAddress* mac = embedded ? &*embedded : nullptr;
  if (const IpAddress* hop = next_hop(peer); mac == nullptr && hop != nullptr) {
    mac = is_local(*hop) ? &mac_ : neighbours_.resolve(*hop, now);
  }
  if (mac == nullptr) return false;
  last_peer_ = peer;
  last_mac_ = *mac;
  last_resolved_at_ = now;
  return true;
}

MutableBytes Interface::wrap(const Datagram& datagram, Nanos now) {
  const Envelope& envelope = datagram.envelope;
  const bool resolved = now == last_resolved_at_ && envelope.peer == last_peer_;
  if (!resolved && !resolve(envelope.peer, now)) return {};
  if (goes_direct(envelope)) {
    const MutableBytes frame(datagram.data - sizeof(EthernetHeader), datagram.data + datagram.size);
    build<EthernetHeader>(frame.data(), last_mac_, mac_, ether_type_);
    return vlan_ == 0 ? frame : insert_vlan_tag(frame, vlan_, envelope.dscp);
  }
  if (envelope.peer.is_v4() != address_.address.is_v4()) return {};

  const MutableBytes udp(datagram.data - sizeof(UdpHeader), sizeof(UdpHeader) + datagram.size);
  build<UdpHeader>(udp.data(), envelope.source_port, udp_port_of(envelope.service, udp_port_),
                   static_cast<uint16_t>(udp.size()), uint16_t{0});

  const MutableBytes frame = prepend_headers({.source = address_.address,
                                              .destination = envelope.peer,
                                              .traffic_class = envelope.traffic_class(),
                                              .payload = udp},
                                             mac_, last_mac_, checksum_writer_);
  return vlan_ == 0 ? frame : insert_vlan_tag(frame, vlan_, envelope.dscp);
}

}  // namespace braid::net
