// What is asked of NICs that this machine does not have.

#include "drivers/port/dpdk/ethdev.h"

#include <gmock/gmock.h>
#include <sched.h>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "drivers/port/dpdk/dpdk_port.h"
#include "drivers/port/dpdk/eal.h"
#include "test/dpdk/fake_nic.h"
#include "test/support/lab.h"

namespace braid::test {
namespace {

using dpdk::Binding;
using dpdk::Ethdev;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

const Binding kOnPci{Binding::Kind::kPci, "0000:3b:00.0", ""};

PortSettings settings_for(uint32_t queues, const char* address = "10.7.0.5/24") {
  return {.device = "net_fake0",
          .address = IpPrefix::parse(address).value(),
          .link_mtu = 1500,
          .queues = queues,
          .interrupts = true};
}

std::vector<uint8_t> frame_to(const IpAddress& address, uint16_t udp_port, uint32_t qp,
                              uint16_t vlan = 0) {
  std::array<uint8_t, 128> room{};
  const auto udp = MutableBytes(room).last(sizeof(net::UdpHeader) + sizeof(wire::BaseHeader));
  store(store(udp.data(), net::UdpHeader{0xc123, udp_port, static_cast<uint16_t>(udp.size()), 0}),
        wire::BaseHeader{wire::Opcode::kWrite, 0, 0xfff, qp, ~qp});
  MutableBytes frame = net::prepend_headers(
      {.source = address, .destination = address, .payload = udp}, FakeNic::kMac, FakeNic::kMac);
  if (vlan != 0) frame = net::insert_vlan_tag(frame, vlan, 46);
  return {frame.begin(), frame.end()};
}

void send_byte(Port& port, const char* peer) {
  Datagram& datagram = port.transmit_buffers(monotonic_now()).front();
  datagram.envelope = {IpAddress::parse(peer).value(), 0xc000};
  datagram.size = 1;
  port.take_buffers(1);
  port.send({&datagram, 1}, monotonic_now());
}

/// In a network namespace of its own, where the veth "nic" stands for mlx5's interface, and the
/// kernel is a neighbour at 10.7.0.1 on its far end. It must be made before DPDK starts threads.
class EthdevTest : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    const std::string user = format("0 {} 1", geteuid());
    has_namespace = unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0;
    if (has_namespace) {
      write_file("/proc/self/uid_map", user);
      ASSERT_TRUE(
          shell("ip link add nic address 2:0:0:0:0:5 up type veth peer name far"
                " && ip address add 10.7.0.1/24 dev far && ip link set far up"));
    }
    static const TemporaryDirectory scratch;
    setenv("RUNTIME_DIRECTORY", (scratch / "").c_str(), 1);
    static const dpdk::Eal eal({}, std::array{settings_for(5)});
  }

  static testing::AssertionResult shell(const std::string& script) {
    return succeeded(run({"sh", "-c", "PATH=$PATH:/usr/sbin:/sbin; " + script}));
  }

  static void expect_steering_by_qp(FakeNic& nic, const PortSettings& settings) {
    const Ethdev ethdev(settings, kOnPci);
    EXPECT_EQ(ethdev.facts().steering, Steering::kByQp);
    const IpAddress& own = settings.address.address;
    for (uint32_t qp = 0x1234f0; qp < 0x123510; ++qp) {
      EXPECT_THAT(nic.queues_for(frame_to(own, settings.udp_port, qp)), ElementsAre(qp % 4 % 3));
    }
    EXPECT_THAT(nic.queues_for(frame_to(own, 53, 1)), IsEmpty());
  }

  static inline bool has_namespace = false;
};

#define SKIP_WITHOUT_NAMESPACE() \
  if (!has_namespace) GTEST_SKIP() << "this kernel refuses user namespaces"

