#include "transport/wire/ip.h"

namespace braid::net {
namespace {

uint32_t sum_words(Bytes bytes) {
  uint32_t sum = bytes.size() % 2 != 0 ? bytes.back() << 8 : 0;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) sum += load<Be16>(&bytes[at]);
  return sum;
}

uint16_t fold(uint64_t sum) {
  sum = (sum & 0xffff) + (sum >> 16 & 0xffff) + (sum >> 32);
  sum = (sum & 0xffff) + (sum >> 16);
  return ~(sum + (sum >> 16));
}

}  // namespace

uint16_t checksum(Bytes bytes, uint32_t partial_sum) {
  return fold(uint64_t{partial_sum} + sum_words(bytes));
}

bool has_right_checksum(Bytes ipv4_header) {
  uint64_t sum = 0;
  for (size_t at = 0; at < ipv4_header.size(); at += 4) sum += load<uint32_t>(&ipv4_header[at]);
  return fold(sum) == 0;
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
  // Summed from the fields, since reading back what has just been written would stall.
  const std::array<uint32_t, 5> words{
      static_cast<uint32_t>(0x45 << 24 | packet.traffic_class << 16 |
                            (sizeof(Ipv4Header) + payload_bytes)),
      packet.fragment_word, uint32_t{packet.hop_limit} << 24 | packet.protocol << 16,
      load<Be32>(&packet.source.bytes[12]), load<Be32>(&packet.destination.bytes[12])};
  const uint64_t total = uint64_t{words[0]} + words[1] + words[2] + words[3] + words[4];
  const uint32_t sum = writer == ChecksumBy::kSoftware ? fold(total) : 0;
  for (size_t i = 0; i < words.size(); ++i) to = store(to, Be32(words[i] | (i == 2 ? sum : 0)));
}

}  // namespace braid::net
