// The udp driver on the loopback interface: as a Port, in a daemon, and as a lab's wire.

#include <gmock/gmock.h>

#include <fstream>
#include <map>
#include <numeric>
#include <set>

#include "drivers/os/format.h"
#include "drivers/port/capture.h"
#include "drivers/port/ip/frame.h"
#include "drivers/port/udp/udp_port.h"
#include "test/support/verbs.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

/// In a range that labs do not use, and that another run of this test is unlikely to draw.
std::string loopback_address(int host) {
  static const uint32_t network = secure_random();
  return format("127.254.{}.{}", network % 256, (network >> 8) % 63 * 4 + host);
}

PortSettings settings_for(const std::string& address, bool offload = true) {
  return {.driver = Driver::kUdp,
          .address = *IpPrefix::parse(address),
          .interrupts = true,
          .offload = offload};
}

struct Packet {
  Envelope envelope;
  std::vector<uint8_t> payload;
};

Packet packet(const Envelope& envelope, size_t size, uint8_t first_byte) {
  Packet made{envelope, std::vector<uint8_t>(size)};
  std::iota(made.payload.begin(), made.payload.end(), first_byte);
  return made;
}

void send(Port& port, const std::vector<Packet>& packets) {
  const std::span<Datagram> buffers = port.transmit_buffers({});
  ASSERT_GE(buffers.size(), packets.size());
  for (size_t index = 0; index < packets.size(); ++index) {
    buffers[index].envelope = packets[index].envelope;
    buffers[index].size = packets[index].payload.size();
    std::ranges::copy(packets[index].payload, buffers[index].data);
  }
  port.take_buffers(packets.size());
  EXPECT_EQ(port.send(buffers.first(packets.size()), {}), packets.size());
}

/// The caller releases them. They are asked for a few at a time, so that runs are split.
std::vector<Datagram> receive(Port& port, size_t count) {
  std::vector<Datagram> all;
  std::array<Datagram, 5> burst;
  while (all.size() < count) {
    const size_t arrived = port.receive(burst, {});
    all.insert(all.end(), burst.begin(), burst.begin() + arrived);
    if (arrived == 0 && !await_readable(port.wake_fd(), kPatience)) break;
  }
  return all;
}

/// IPv6 has one loopback address, so there a port sends to itself.
class UdpPortTest : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  void SetUp() override {
    const auto [ipv6, offload] = GetParam();
    const PortSettings to = settings_for(ipv6 ? "::1" : loopback_address(2), offload);
    const PortSettings from = ipv6 ? to : settings_for(loopback_address(1), offload);
    if (ipv6 && std::ifstream("/proc/net/if_inet6").peek() == EOF)
      GTEST_SKIP() << "this host has no IPv6";
    receiver = std::move(udp::open_port(to).front());
    sender = ipv6 ? receiver : std::move(udp::open_port(from).front());
    source = from.address.address;
    peer = to.address.address;
  }

  std::shared_ptr<Port> sender;
  std::shared_ptr<Port> receiver;
  IpAddress source;
  IpAddress peer;
};

TEST_P(UdpPortTest, EachFlowKeepsItsPortOrderAndTrafficClass) {
  constexpr int kFlows = 3;
  constexpr std::array kSizes{4100, 4100, 4100, 60, 4100, 8200, 0, 1, 1, 8200};
  std::vector<Packet> sent;
  for (size_t turn = 0; turn < kSizes.size(); ++turn) {
    for (int flow = 0; flow < kFlows; ++flow) {
      const Envelope envelope{peer, static_cast<uint16_t>(50000 + flow),
                              static_cast<uint8_t>(10 + flow),
                              static_cast<Ecn>((turn / 2 + 2) % 4)};
      sent.push_back(packet(envelope, kSizes[turn], sent.size()));
    }
  }
  send(*sender, sent);

  const std::vector<Datagram> received = receive(*receiver, sent.size());
  ASSERT_EQ(received.size(), sent.size());
  std::array<size_t, kFlows> turns{};
  std::set<std::pair<int, uint16_t>> flow_ports;
  std::set<uint16_t> ports;
  for (const Datagram& datagram : received) {
    const int flow = datagram.envelope.dscp - 10;
    const Packet& expected = sent.at(turns.at(flow)++ * kFlows + flow);
    EXPECT_TRUE(std::ranges::equal(datagram.bytes(), expected.payload));
    EXPECT_EQ(datagram.envelope.ecn, expected.envelope.ecn);
    EXPECT_EQ(datagram.envelope.peer, source);
    EXPECT_GE(datagram.envelope.source_port, 49152);
    flow_ports.emplace(flow, datagram.envelope.source_port);
    ports.insert(datagram.envelope.source_port);
  }
  EXPECT_EQ(flow_ports.size(), kFlows);
  EXPECT_EQ(ports.size(), kFlows);
  EXPECT_EQ(sender->counters.tx_frames, sent.size());
  EXPECT_EQ(receiver->counters.rx_frame_bytes, sender->counters.tx_frame_bytes);
}

