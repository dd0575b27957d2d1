// Ethernet, IP, UDP, ARP, ICMP and neighbour discovery: two interfaces on a link that changes and
// invents frames, and usually puts their checksums right.

#include <deque>

#include "drivers/port/ip/interface.h"
#include "test/fuzz/input.h"

namespace braid::fuzz {
namespace {

using Frame = std::vector<uint8_t>;

constexpr size_t kMaxHeld = 16;
constexpr size_t kHeadroom = net::Interface::kMaxHeaderBytes;

IpAddress address_of(bool v6, uint8_t host) {
  return v6 ? IpAddress{{0xfd, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, host}}
            : IpAddress::from_v4({10, 0, 0, host});
}

struct End {
  End(uint8_t host, bool v6, uint16_t vlan, uint16_t ether_type, Input& input)
      : address(address_of(v6, host)),
        state{.mac = {2, 0, 0, 0, 0, host}, .kernel_answers = input.rarely()},
        interface({.address = {address, 126},
                   .gateway = address_of(v6, 3 - host),
                   .vlan = vlan,
                   .ether_type = ether_type},
                  state, counters, [this](Bytes frame) { hold(frame); }) {}

  void hold(Bytes frame) {
    check(frame.size() >= sizeof(net::EthernetHeader), "what is sent is a frame");
    held.emplace_back(frame.begin(), frame.end());
    if (held.size() > kMaxHeld) held.pop_front();
  }

  IpAddress address;
  net::InterfaceState state;
  PortCounters counters;
  net::Interface interface;
  std::deque<Frame> held;
};

void put_checksum(MutableBytes field, auto compute) {
  store(field.data(), uint16_t{0});
  store(field.data(), Be16(compute()));
}

void repair(MutableBytes packet, bool v6) {
  constexpr size_t kIcmpChecksum = 2;
  if (!v6 && packet.size() >= sizeof(net::Ipv4Header)) {
    const Bytes header = packet.first(std::min<size_t>(packet.size(), packet[0] % 16 * 4));
    put_checksum(packet.subspan(offsetof(net::Ipv4Header, checksum)),
                 [&] { return net::checksum(header); });
  }
  const std::optional<net::IpPacket> ip = v6 ? net::parse_ipv6(packet) : net::parse_ipv4(packet);
  if (!ip || ip->protocol == net::kProtocolUdp || ip->payload.size() < 2 * kIcmpChecksum) return;
  put_checksum(ip->payload.subspan(kIcmpChecksum),
               [&] { return v6 ? net::ipv6_checksum(*ip) : net::checksum(ip->payload); });
}

class Link {
 public:
  explicit Link(Input& input) : input_(input) {}

  void step() {
    End& end = input_.flag() ? b_ : a_;
    switch (input_.below(8)) {
      case 0:
        return send_datagram(end);
      case 1:
        return send_icmp(end);
      case 2:
        now_ += input_.time(100s);
        return end.interface.neighbours().set_fast_confirm(input_.flag());
      case 3:
        return end.interface.neighbours().announce();
      default:
        return release(end);
    }
  }

 private:
  End& other(const End& end) { return &end == &a_ ? b_ : a_; }

  void send_datagram(End& from) {
    const IpAddress peer = input_.rarely() ? address_of(v6_, input_.byte()) : other(from).address;
    const uint32_t size = input_.below(32);
    Frame room(kHeadroom + size);
    const Envelope envelope{.peer = peer, .service = static_cast<Service>(input_.flag())};
    const Bytes frame = from.interface.wrap({envelope, room.data() + kHeadroom, size}, ++now_);
    if (!frame.empty()) from.hold(frame);
  }

  void send_icmp(End& from) {
    Frame room(kHeadroom);
    room.push_back(input_.one_of<uint8_t>({8, 128, 135, 136, 3, 2}));
    room.push_back(input_.one_of<uint8_t>({0, 4}));
    room.resize(room.size() + 6);
    const auto& target = other(from).address.bytes;
    room.insert(room.end(), target.begin(), target.end());
    const Bytes options = input_.bytes(input_.below(32));
    room.insert(room.end(), options.begin(), options.end());
    const MutableBytes frame =
        net::prepend_headers({.source = v6_ && input_.rarely() ? IpAddress{} : from.address,
                              .destination = other(from).address,
                              .protocol = v6_ ? net::kProtocolIcmpv6 : net::kProtocolIcmp,
                              .hop_limit = 255,
                              .payload = MutableBytes(room).subspan(kHeadroom)},
                             from.state.mac, other(from).state.mac);
    from.hold(vlan_ == 0 ? frame : net::insert_vlan_tag(frame, vlan_, 0));
  }

  void release(End& from) {
    if (from.held.empty()) return;
    const auto chosen = from.held.begin() + input_.below(from.held.size());
    Frame frame = *chosen;
    if (!input_.rarely()) from.held.erase(chosen);
    input_.spoil(frame);
    frame.shrink_to_fit();
    const size_t link_bytes = sizeof(net::EthernetHeader) + (vlan_ == 0 ? 0 : sizeof(net::VlanTag));
    if (frame.size() > link_bytes && !input_.rarely() &&
        load<Be16>(&frame[link_bytes - 2]) != net::kEtherTypeArp) {
      repair(MutableBytes(frame).subspan(link_bytes), v6_);
    }

    Datagram datagram;
    const auto checker = static_cast<net::ChecksumBy>(input_.flag());
    if (!other(from).interface.unwrap(frame, datagram, now_, checker)) return;
    check(datagram.data > frame.data() &&
              datagram.data + datagram.size <= frame.data() + frame.size(),
          "a datagram lies inside its frame");
  }

  Input& input_;
  const bool v6_ = input_.flag();
  const uint16_t vlan_ = input_.one_of<uint16_t>({0, 7});
  const uint16_t ether_type_ = input_.rarely() ? 0x88b6 : 0;
  End a_{1, v6_, vlan_, ether_type_, input_};
  End b_{2, v6_, vlan_, ether_type_, input_};
  Nanos now_ = 1s;
};

}  // namespace

void run(Input input) {
  Link link(input);
  while (!input.empty()) link.step();
}

}  // namespace braid::fuzz
