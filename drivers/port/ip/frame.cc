#include "drivers/port/ip/frame.h"

#include "drivers/os/format.h"

namespace braid::net {

std::string to_string(const MacAddress& mac) { return format("{:02x}", fmt::join(mac, ":")); }

std::optional<IpPacket> parse_ipv4(MutableBytes packet, ChecksumBy checker) {
  constexpr uint16_t kFragmentMask = 0x3fff;
  if (packet.size() < sizeof(Ipv4Header)) return std::nullopt;
  const auto& header = header_at<Ipv4Header>(packet.data());
  const size_t header_bytes = size_t{4} * (header.version_and_words & 0x0f);
  if (header.version_and_words >> 4 != 4 || header_bytes < sizeof header ||
      header.length < header_bytes || header.length > packet.size() ||
      (header.fragment & kFragmentMask) != 0 ||
      (checker == ChecksumBy::kSoftware && !has_right_checksum(packet.first(header_bytes)))) {
    return std::nullopt;
  }
  return std::make_optional<IpPacket>(IpAddress::from_v4(header.source),
                                      IpAddress::from_v4(header.destination), header.protocol,
                                      header.traffic_class, header.hop_limit,
                                      packet.subspan(header_bytes, header.length - header_bytes),
                                      uint32_t{header.identifier} << 16 | header.fragment);
}

std::optional<IpPacket> parse_ipv6(MutableBytes packet) {
  if (packet.size() < sizeof(Ipv6Header)) return std::nullopt;
  const auto header = load<Ipv6Header>(packet.data());
  const IpAddress source{header.source};
  const IpAddress destination{header.destination};
  if (header.version_class_and_label >> 28 != 6 || source.is_v4() || destination.is_v4() ||
      header.payload_length > packet.size() - sizeof header) {
    return std::nullopt;
  }
  return IpPacket{source,           destination,
                  header.protocol,  static_cast<uint8_t>(header.version_class_and_label >> 20),
                  header.hop_limit, packet.subspan(sizeof header, header.payload_length)};
}

MutableBytes prepend_headers(const IpPacket& packet, const MacAddress& from, const MacAddress& to,
                             ChecksumBy writer) {
  const auto payload_bytes = static_cast<uint16_t>(packet.payload.size());
  uint8_t* ip = packet.payload.data() - ip_header_bytes(packet.source);
  const bool v4 = packet.source.is_v4();
  write_ip_header(packet, payload_bytes, ip, writer);
  uint8_t* frame = ip - sizeof(EthernetHeader);
  build<EthernetHeader>(frame, to, from, v4 ? kEtherTypeIpv4 : kEtherTypeIpv6);
  return {frame, packet.payload.data() + payload_bytes};
}

MutableBytes insert_vlan_tag(MutableBytes frame, uint16_t vlan, uint8_t dscp) {
  const auto header = load<EthernetHeader>(frame.data());
  const auto tag = static_cast<uint16_t>(dscp >> 3 << VlanTag::kPriorityShift | vlan);
  uint8_t* start = frame.data() - sizeof(VlanTag);
  store(store(start, EthernetHeader{header.destination, header.source, kEtherTypeVlan}),
        VlanTag{tag, header.type});
  return {start, frame.size() + sizeof(VlanTag)};
}

}  // namespace braid::net