TEST_F(EthdevTest, ANicIsGivenWhatItOffers) {
  for (const char* driver : {"net_bnxt", "net_ena"}) {
    FakeNic nic(driver);
    const Ethdev ethdev(settings_for(2), kOnPci);
    EXPECT_EQ(nic.configuration.rx_adv_conf.rss_conf.rss_hf, RTE_ETH_RSS_NONFRAG_IPV4_UDP);
    EXPECT_EQ(ethdev.facts().steering, Steering::kRss);
    EXPECT_TRUE(ethdev.facts().checksum_offload);
    EXPECT_EQ(ethdev.facts().numa_node, 0);
    EXPECT_EQ(ethdev.wake_fd(1), FakeNic::kFirstInterruptFd + 1);
    EXPECT_EQ(ethdev.facts().link_gbps, 200);
    EXPECT_EQ(nic.mtu_set, 1500);
    EXPECT_THAT(nic.rules, IsEmpty());
  }
}

TEST_F(EthdevTest, VirtioIsAskedForNothingThatItLacks) {
  FakeNic nic("net_virtio");
  PortSettings settings = settings_for(2, "fd00::5/64");
  settings.vlan = 7;
  const Ethdev ethdev(settings, kOnPci);
  EXPECT_EQ(ethdev.facts().steering, Steering::kNone);
  EXPECT_FALSE(ethdev.facts().checksum_offload);
  EXPECT_THAT(nic.vlans, ElementsAre(7));
  EXPECT_TRUE(nic.all_multicast);
}

TEST_F(EthdevTest, RingsFitTheDriversLimits) {
  const auto rings = [](const char* driver, uint32_t descriptors) {
    FakeNic nic(driver);
    PortSettings settings = settings_for(1);
    settings.descriptors = descriptors;
    const Ethdev ethdev(settings, kOnPci);
    return nic.rings;
  };
  EXPECT_THAT(rings("net_ena", 1500), ElementsAre(2048, 1024));
  EXPECT_THAT(rings("net_ena", 64), ElementsAre(64, 128));
  EXPECT_THAT(rings("net_ice", 100), Each(128));
  EXPECT_THAT(rings("net_ice", 8192), Each(4096));
}

TEST_F(EthdevTest, OnlyTheFeatureThatIsRefusedIsDropped) {
  using Features = std::array<bool, 3>;  // Checksums, interrupts and RSS.
  for (size_t refused = 0; refused < Features().size(); ++refused) {
    FakeNic nic("net_bnxt");
    nic.starts_with = [refused](const rte_eth_conf& asked) {
      return !Features{asked.txmode.offloads != 0, asked.intr_conf.rxq != 0,
                       asked.rxmode.mq_mode == RTE_ETH_MQ_RX_RSS}[refused];
    };
    const Ethdev ethdev(settings_for(2), kOnPci);
    EXPECT_EQ((Features{ethdev.facts().checksum_offload, ethdev.wake_fd(0) >= 0,
                        ethdev.facts().steering == Steering::kRss}),
              (Features{refused != 0, refused != 1, refused != 2}));
  }
}

TEST_F(EthdevTest, APoolGoesElsewhereWhenTheNicsNodeHasNoMemory) {
  FakeNic nic("net_ice");
  nic.numa_node = 7;
  EXPECT_EQ(Ethdev(settings_for(1), kOnPci).facts().numa_node, 0);
}

TEST_F(EthdevTest, WhatCannotBeDoneIsNamed) {
  FakeNic nic("net_ena");
  const auto open = [] { Ethdev(settings_for(2), kOnPci); };
  nic.starts_with = [](const rte_eth_conf& /*asked*/) { return false; };
  EXPECT_THAT(open, ThrowsMessage<std::runtime_error>(HasSubstr("net_fake0: it would not start")));
  nic.info.max_tx_queues = 1;
  EXPECT_THAT(open, ThrowsMessage<std::runtime_error>(HasSubstr("a queue each, and it has 1")));
  nic.info.max_mtu = 1400;
  EXPECT_THAT(open, ThrowsMessage<std::runtime_error>(HasSubstr("MTU is at most 1400")));
}

TEST_F(EthdevTest, IntelsNicsSteerByQp) {
  for (const char* driver : {"net_ice", "net_i40e"}) {
    for (const char* address : {"10.7.0.5/24", "fd00::5/64"}) {
      FakeNic nic(driver);
      expect_steering_by_qp(nic, settings_for(3, address));
    }
  }
}

TEST_F(EthdevTest, RssIsLeftWhenOnlySomeRulesFit) {
  FakeNic nic("net_ice");
  nic.room_for_rules = 3;
  const Ethdev ethdev(settings_for(3), kOnPci);
  EXPECT_EQ(ethdev.facts().steering, Steering::kRss);
  EXPECT_THAT(nic.rules, IsEmpty());
}