TEST_P(UdpPortTest, HeldDatagramsOutliveTheRestOfTheirRun) {
  std::vector<Datagram> held;
  for (int round = 0; round < 100; ++round) {
    send(*sender, std::vector(Port::kBurst, packet({peer, 50000}, 4100, round)));
    const std::vector<Datagram> received = receive(*receiver, Port::kBurst);
    ASSERT_EQ(received.size(), Port::kBurst);
    EXPECT_EQ(received[0].buffer == received[1].buffer, std::get<1>(GetParam()));
    held.push_back(received[0]);
    receiver->release(std::span(received).subspan(1));
  }
  for (size_t round = 0; round < held.size(); ++round) {
    EXPECT_TRUE(std::ranges::equal(held[round].bytes(), packet({}, 4100, round).payload));
  }
}

TEST_P(UdpPortTest, RoceLeavesFromItsOwnPortAndIsNotStarved) {
  const Packet roce =
      packet({.peer = peer, .source_port = kRoceUdpPort, .service = Service::kRoce}, 100, 0x64);
  send(*sender, {roce, roce});
  for (int burst = 0; burst < 3; ++burst)
    send(*sender, std::vector(Port::kBurst, packet({peer}, 64, 0)));

  const std::vector<Datagram> first = receive(*receiver, 2 * Port::kBurst);
  EXPECT_EQ(std::ranges::count_if(first,
                                  [&](const Datagram& datagram) {
                                    return datagram.envelope.service == Service::kRoce &&
                                           datagram.envelope.source_port == kRoceUdpPort &&
                                           std::ranges::equal(datagram.bytes(), roce.payload);
                                  }),
            2);
}

TEST_P(UdpPortTest, BothEndsCaptureTheSameFrame) {
  CaptureWriter writer(2);
  sender->capture = receiver->capture = &writer;
  const Packet sent = packet({peer, 50000, 26}, 333, 7);
  send(*sender, {sent});
  const uint16_t source_port = receive(*receiver, 1).at(0).envelope.source_port;

  const size_t frames = CaptureReader(writer.fd()).drain([&](Nanos /*time*/, Bytes frame) {
    std::vector<uint8_t> copy(frame.begin() + sizeof(net::EthernetHeader), frame.end());
    const auto ip = peer.is_v4() ? net::parse_ipv4(copy) : net::parse_ipv6(copy);
    ASSERT_TRUE(ip);
    EXPECT_EQ(frame.size(), sender->counters.tx_frame_bytes);
    EXPECT_EQ(ip->source, source);
    EXPECT_EQ(ip->destination, peer);
    EXPECT_EQ(ip->traffic_class, 26 << 2 | 2);
    const auto header = load<net::UdpHeader>(ip->payload.data());
    EXPECT_EQ(header.source_port, source_port);
    EXPECT_EQ(header.destination_port, wire::kDefaultUdpPort);
    EXPECT_TRUE(std::ranges::equal(ip->payload.subspan(sizeof header), sent.payload));
  });
  EXPECT_EQ(frames, 2);
}

INSTANTIATE_TEST_SUITE_P(Udp, UdpPortTest, testing::Combine(testing::Bool(), testing::Bool()),
                         [](const auto& each) {
                           return format("ipv{}_offload_{}", std::get<0>(each.param) ? 6 : 4,
                                         std::get<1>(each.param));
                         });

TEST(UdpPort, CountsWhatTheKernelDropsOrRefuses) {
  const PortSettings settings = settings_for(loopback_address(1), false);
  const std::unique_ptr<Port> port = std::move(udp::open_port(settings).front());
  const Packet to_self = packet({settings.address.address}, 8000, 0);

  send(*port, {packet({*IpAddress::parse("127.255.255.255")}, 10, 0), to_self});
  EXPECT_EQ(port->counters.tx_refused, 1);
  EXPECT_EQ(receive(*port, 1).size(), 1);

  for (int burst = 0; burst < 64; ++burst) send(*port, std::vector(Port::kBurst, to_self));
  EXPECT_TRUE(port->maintain({}));
  EXPECT_GT(port->counters.rx_socket_drops, 0);
}

