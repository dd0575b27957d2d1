// Broken and endless IP, ARP and neighbour frames, from the leaf of a routed lab to a real daemon.

#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "drivers/port/ip/interface.h"
#include "test/wire/witness.h"

namespace braid::test {
namespace {

using Frame = std::vector<uint8_t>;
using net::MacAddress;

constexpr MacAddress kPlayedMac{2, 0, 0, 0, 0, 0x77};
constexpr size_t kIp = sizeof(net::EthernetHeader);
constexpr size_t kAtOnce = 32;  // Half of the smallest receive ring.
constexpr uint8_t kSolicitation = 135;
constexpr uint8_t kAdvertisement = 136;

// Runs in the leaf's namespace, and passes out a packet socket on its link to node 0.
constexpr const char* kOpenLink = R"(
import socket, sys
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
link.bind(("node", 3))
back = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
back.connect(sys.argv[1])
socket.send_fds(back, [b"."], [link.fileno()])
)";

Fd open_link(const Lab& lab) {
  const Fd mailbox(checked(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
  sockaddr_un name{.sun_family = AF_UNIX};
  (lab.scratch / "link").copy(name.sun_path, sizeof name.sun_path - 1);
  checked(bind(mailbox.get(), reinterpret_cast<sockaddr*>(&name), sizeof name), "bind");
  const Result opened =
      lab.command({"router", "plane0-leaf0", "--", "python3", "-c", kOpenLink, name.sun_path});
  if (opened.status != 0) throw std::runtime_error("no packet socket: " + opened.err);

  alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
  checked(recvmsg(mailbox.get(), &message, MSG_CMSG_CLOEXEC), "recvmsg");
  return Fd(load<int>(&control[CMSG_LEN(0)]));
}

/// The test as a neighbour of node 0.
class Link {
 public:
  explicit Link(bool ipv6)
      : lab(Command{"--wire=routed", "--planes=1", "--spines=1", "--workers=1"} +
            (ipv6 ? Command{"--ipv6"} : Command{})) {
    const std::string mac = lab.device(0).at("ports").at(0).at("mac");
    for (size_t at = 0; at < node_mac_.size(); ++at) {
      node_mac_[at] = std::stoi(mac.substr(3 * at, 2), nullptr, 16);
    }
    gateway.bytes.back() = 1;
    played.bytes.back() = 77;
    EXPECT_TRUE(witness.others_go_on());  // The node now depends on its gateway's address.
    // That QP sent echoes while the routers resolved addresses, which may have filled the socket.
    synchronise();
  }

  Frame ip(uint8_t protocol, Frame payload, const IpAddress& from, const IpAddress& to,
           uint8_t hop_limit = 255) const {
    Frame frame(kIp + net::ip_header_bytes(node));
    frame.insert(frame.end(), payload.begin(), payload.end());
    const net::IpPacket packet{from, to,        protocol,
                               0,    hop_limit, MutableBytes(frame).last(payload.size())};
    if (protocol != net::kProtocolUdp && payload.size() >= 4) {
      store(&packet.payload[2],
            Be16(node.is_v4() ? net::checksum(packet.payload) : net::ipv6_checksum(packet)));
    }
    net::prepend_headers(packet, kPlayedMac, node_mac_);
    return frame;
  }

  /// Four bytes for MetaRoCE's port, which the engine finds too short.
  Frame udp(const IpAddress& from, uint8_t length = 12) const {
    return ip(net::kProtocolUdp, {0xc0, 1, 0x0a, 0xce, 0, length, 0, 0, 1, 2, 3, 4}, from, node);
  }

  Frame ping(const IpAddress& from, uint32_t mark = 0) const {
    Frame message{static_cast<uint8_t>(node.is_v4() ? 8 : 128), 0, 0, 0, 0, 0, 0, 0};
    store(&message[4], mark);
    return ip(node.is_v4() ? net::kProtocolIcmp : net::kProtocolIcmpv6, message, from, node);
  }

  Frame arp_request(const IpAddress& from) const {
    Frame frame(kIp + 28);
    uint8_t* at = store(frame.data(),
                        net::EthernetHeader{net::kBroadcastMac, kPlayedMac, net::kEtherTypeArp});
    at = store(at, std::array<uint8_t, 8>{0, 1, 8, 0, 6, 4, 0, 1});
    store(store(store(store(at, kPlayedMac), from.v4()), MacAddress{}), node.v4());
    return frame;
  }

  /// With the option that names the played MAC address.
  static Frame discovery(uint8_t type, const IpAddress& target) {
    Frame message(32);
    message[0] = type;
    const std::array<uint8_t, 2> option{static_cast<uint8_t>(type == kSolicitation ? 1 : 2), 1};
    store(store(store(&message[8], target.bytes), option), kPlayedMac);
    return message;
  }

  Frame who_has_node(const IpAddress& from) const {
    if (node.is_v4()) return arp_request(from);
    return ip(net::kProtocolIcmpv6, discovery(kSolicitation, node), from, node);
  }

  /// Returns how many frames node 0 sent to the played MAC address because of these.
  size_t exchange(const std::vector<Frame>& frames) {
    size_t answers = 0;
    for (size_t sent = 0; sent < frames.size();) {
      send(frames[sent++]);
      if (sent % kAtOnce == 0 || sent == frames.size()) answers += synchronise();
    }
    return answers;
  }

  Lab lab;
  Witness witness{lab};
  const IpAddress node = IpAddress::parse(lab.address(0)).value();
  IpAddress gateway = node;
  IpAddress played = node;

 private:
  void send(const Frame& frame) const {
    checked(::send(socket_.get(), frame.data(), frame.size(), 0), "send");
  }

  // Frames are served in order, so the answer to a ping with a new mark follows all the others.
  size_t synchronise() {
    const size_t size = ping(played).size();
    size_t answers = 0;
    ++mark_;
    for (const Nanos deadline = monotonic_now() + kPatience; monotonic_now() < deadline;) {
      send(ping(played, kMarked | mark_));
      for (Frame frame(128); await_readable(socket_.get(), 2ms);) {
        const size_t received = checked(recv(socket_.get(), frame.data(), frame.size(), 0), "recv");
        if (load<MacAddress>(frame.data()) != kPlayedMac) continue;
        const uint32_t mark = received == size ? load<uint32_t>(&frame[size - 4]) : 0;
        if (mark == (kMarked | mark_)) return answers;
        if ((mark & kMarked) == 0) ++answers;
      }
    }
    throw std::runtime_error("node 0 answers no ping");
  }

  static constexpr uint32_t kMarked = 1U << 31;

  const Fd socket_ = open_link(lab);
  MacAddress node_mac_{};
  uint32_t mark_ = 0;
};

/// A copy with one byte changed, and an IPv4 header's checksum made right again.
Frame with(Frame frame, size_t at, uint8_t value) {
  frame[at] = value;
  if (load<net::EthernetHeader>(frame.data()).type == net::kEtherTypeIpv4) {
    uint8_t* checksum = &frame[kIp + offsetof(net::Ipv4Header, checksum)];
    store(checksum, uint16_t{0});
    store(checksum, Be16(net::checksum(Bytes(frame).subspan(kIp, sizeof(net::Ipv4Header)))));
  }
  return frame;
}

void add_broken_v4(const Link& link, std::vector<Frame>& frames) {
  const Frame udp = link.udp(link.played);
  // The version, and three total lengths.
  const std::vector<std::pair<size_t, uint8_t>> in_ip{{0, 0x65}, {3, 19}, {3, 27}, {2, 0xff}};
  for (const auto& [at, value] : in_ip) frames.push_back(with(udp, kIp + at, value));
  frames.emplace_back(udp)[kIp + offsetof(net::Ipv4Header, checksum)] ^= 1;

  // Each claims the gateway's address: hardware, protocol, two sizes, operations, a group's MAC.
  const std::vector<std::pair<size_t, uint8_t>> in_arp{{1, 6}, {2, 0x86}, {4, 255}, {5, 16},
                                                       {7, 0}, {7, 3},    {8, 0xff}};
  for (const auto& [at, value] : in_arp) {
    frames.push_back(with(link.arp_request(link.gateway), kIp + at, value));
  }
}

void add_broken_v6(const Link& link, std::vector<Frame>& frames) {
  const Frame udp = link.udp(link.played);
  frames.push_back(with(udp, kIp, 0x40));      // The version.
  frames.push_back(with(udp, kIp + 4, 0xff));  // The length.
  store(&frames.emplace_back(udp)[kIp + offsetof(net::Ipv6Header, source)],
        IpAddress::from_v4({10, 0, 0, 1}));

  const IpAddress all_nodes = IpAddress::parse("ff02::1").value();
  const auto add = [&](const Frame& message, const IpAddress& from, const IpAddress& to,
                       uint8_t hops = 255) {
    frames.push_back(link.ip(net::kProtocolIcmpv6, message, from, to, hops));
  };
  // RFC 4861, 7.1. Each claims the gateway's address.
  for (const Frame& good :
       {Link::discovery(kSolicitation, link.node), Link::discovery(kAdvertisement, link.gateway)}) {
    // The code, a group as target, two lengths of the option, and a group's MAC in it.
    const std::vector<std::pair<size_t, uint8_t>> changes{
        {1, 1}, {8, 0xff}, {25, 0}, {25, 2}, {26, 0x33}};
    for (const auto& [at, value] : changes) {
      Frame message = good;
      message[at] = value;
      add(message, link.gateway, link.node);
    }
    for (ptrdiff_t size = 0; size < std::ssize(good); ++size) {
      if (size != 24) add({good.begin(), good.begin() + size}, link.gateway, link.node);
    }
    add(good, link.gateway, link.node, 254);
    add(good, all_nodes, link.node);
    add(good, {}, link.node);
    add(good, link.gateway, all_nodes);
    frames.back().back() ^= 1;  // The checksum no longer fits.
  }
  Frame solicited = Link::discovery(kAdvertisement, link.gateway);
  solicited[4] = 0x60;
  add(solicited, link.gateway, all_nodes);
}

class Frames : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (run({"unshare", "--net", "true"}).status != 0 &&
        run({"unshare", "--map-root-user", "--net", "true"}).status != 0) {
      GTEST_SKIP() << "this user may not make network namespaces";
    }
  }
};

INSTANTIATE_TEST_SUITE_P(Ip, Frames, testing::Bool(),
                         [](const auto& test) { return test.param ? "V6" : "V4"; });

TEST_P(Frames, ThatAreBrokenAreCountedAndTeachNothing) {
  Link link(GetParam());
  const std::vector<Frame> good{link.udp(link.played), link.ping(link.played),
                                link.who_has_node(link.played)};
  const IpAddress group = IpAddress::parse(GetParam() ? "ff02::1" : "224.0.0.1").value();
  std::vector<Frame> broken{link.udp(link.played, 7), link.udp(link.played, 13), link.udp(group),
                            link.ping(group), link.ping(link.played)};
  broken.back().back() ^= 1;
  for (const Frame& frame : good) {
    // The kernel's filter keeps a frame from the daemon unless it shows the address and UDP port.
    const bool is_arp = load<net::EthernetHeader>(frame.data()).type == net::kEtherTypeArp;
    const size_t shortest =
        kIp + (is_arp ? 0 : net::ip_header_bytes(link.node)) + (&frame == good.data() ? 4 : 0);
    for (size_t size = shortest; size < frame.size(); ++size)
      broken.emplace_back(frame).resize(size);
    broken.push_back(with(frame, offsetof(net::EthernetHeader, source), 3));
  }
  (GetParam() ? add_broken_v6 : add_broken_v4)(link, broken);

  link.witness.counted();
  EXPECT_EQ(link.exchange(broken), 0);
  Counts counts = link.witness.counted();
  EXPECT_EQ(counts["rx_malformed_frames"], broken.size());
  EXPECT_EQ(counts["neighbours_moved"] + counts["rx_too_short"], 0);
  EXPECT_TRUE(link.witness.others_go_on());

  // Whole, they all get through; the ping may meet the limit that this test's own have used up.
  EXPECT_TRUE(eventually([&] { return link.exchange(good) == 2; }));
  counts = link.witness.counted();
  EXPECT_GT(counts["rx_too_short"], 0);
  EXPECT_EQ(counts["rx_malformed_frames"], 0);
}

TEST_P(Frames, InAFloodDrawFewAnswersAndCostNoMemory) {
  Link link(GetParam());
  Nanos start = monotonic_now();
  const auto allowed = [&](uint64_t per_second, uint64_t burst) {
    return burst + 1 + (monotonic_now() - start) * per_second / 1s;
  };
  size_t asked = 0;
  size_t answered = 0;
  ASSERT_TRUE(eventually([&] {
    answered += link.exchange(std::vector(500, link.ping(link.played)));
    return answered < (asked += 500);
  }));
  EXPECT_LE(answered, allowed(1000, 64));
  EXPECT_GE(link.witness.counted()["tx_control_suppressed"], asked - answered);

  uint16_t unknown_hosts = 0;
  const auto flood = [&](size_t count) {
    std::vector<Frame> frames;
    for (IpAddress from = link.node; frames.size() < count;) {
      from.bytes[13] = 99;
      store(&from.bytes[14], ++unknown_hosts);
      frames.push_back(link.who_has_node(from));
    }
    return link.exchange(frames);
  };
  start = monotonic_now();
  answered = flood(net::NeighbourTable::kMaxUnusedEntries + 1000);
  const uint64_t before = link.witness.resident_bytes();
  answered += flood(15'000);
  const uint64_t after = link.witness.resident_bytes();
  EXPECT_GE(answered, net::Neighbours::kFrameBurst);
  EXPECT_LE(answered, allowed(10'000, 1024));
  EXPECT_TRUE(link.witness.others_go_on());
  if (!kMemoryIsMeasurable) GTEST_SKIP() << "memory is not judged under a sanitizer";
  EXPECT_LT(after, before + (768 << 10));
}

}  // namespace
}  // namespace braid::test