TEST_F(EthdevTest, BlueFieldSteersByQp) {
  SKIP_WITHOUT_NAMESPACE();
  FakeNic nic("mlx5_pci");
  nic.info.if_index = if_nametoindex("nic");
  nic.is_bluefield = true;
  expect_steering_by_qp(nic, settings_for(3));
}

TEST_F(EthdevTest, Mlx5TakesOnlyOurUdpPortsFromTheKernel) {
  SKIP_WITHOUT_NAMESPACE();
  for (const char* address : {"10.7.0.5/24", "fd00::5/64"}) {
    FakeNic nic("mlx5_pci");
    nic.info.if_index = if_nametoindex("nic");
    PortSettings settings = settings_for(2, address);
    settings.vlan = 7;
    const Ethdev ethdev(settings, {Binding::Kind::kPci, kOnPci.devargs, "nic"});
    EXPECT_TRUE(nic.isolated);
    EXPECT_EQ(nic.mtu_set, std::nullopt);
    EXPECT_EQ(ethdev.facts().steering, Steering::kRss);
    EXPECT_EQ(ethdev.wake_fd(0), FakeNic::kFirstInterruptFd);

    IpAddress to = settings.address.address;
    EXPECT_THAT(nic.queues_for(frame_to(to, 2766, 1, 7)), ElementsAre(0, 1));
    EXPECT_THAT(nic.queues_for(frame_to(to, 4791, 1, 7)), ElementsAre(0, 1));
    EXPECT_THAT(nic.queues_for(frame_to(to, 53, 1, 7)), IsEmpty());
    EXPECT_THAT(nic.queues_for(frame_to(to, 2766, 1, 8)), IsEmpty());
    ++to.bytes.back();
    EXPECT_THAT(nic.queues_for(frame_to(to, 2766, 1, 7)), IsEmpty());
  }
}

TEST_F(EthdevTest, Mlx5AlsoTakesOurEtherTypeForDirectFrames) {
  SKIP_WITHOUT_NAMESPACE();
  for (const uint16_t vlan : {0, 7}) {
    FakeNic nic("mlx5_pci");
    nic.info.if_index = if_nametoindex("nic");
    PortSettings settings = settings_for(2);
    settings.vlan = vlan;
    settings.ether_type = 0x88b6;
    const Ethdev ethdev(settings, {Binding::Kind::kPci, kOnPci.devargs, "nic"});
    std::vector<uint8_t> frame = frame_to(settings.address.address, 53, 1, vlan);
    uint8_t* const type = &frame[vlan == 0 ? 12 : 16];
    store(type, Be16(0x88b6));
    EXPECT_THAT(nic.queues_for(frame), ElementsAre(0));
    store(type, Be16(0x88b5));
    EXPECT_THAT(nic.queues_for(frame), IsEmpty());
  }
}

TEST_F(EthdevTest, Mlx5IsNotUsedIfItRefusesThoseRules) {
  FakeNic nic("mlx5_pci");
  nic.room_for_rules = 1;
  EXPECT_THAT([] { Ethdev(settings_for(1), kOnPci); },
              ThrowsMessage<std::runtime_error>(HasSubstr("port 4791 to us: the table is full")));
}

TEST_F(EthdevTest, Mlx5AnswersAndLearnsThroughTheKernelsInterface) {
  SKIP_WITHOUT_NAMESPACE();
  FakeNic nic("mlx5_pci");
  nic.info.if_index = if_nametoindex("nic");
  const auto queues = dpdk::open_port(settings_for(2));
  EXPECT_TRUE(shell("ping -c 1 -w 100 10.7.0.5"));
  send_byte(*queues[1], "10.7.0.1");
  ASSERT_EQ(nic.sent.size(), 1);
  EXPECT_EQ(load<net::EthernetHeader>(nic.sent[0].frame.data()).type, net::kEtherTypeIpv4);
}

