#include "drivers/port/ip/neighbours.h"

#include <algorithm>

namespace braid::net {
namespace {

constexpr Nanos kConfirmInDoubtAfter = 200ms;

constexpr uint16_t kArpEthernet = 1;
constexpr uint16_t kArpRequest = 1;
constexpr uint16_t kArpReply = 2;

struct ArpMessage {
  Be16 hardware;
  Be16 protocol;
  uint8_t mac_bytes;
  uint8_t address_bytes;
  Be16 operation;
  MacAddress sender_mac;
  IpAddress::V4 sender;
  MacAddress target_mac;
  IpAddress::V4 target;
};

constexpr uint8_t kSolicitation = 135;
constexpr uint8_t kAdvertisement = 136;
constexpr uint8_t kSolicitedFlag = 0x40;
constexpr uint8_t kOverrideFlag = 0x20;
constexpr uint8_t kSourceMacOption = 1;
constexpr uint8_t kTargetMacOption = 2;
constexpr uint8_t kOnLinkHopLimit = 255;
constexpr size_t kOptionUnitBytes = 8;
constexpr IpAddress kAllNodes{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};

struct DiscoveryMessage {
  uint8_t type;
  uint8_t code;
  Be16 checksum;
  std::array<uint8_t, 4> flags;
  std::array<uint8_t, 16> target;
};

struct MacOption {
  uint8_t type;
  uint8_t units;
  MacAddress mac;
};

static_assert(sizeof(ArpMessage) == 28 && sizeof(DiscoveryMessage) == 24 && sizeof(MacOption) == 8);

IpAddress solicited_node_group(const IpAddress& address) {
  const auto& b = address.bytes;
  return {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, b[13], b[14], b[15]}};
}

MacAddress multicast_mac(const IpAddress& group) {
  const auto& b = group.bytes;
  return {0x33, 0x33, b[12], b[13], b[14], b[15]};
}

/// False when the options are malformed; `mac` is left alone when the option is absent.
bool find_mac_option(Bytes options, uint8_t type, MacAddress& mac) {
  while (!options.empty()) {
    if (options.size() < kOptionUnitBytes) return false;
    const auto option = load<MacOption>(options.data());
    if (option.units == 0 || option.units * kOptionUnitBytes > options.size()) return false;
    if (option.type == type) mac = option.mac;
    options = options.subspan(option.units * kOptionUnitBytes);
  }
  return true;
}

}  // namespace

const MacAddress* Neighbours::resolve(const IpAddress& neighbour, Nanos now) {
  const NeighbourTable& table = station_.neighbours;
  const auto holds = [&](const Remembered& entry) {
    return now < entry.until &&
           entry.version == (entry.mac ? table.moved_version() : table.found_version());
  };
  const auto found = remembered_.find(neighbour);
  const Remembered& entry = found != remembered_.end() && holds(found->second)
                                ? found->second
                                : consult_table(neighbour, now);
  return entry.mac ? &*entry.mac : nullptr;
}

const Neighbours::Remembered& Neighbours::consult_table(const IpAddress& neighbour, Nanos now) {
  using Question = NeighbourTable::Question;
  NeighbourTable& table = station_.neighbours;
  // Read first, so that what another queue learns meanwhile is not missed.
  const uint32_t found = table.found_version();
  const uint32_t moved = table.moved_version();
  const auto [mac, question, until] = table.look_up(
      neighbour, doubting_ ? kConfirmInDoubtAfter : NeighbourTable::kConfirmAfter, now);
  if (question == Question::kToKnownMac) ask(neighbour, mac);
  if (question == Question::kToAll && may_send(broadcasts_, now)) ask(neighbour, std::nullopt);
  if (!mac && ++unknowns_remembered_ >= NeighbourTable::kMaxStrangers) {
    absl::erase_if(remembered_, [](const auto& each) { return !each.second.mac; });
    unknowns_remembered_ = 0;
  }
  if (remembered_.size() >= NeighbourTable::kMaxEntries) remembered_.clear();
  return remembered_[neighbour] = {mac, mac ? moved : found, until};
}

void Neighbours::set_doubting(bool doubting) {
  if (std::exchange(doubting_, doubting) || !doubting) return;
  for (auto& [neighbour, entry] : remembered_) entry.until = {};
}

void Neighbours::learn(const IpAddress& neighbour, const MacAddress& mac, bool create, Nanos now) {
  if (!is_one_host(neighbour) || neighbour == address_) return;
  if (station_.neighbours.learn(neighbour, mac, create, now) == NeighbourTable::Lesson::kMoved) {
    ++counters_.neighbours_moved;
  }
}

bool Neighbours::may_send(RateLimit& limit, Nanos now) {
  const bool allowed = limit.allows(now);
  if (!allowed) ++counters_.tx_control_suppressed;
  return allowed;
}