TEST(UdpPort, TheKernelSteersByQpAndAnotherDaemonCannotJoin) {
  PortSettings settings = settings_for(loopback_address(3), false);
  settings.queues = 3;
  const std::vector<std::unique_ptr<Port>> queues = udp::open_port(settings);
  ASSERT_EQ(queues.size(), 3);
  EXPECT_EQ(queues[0]->facts.steering, Steering::kByQp);
  EXPECT_THROW(udp::open_port(settings), std::runtime_error);

  for (const Service service : {Service::kMetaRoce, Service::kRoce}) {
    for (uint8_t qp = 0; qp < 16; ++qp) {
      Packet sent = packet({.peer = settings.address.address, .service = service}, 20, 0);
      sent.payload[kSteeringByte] = qp;
      send(*queues[qp % 2], {sent});
      const std::vector<Datagram> arrived = receive(*queues[steered_queue(qp, 3)], 1);
      ASSERT_EQ(arrived.size(), 1);
      EXPECT_EQ(arrived[0].data[kSteeringByte], qp);
      queues[0]->release(arrived);
    }
  }
}

TEST(UdpPort, ALoopbackAddressReachesOnlyLoopback) {
  const PortSettings settings = settings_for("127.0.0.2");
  EXPECT_TRUE(settings.reaches(*IpAddress::parse("127.9.9.9")));
  EXPECT_FALSE(settings.reaches(*IpAddress::parse("10.0.0.1")));
  EXPECT_FALSE(settings.reaches(*IpAddress::parse("::1")));
}

Program start_daemon(const TemporaryDirectory& directory, const std::string& port) {
  write_file(
      directory / "braidd.yaml",
      format("socket: ./braidd.sock\ndevices:\n  - name: braid0\n    ports:\n      - {{{}}}\n",
             port));
  return Program({"env", "-C", directory / "", built("braidd"), "--config", "braidd.yaml"});
}

TEST(UdpDaemon, RunsOnTheSmallestConfigurationAndKeepsItsAddress) {
  const TemporaryDirectory first, second;
  const std::string port = "driver: udp, address: " + loopback_address(1);
  Program daemon = start_daemon(first, port);
  ASSERT_TRUE(eventually([&] {
    return daemon.has_ended() || daemon.errors_so_far().find("is ready") != std::string::npos;
  }));
  EXPECT_TRUE(succeeded(
      run({built("braid"), "ping", loopback_address(1), "--count", "1", "--timeout", "60s"},
          {{"BRAID_SOCKET", first / "braidd.sock"}})));

  const Result rival = start_daemon(second, port).finish();
  EXPECT_EQ(rival.status, 1);
  EXPECT_EQ(rival.err,
            format("braidd: UDP port 2766 on {} is in use, perhaps by another braidd; stop what "
                   "`ss -ulpn` shows there, or give the port another address\n",
                   loopback_address(1)));
}

TEST(UdpDaemon, NamesWhatIsWrongWithAPort) {
  const std::map<std::string, std::string> faults{
      {"driver: udp, address: 0.0.0.0", "it is not the address of one host"},
      {"driver: udp, address: 127.0.0.2, device: absent0", "this host has no interface absent0"},
      {"driver: udp, address: 127.0.0.2/8, gateway: 127.0.0.1",
       "only the dpdk driver has this key"},
      {"driver: udp, address: 127.0.0.2}\n      - {driver: udp, address: 127.0.0.2",
       "an interface of their own"},
      {"driver: dpdk, address: 127.0.0.2/8", "needs the key 'device'"}};
  for (const auto& [port, cause] : faults) {
    const Result result = start_daemon(TemporaryDirectory(), port).finish();
    EXPECT_GT(result.status, 0);
    EXPECT_THAT(result.err, HasSubstr(cause));
  }
}

TEST(UdpLab, EveryPlaneAnswersAndWritesSurviveABadNetwork) {
  constexpr int kNodes = 3;
  constexpr size_t kBytes = 8 << 20;
  const Lab lab({"--wire", "udp", "--nodes", std::to_string(kNodes), "--planes", "2"});
  EXPECT_THAT(lab.address(0), testing::StartsWith("127."));
  EXPECT_TRUE(succeeded(
      lab.exec(0, {"braid", "ping", lab.address(2), "--count", "1", "--timeout", "60s"})));
  lab.set({"--loss=3", "--reorder=5", "--duplicate=2", "--corrupt=1"});
  for (int node = 0; node < kNodes; ++node) {
    const Hca from(lab.socket(node)), to(lab.socket((node + 1) % kNodes));
    Memory source(from, kBytes), target(to, kBytes);
    RcQp a(from), b(to);
    connect(a, b);
    for (size_t at = 0; at < kBytes; ++at) source.bytes[at] = at % 251 + node;
    ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, source.whole(), target.whole()), 0);
    ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);
    EXPECT_TRUE(source.bytes == target.bytes);

    const nlohmann::json device = lab.device(node);
    EXPECT_GT(device.at("counters").at("tx_retransmits"), 0);
    for (const nlohmann::json& port : device.at("ports")) {
      EXPECT_GT(port.at("counters").at("tx_frame_bytes"), 16 * 4096) << port.at("name");
    }
  }
}

}  // namespace
}  // namespace braid::test
