#include "drivers/port/ip/neighbours.h"

namespace braid::net {
namespace {

constexpr Nanos kFastConfirmAfter = 200ms;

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
  const NeighbourTable& table = state_.neighbours;
  const auto is_valid = [&](const CacheEntry& entry) {
    return now < entry.until &&
           entry.version == (entry.mac ? table.moved_version() : table.found_version());
  };
  const auto found = cache_.find(neighbour);
  const CacheEntry& entry = found != cache_.end() && is_valid(found->second)
                                ? found->second
                                : refresh_cache(neighbour, now);
  return entry.mac ? &*entry.mac : nullptr;
}

const Neighbours::CacheEntry& Neighbours::refresh_cache(const IpAddress& neighbour, Nanos now) {
  using Request = NeighbourTable::Request;
  NeighbourTable& table = state_.neighbours;
  // The versions are read before the lookup, so that a change by another queue is not missed.
  const uint32_t found = table.found_version();
  const uint32_t moved = table.moved_version();
  const auto [mac, request, until] = table.look_up(
      neighbour, fast_confirm_ ? kFastConfirmAfter : NeighbourTable::kConfirmAfter, now);
  if (request == Request::kUnicast) send_request(neighbour, mac);
  if (request == Request::kBroadcast && may_send(broadcasts_, now))
    send_request(neighbour, std::nullopt);
  if (!mac && ++unresolved_cached_ >= NeighbourTable::kMaxUnusedEntries) {
    absl::erase_if(cache_, [](const auto& each) { return !each.second.mac; });
    unresolved_cached_ = 0;
  }
  if (cache_.size() >= NeighbourTable::kMaxEntries) cache_.clear();
  return cache_[neighbour] = {mac, mac ? moved : found, until};
}

void Neighbours::set_fast_confirm(bool on) {
  if (std::exchange(fast_confirm_, on) || !on) return;
  for (auto& [neighbour, entry] : cache_) entry.until = {};
}

void Neighbours::learn(const IpAddress& neighbour, const MacAddress& mac, bool create, Nanos now) {
  if (!is_unicast(neighbour) || neighbour == address_) return;
  if (state_.neighbours.learn(neighbour, mac, create, now)) ++counters_.neighbours_moved;
}

bool Neighbours::may_send(RateLimit& limit, Nanos now) {
  const bool allowed = limit.allows(now);
  if (!allowed) ++counters_.tx_control_suppressed;
  return allowed;
}

void Neighbours::send_request(const IpAddress& neighbour, const std::optional<MacAddress>& at) {
  if (address_.is_v4()) {
    send_arp(kArpRequest, neighbour, at.value_or(kBroadcastMac));
  } else {
    const IpAddress destination = at ? neighbour : solicited_node_group(neighbour);
    send_discovery(kSolicitation, 0, neighbour, destination,
                   at.value_or(multicast_mac(destination)));
  }
}

void Neighbours::announce() {
  if (state_.kernel_answers) return;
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
      (arp.operation != kArpRequest && arp.operation != kArpReply) || !is_unicast(arp.sender_mac)) {
    return false;
  }
  const IpAddress sender = IpAddress::from_v4(arp.sender);
  const bool for_us = IpAddress::from_v4(arp.target) == address_;
  learn(sender, arp.sender_mac, for_us, now);
  if (for_us && arp.operation == kArpRequest && !state_.kernel_answers && may_send(answers_, now)) {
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

  // The remaining checks of RFC 4861, 7.1. Only duplicate address detection has no source address.
  const auto message = load<DiscoveryMessage>(packet.payload.data());
  const IpAddress target{message.target};
  const bool probing = type == kSolicitation && packet.source == IpAddress{};
  const bool solicited = type == kAdvertisement && (message.flags[0] & kSolicitedFlag) != 0;
  if (message.code != 0 || !is_unicast(target) || !is_unicast(mac) ||
      (probing ? packet.destination != solicited_node_group(target) : !is_unicast(packet.source)) ||
      (solicited && !is_unicast(packet.destination))) {
    return false;
  }

  if (type == kAdvertisement) {
    // RFC 4861, 7.2.4 lets the answer to a unicast request leave the option out.
    learn(target, mac, false, now);
    return true;
  }
  if (target != address_) return true;
  learn(packet.source, mac, true, now);
  if (state_.kernel_answers || !may_send(answers_, now)) return true;
  if (probing) {
    announce();
  } else {
    send_discovery(kAdvertisement, kSolicitedFlag | kOverrideFlag, address_, packet.source, mac);
  }
  return true;
}

void Neighbours::send_arp(uint16_t operation, const IpAddress& target, const MacAddress& to) {
  std::array<uint8_t, 60> frame{};  // The shortest that Ethernet allows.
  store(store(frame.data(), EthernetHeader{to, state_.mac, kEtherTypeArp}),
        ArpMessage{kArpEthernet, kEtherTypeIpv4, sizeof(MacAddress), sizeof(IpAddress::V4),
                   operation, state_.mac, address_.v4(), operation == kArpReply ? to : MacAddress{},
                   target.v4()});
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
        MacOption{type == kSolicitation ? kSourceMacOption : kTargetMacOption, 1, state_.mac});
  message.checksum = ipv6_checksum(packet);
  store(packet.payload.data(), message);
  send_(prepend_headers(packet, state_.mac, to));
}

}  // namespace braid::net