void Neighbours::ask(const IpAddress& neighbour, const std::optional<MacAddress>& at) {
  if (address_.is_v4()) {
    send_arp(kArpRequest, neighbour, at.value_or(kBroadcastMac));
  } else {
    const IpAddress destination = at ? neighbour : solicited_node_group(neighbour);
    send_discovery(kSolicitation, 0, neighbour, destination,
                   at.value_or(multicast_mac(destination)));
  }
}

void Neighbours::announce() {
  if (station_.kernel_answers) return;
  if (address_.is_v4()) {
    send_arp(kArpRequest, address_, kBroadcastMac);
  } else {
    send_discovery(kAdvertisement, kOverrideFlag, address_, kAllNodes, multicast_mac(kAllNodes));
  }
}

bool Neighbours::on_arp(Bytes message, Nanos now) {
  if (message.size() < sizeof(ArpMessage)) return false;
  const auto arp = load<ArpMessage>(message.data());
  if (arp.hardware != kArpEthernet || arp.protocol != kEtherTypeIpv4 ||
      arp.mac_bytes != sizeof(MacAddress) || arp.address_bytes != sizeof(IpAddress::V4) ||
      (arp.operation != kArpRequest && arp.operation != kArpReply) ||
      !is_one_host(arp.sender_mac)) {
    return false;
  }
  const IpAddress sender = IpAddress::from_v4(arp.sender);
  const bool for_us = IpAddress::from_v4(arp.target) == address_;
  learn(sender, arp.sender_mac, for_us, now);
  if (for_us && arp.operation == kArpRequest && !station_.kernel_answers &&
      may_send(answers_, now)) {
    send_arp(kArpReply, sender, arp.sender_mac);
  }
  return true;
}

bool Neighbours::on_icmpv6(const IpPacket& packet, const MacAddress& frame_source, Nanos now) {
  if (packet.payload.empty()) return false;
  const uint8_t type = packet.payload[0];
  if (type != kSolicitation && type != kAdvertisement) return true;
  MacAddress mac = frame_source;
  if (packet.payload.size() < sizeof(DiscoveryMessage) || packet.hop_limit != kOnLinkHopLimit ||
      ipv6_checksum(packet) != 0 ||
      !find_mac_option(packet.payload.subspan(sizeof(DiscoveryMessage)),
                       type == kSolicitation ? kSourceMacOption : kTargetMacOption, mac)) {
    return false;
  }

  // The rest of RFC 4861, 7.1. Only a host that checks whether an address is free has none yet.
  const auto message = load<DiscoveryMessage>(packet.payload.data());
  const IpAddress target{message.target};
  const bool probing = type == kSolicitation && packet.source == IpAddress{};
  const bool solicited = type == kAdvertisement && (message.flags[0] & kSolicitedFlag) != 0;
  if (message.code != 0 || !is_one_host(target) || !is_one_host(mac) ||
      (probing ? packet.destination != solicited_node_group(target)
               : !is_one_host(packet.source)) ||
      (solicited && !is_one_host(packet.destination))) {
    return false;
  }

  if (type == kAdvertisement) {
    // RFC 4861, 7.2.4 lets the answer to a direct question leave the option out.
    learn(target, mac, false, now);
    return true;
  }
  if (target != address_) return true;
  learn(packet.source, mac, true, now);
  if (station_.kernel_answers || !may_send(answers_, now)) return true;
  if (probing) {
    announce();
  } else {
    send_discovery(kAdvertisement, kSolicitedFlag | kOverrideFlag, address_, packet.source, mac);
  }
  return true;
}

void Neighbours::send_arp(uint16_t operation, const IpAddress& target, const MacAddress& to) {
  std::array<uint8_t, 60> frame{};  // The shortest that Ethernet allows.
  store(store(frame.data(), EthernetHeader{to, station_.mac, kEtherTypeArp}),
        ArpMessage{kArpEthernet, kEtherTypeIpv4, sizeof(MacAddress), sizeof(IpAddress::V4),
                   operation, station_.mac, address_.v4(),
                   operation == kArpReply ? to : MacAddress{}, target.v4()});
  send_(frame);
}

void Neighbours::send_discovery(uint8_t type, uint8_t flags, const IpAddress& target,
                                const IpAddress& destination, const MacAddress& to) {
  constexpr size_t kMessageBytes = sizeof(DiscoveryMessage) + sizeof(MacOption);
  std::array<uint8_t, sizeof(EthernetHeader) + sizeof(Ipv6Header) + kMessageBytes> frame{};
  const IpPacket packet{address_, destination,     kProtocolIcmpv6,
                        0,        kOnLinkHopLimit, MutableBytes(frame).last(kMessageBytes)};
  DiscoveryMessage message{type, 0, 0, {flags}, target.bytes};
  store(store(packet.payload.data(), message),
        MacOption{type == kSolicitation ? kSourceMacOption : kTargetMacOption, 1, station_.mac});
  message.checksum = ipv6_checksum(packet);
  store(packet.payload.data(), message);
  send_(prepend_headers(packet, station_.mac, to));
}

}  // namespace braid::net