TEST_F(EthdevTest, TheChecksumIsTheDevicesOnlyWhereItSaysSo) {
  FakeNic nic("net_ice");
  const PortSettings settings = settings_for(1);
  const auto queues = dpdk::open_port(settings);
  std::vector<uint8_t> wrong = frame_to(settings.address.address, settings.udp_port, 1);
  ++wrong[sizeof(net::EthernetHeader) + offsetof(net::Ipv4Header, checksum)];
  std::array<Datagram, Port::kBurst> burst;
  for (const uint64_t flags :
       {RTE_MBUF_F_RX_IP_CKSUM_BAD, RTE_MBUF_F_RX_IP_CKSUM_NONE, RTE_MBUF_F_RX_IP_CKSUM_GOOD}) {
    nic.arriving.emplace_back(wrong, flags);
    EXPECT_EQ(queues[0]->receive(burst, 1s), flags == RTE_MBUF_F_RX_IP_CKSUM_GOOD ? 1 : 0);
  }

  send_byte(*queues[0], "10.7.0.9");
  ASSERT_EQ(nic.sent.size(), 1);
  EXPECT_EQ(nic.sent[0].flags, 0) << "ARP has no checksum";
  std::vector<uint8_t> answer = nic.sent[0].frame;  // The question, from the other side.
  std::ranges::swap_ranges(std::span(answer).subspan(28, 4), std::span(answer).subspan(38, 4));
  nic.arriving.emplace_back(answer, 0);
  queues[0]->receive(burst, monotonic_now());
  queues[0]->flush(monotonic_now());
  const FakeNic::Sent& datagram = nic.sent.back();
  EXPECT_EQ(datagram.flags, RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM);
  EXPECT_EQ(datagram.l3_len, sizeof(net::Ipv4Header));
  EXPECT_EQ(load<net::Ipv4Header>(&datagram.frame.at(datagram.l2_len)).checksum, 0);
}

TEST_F(EthdevTest, OneQueueAsksForTheLinksStateAndAllKnowIt) {
  FakeNic nic("net_ice");
  const auto queues = dpdk::open_port(settings_for(2));
  nic.link_up = false;
  nic.link_queries = 0;
  EXPECT_FALSE(queues[0]->maintain(1s));
  EXPECT_FALSE(queues[1]->maintain(1s));
  EXPECT_EQ(nic.link_queries, 1);
}

TEST(Binding, AnInterfaceStandsForItsPciDeviceOnlyIfTheKernelSharesIt) {
  namespace fs = std::filesystem;
  const TemporaryDirectory scratch;
  const fs::path sysfs = scratch / "sys";
  const auto add_nic = [&](const char* name, const char* address, const char* driver) {
    const fs::path device = sysfs / "bus/pci/devices" / address;
    create_directories(device / "net" / name);
    create_directories(sysfs / "class/net" / name);
    create_symlink(sysfs / "bus/pci/drivers" / driver, device / "driver");
    create_symlink(device, sysfs / "class/net" / name / "device");
  };
  add_nic("rail0", "0000:3b:00.0", "mlx5_core");
  add_nic("rail1", "0000:5e:00.0", "ice");
  const auto attach = [&](const char* device) {
    const Binding found =
        dpdk::binding_of({.device = device, .queues = 2, .descriptors = 64}, sysfs);
    return found.devargs + " on " + found.interface;
  };
  EXPECT_EQ(attach("rail0,mprq_en=0"), "0000:3b:00.0,mprq_en=0 on rail0");
  EXPECT_EQ(attach("3b:00.0"), "0000:3b:00.0 on rail0");
  EXPECT_EQ(attach("0000:5e:00.0"), "0000:5e:00.0 on ");
  EXPECT_THAT(attach("rail1"), HasSubstr("net_af_packet_rail1,iface=rail1,qpairs=2,framesz=4352,"));
  EXPECT_THAT(attach("af_packet:rail0"), HasSubstr("net_af_packet_rail0,"));
  EXPECT_EQ(attach("af_xdp:rail1"), "net_af_xdp_rail1,iface=rail1,queue_count=2 on rail1");
  EXPECT_EQ(attach("net_vhost0,iface=/run/x"), "net_vhost0,iface=/run/x,queues=2 on ");
  EXPECT_THAT([&] { attach("0000:01:00.0"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("no PCI device 0000:01:00.0")));
}

}  // namespace
}  // namespace braid::test
