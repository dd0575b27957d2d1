#include "transport/wire/ip.h"

namespace braid::net {
namespace {

uint32_t sum_words(Bytes bytes) {
  uint32_t sum = bytes.size() % 2 != 0 ? bytes.back() << 8 : 0;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) sum += load<Be16>(&bytes[at]);
  return sum;
}

}  // namespace

uint16_t checksum(Bytes bytes, uint32_t partial_sum) {
  uint32_t sum = partial_sum + sum_words(bytes);
  while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
  return ~sum;
}

uint16_t ipv6_checksum(const IpPacket& packet) {
  return checksum(packet.payload, sum_words(packet.source.bytes) +
                                      sum_words(packet.destination.bytes) + packet.payload.size() +
                                      packet.protocol);
}

void write_ip_header(const IpPacket& packet, uint16_t payload_bytes, uint8_t* to,
                     ChecksumBy writer) {
  if (!packet.source.is_v4()) {
    store(to, Ipv6Header{6U << 28 | packet.traffic_class << 20, payload_bytes, packet.protocol,
                         packet.hop_limit, packet.source.bytes, packet.destination.bytes});
    return;
  }
  Ipv4Header header{0x45,
                    packet.traffic_class,
                    static_cast<uint16_t>(sizeof header + payload_bytes),
                    static_cast<uint16_t>(packet.fragment_word >> 16),
                    static_cast<uint16_t>(packet.fragment_word),
                    packet.hop_limit,
                    packet.protocol,
                    0,
                    packet.source.v4(),
                    packet.destination.v4()};
  if (writer == ChecksumBy::kSoftware) header.checksum = checksum(bytes_of(header));
  store(to, header);
}

}  // namespace braid::net
