// Real daemons on af_packet, across Linux routers.

#include <gmock/gmock.h>

#include <csignal>
#include <future>
#include <numeric>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/support/stream.h"

namespace braid::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;
using testing::Not;

const std::array kSpines{"plane0-spine0", "plane0-spine1", "plane1-spine0", "plane1-spine1"};

/// A lab on the routed wire, slow enough that its links and not this machine are the limit.
class RoutedLab : public Lab {
 public:
  explicit RoutedLab(const Command& options, const std::string& settings = "")
      : Lab(Command{"--wire=routed", "--link-rate=400M"} + options, settings) {}

  static bool is_possible() {
    return run({"unshare", "--net", "true"}).status == 0 ||
           run({"unshare", "--map-root-user", "--net", "true"}).status == 0;
  }

  json routers() const { return json::parse(command({"routers", "--json"}).out); }
  Result on(const std::string& router, const std::string& script) const {
    return command({"router", router, "--", "sh", "-ec", script});
  }
  json port(int node, int plane) const { return device(node).at("ports").at(plane); }
  uint64_t sent_on(int node, int plane) const {
    return port(node, plane).at("counters").at("tx_frames");
  }

  /// Whether node 0 goes on receiving, for far more than a window.
  bool makes_progress() const {
    const uint64_t before = counter(0, "rx_data_packets");
    return eventually([&] { return counter(0, "rx_data_packets") > before + 4000; });
  }
};

/// One QP that writes to node 0 without end. It stops at its first error.
struct Transfer {
  Transfer(const Lab& lab, int sender, const Command& more = {})
      : server(lab.serve(0, program + more, port)),
        client(lab.start(sender, program + more + Command{"-p", port, "127.0.0.1"})) {}

  Command program{"ib_write_bw", "-F", "-u", "20", "--run_infinitely"};
  std::string port = free_port();
  Program server;
  Program client;
};

class NamespaceTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!RoutedLab::is_possible()) GTEST_SKIP() << "this user may not make network namespaces";
  }
};

class RoutedTest : public NamespaceTest, public testing::WithParamInterface<bool> {
 protected:
  static bool ipv6() { return GetParam(); }
  static Command options(const Command& more = {}) {
    return ipv6() ? more + Command{"--ipv6"} : more;
  }
};

INSTANTIATE_TEST_SUITE_P(Ip, RoutedTest, testing::Bool(),
                         [](const auto& test) { return test.param ? "V6" : "V4"; });

TEST_P(RoutedTest, OneQpCrossesEverySpineAndOutlivesASpineAndAPlane) {
  // On links this slow, the default gives a plane a few flows, which ECMP may hash to one spine.
  const RoutedLab lab(options(), "profiles: [{name: default, average_window: 2}]");
  EXPECT_EQ(lab.port(1, 0).at("driver"), "net_af_packet");
  Transfer transfer(lab, 1);
  // Acknowledgments cross the spines too, so only what leaves for node 0 in the data's class
  // counts.
  const std::string ip = ipv6() ? "ip6" : "ip";
  for (const char* spine : kSpines) {
    ASSERT_TRUE(succeeded(
        lab.on(spine, format("nft add rule inet fabric forward oifname leaf0 {0} dscp 24 counter;"
                             "nft add rule inet fabric forward oifname leaf1 {0} dscp 46 counter",
                             ip))));
  }
  const auto has_counted = [&](const char* spine, const char* dscp) {
    const std::string pattern = format("dscp {} counter packets [0-9]{{3}}", dscp);
    return lab.on(spine, format("nft list chain inet fabric forward | grep -E '{}'", pattern))
               .status == 0;
  };
  for (const char* spine : kSpines) {
    EXPECT_TRUE(eventually([&] { return has_counted(spine, "cs3"); })) << spine;
  }
  EXPECT_TRUE(std::ranges::any_of(kSpines, [&](auto spine) { return has_counted(spine, "ef"); }));

  ASSERT_TRUE(succeeded(lab.command({"fail", "--plane=0", "--spine=1"})));
  EXPECT_TRUE(eventually([&] { return lab.routers().at("plane0-spine1").at("lost") > 0; }));
  EXPECT_TRUE(lab.makes_progress());

  // That leaves one spine of the four.
  ASSERT_TRUE(succeeded(lab.command({"fail", "--plane=1"})));
  EXPECT_TRUE(eventually([&] { return lab.port(1, 1).at("link_up") == false; }));
  EXPECT_TRUE(lab.makes_progress());

  ASSERT_TRUE(succeeded(lab.command({"repair"})));
  const uint64_t before = lab.sent_on(1, 1);
  EXPECT_TRUE(eventually([&] { return lab.sent_on(1, 1) > before + 1000; }));
  EXPECT_FALSE(transfer.client.has_ended()) << transfer.client.errors_so_far();
  EXPECT_EQ(lab.counter(1, "queue_failures"), 0);
}

TEST_P(RoutedTest, RoutersKeepTheLatencyProfilesClassesApart) {
  const RoutedLab lab(options({"--planes=1"}), "profiles: [{name: default, base: latency}]");
  const Transfer transfer(lab, 1);
  // Its 64 KiB messages have DSCP 32, and their acknowledgments 48.
  for (const char* id : {"1:4", "1:6"}) {
    const std::string has_counted = format(
        "for port in $(ip -br link | cut -d @ -f 1 -s); do tc -s class show dev $port classid {}; "
        "done | grep -E '[0-9]{{3}} pkt'",
        id);
    EXPECT_TRUE(eventually([&] { return lab.on("plane0-leaf0", has_counted).status == 0; })) << id;
  }
}

TEST_P(RoutedTest, ThreeSendersShareOneShapedPort) {
  const RoutedLab lab(options({"--nodes=4", "--planes=1"}));
  if (lab.on("plane0-leaf0", "nft list ruleset | grep -q 'ecn set'").status != 0 &&
      geteuid() != 0) {
    GTEST_SKIP() << "this kernel lets only root mark ECN";
  }
  // The daemons map this memory. With any other, a sender also waits for its program's copier, so
  // on a busy machine the CPU's scheduler would decide the shares.
  const Command mapped{"--mmap=/dev/zero"};
  const std::array transfers{Transfer(lab, 1, mapped), Transfer(lab, 2, mapped),
                             Transfer(lab, 3, mapped)};
  // From one status of the receiver, so that all three are of one moment.
  const auto received = [&] {
    std::vector<double> bytes;
    const json device = lab.device(0);
    for (const json& client : device.at("clients")) {
      for (const json& qp : client.at("qps")) bytes.push_back(qp.value("received_bytes", 0.0));
    }
    bytes.resize(transfers.size());
    return bytes;
  };
  ASSERT_TRUE(eventually([&] { return std::ranges::min(received()) > 4e6; }));
  const std::vector<double> before = received();
  std::vector<double> shares;
  double total = 0;
  const auto is_fair = [&](double share) { return std::abs(3 * share / total - 1) <= 0.15; };
  // A sender that loses its core falls behind, so on a busy machine the count goes on for longer.
  ASSERT_TRUE(eventually([&] {
    shares = received();
    std::ranges::transform(shares, before, shares.begin(), std::minus());
    total = std::reduce(shares.begin(), shares.end());
    return total > 200e6 && std::ranges::all_of(shares, is_fair);
  })) << testing::PrintToString(shares);
  EXPECT_EQ(lab.device(1).at("clients").at(0).at("route_bytes").at("staged"), 0);
  RecordProperty("shares", format("{:.3f} {:.3f} {:.3f}", 3 * shares[0] / total,
                                  3 * shares[1] / total, 3 * shares[2] / total));
  EXPECT_GT(lab.routers().at("plane0-leaf0").at("marked"), 0);
  EXPECT_GT(lab.counter(0, "rx_ce_marks"), 0);
}

TEST_P(RoutedTest, TheKernelsPingIsAnsweredAndA1500ByteLinkCarriesWrites) {
  const RoutedLab lab(options({"--planes=1", "--mtu=1500"}));
  for (const char* router : {"plane0-leaf1", "plane0-spine1", "plane0-leaf0"}) {
    EXPECT_TRUE(succeeded(lab.on(router, "ping -c 1 -w 100 -s 1400 " + lab.address(1)))) << router;
  }
  EXPECT_GE(lab.counter(1, "rx_pings"), 3);
  EXPECT_EQ(lab.device(0).at("max_mtu"), 1024);
  EXPECT_TRUE(succeeded(lab.run_pair({"ib_write_bw", "-F", "-u", "20", "-n", "50"})));
}

TEST_P(RoutedTest, AGatewayThatChangesItsMacInSilenceIsFoundAgain) {
  const RoutedLab lab(options({"--planes=1"}));
  Transfer transfer(lab, 1);
  ASSERT_TRUE(eventually([&] { return lab.sent_on(1, 0) > 500; }));
  ASSERT_TRUE(succeeded(lab.on("plane0-leaf1", "ip link set node address 02:00:00:00:00:77")));
  EXPECT_TRUE(lab.makes_progress());
  EXPECT_EQ(lab.counter(1, "neighbours_moved"), 1);
  EXPECT_FALSE(transfer.client.has_ended()) << transfer.client.errors_so_far();
}

TEST_F(NamespaceTest, AFlappingLinkLosesNothingAndARestartedNodeIsReachedAgain) {
  const RoutedLab lab({"--planes=1"});
  lab.end_daemon(0);
  ASSERT_TRUE(succeeded(lab.command({"restart", "0"})));
  const Hca a(lab.socket(0));
  const Hca b(lab.socket(1));
  Traffic traffic(a, b, 2);
  std::future<void> flapping = std::async(std::launch::async, [&] {
    for (const int node : {0, 1, 0}) {
      for (const bool up : {false, true}) {
        EXPECT_TRUE(succeeded(lab.command({up ? "repair" : "fail", format("--node={}", node)})));
        EXPECT_TRUE(eventually([&] { return lab.port(node, 0).at("link_up") == up; }));
      }
    }
  });
  for (uint64_t seed = 0; flapping.wait_for(0s) != std::future_status::ready; ++seed) {
    traffic.run(seed, 100, 256 << 10);
  }
  flapping.get();
  EXPECT_GT(lab.counter(0, "tx_retransmits") + lab.counter(1, "tx_retransmits"), 0);
}

TEST_F(NamespaceTest, ProgramsAndTheLogHearOfTheLastLinkGoingDownAndComingBack) {
  const RoutedLab lab({"--planes=1"});
  Hca hca(lab.socket(0));
  ASSERT_TRUE(succeeded(lab.command({"fail", "--node=0"})));
  EXPECT_EQ(hca.next_event().event_type, IBV_EVENT_PORT_ERR);
  ASSERT_TRUE(succeeded(lab.command({"repair", "--node=0"})));
  EXPECT_EQ(hca.next_event().event_type, IBV_EVENT_PORT_ACTIVE);
  EXPECT_TRUE(eventually([&] { return lab.log(0).find("link is down") != std::string::npos; }));
}

TEST_F(NamespaceTest, TheKernelSpreadsAQpOverSeveralWorkers) {
  const RoutedLab lab({"--planes=1", "--workers=3"});
  EXPECT_EQ(lab.port(0, 0).at("steering"), "rss");
  EXPECT_TRUE(succeeded(lab.run_pair({"ib_write_bw", "-F", "-u", "20", "-n", "100", "-q", "3"})));
  const json workers = lab.device(0).at("workers");
  EXPECT_GT(
      std::ranges::count_if(workers, [](const json& each) { return each.at("handed_off") > 0; }),
      1);
}

TEST_F(NamespaceTest, TheRoutedLabHasNoWayOutAndLeavesNothing) {
  const RoutedLab lab({"--planes=1", "--spines=1"});
  EXPECT_THAT(lab.on("plane0-spine0", "ip route show table all").out, Not(HasSubstr("default")));
  EXPECT_EQ(lab.on("node0", "ip -brief address show up | awk '{print NF}'").out, "2\n");
  EXPECT_EQ(lab.command({"fail"}).status, 2);
  EXPECT_EQ(lab.command({"fail", "--node=0", "--loss=1"}).status, 2);
  EXPECT_THAT(lab.command({"fail", "--spine=1"}).err, HasSubstr("has no plane0-spine1"));

  const std::string space = lab.on("plane0-spine0", "readlink /proc/self/ns/net | tr -dc 0-9").out;
  const auto is_held = [&] {
    return run({"sh", "-c", format("ls -l /proc/*/fd /proc/*/ns | grep -q 'net:.{}.'", space)})
               .status == 0;
  };
  ASSERT_TRUE(is_held());
  ASSERT_TRUE(succeeded(lab.command({"down"})));
  EXPECT_FALSE(is_held());
  EXPECT_FALSE(std::filesystem::exists(lab.scratch / "lab"));
  EXPECT_THAT(lab.command({"routers"}).err, HasSubstr("no routed lab is up"));
}

/// Daemons of the test's own on the two ends of a veth, in a namespace that a lab lends.
class VethTest : public NamespaceTest {
 protected:
  void SetUp() override {
    NamespaceTest::SetUp();
    if (IsSkipped()) return;
    lab_.emplace(Command{"--nodes=1", "--planes=1", "--spines=1"});
    // DPDK numbers a fanout group by its pid XOR the index, which two daemons must not share.
    ASSERT_TRUE(succeeded(shell(
        "ip link add va index 16384 up type veth peer name vb index 32768; ip link set vb up")));
  }

  Result shell(const std::string& script) const { return lab_->on("node0", script); }

  Program launch(const std::string& name, const std::string& port) const {
    write_file(lab_->scratch / name,
               format("socket: {}.sock\ndevices: [{{name: braid0, ports: [{{driver: dpdk, {}}}]}}]",
                      lab_->scratch / name, port));
    return Program({built("braid"), "lab", "router", "node0", "--", built("braidd"), "--config",
                    lab_->scratch / name},
                   {{"BRAID_LAB", lab_->scratch / "lab"},
                    {"RUNTIME_DIRECTORY", lab_->scratch / ""},
                    {"LD_LIBRARY_PATH", std::nullopt}});
  }

  Result braid_on(const std::string& name, const Command& arguments) const {
    return run(Command{built("braid")} + arguments,
               {{"BRAID_SOCKET", lab_->scratch / name + ".sock"}});
  }

  Program start(const std::string& name, const std::string& port) const {
    Program daemon = launch(name, port);
    eventually([&] { return daemon.has_ended() || braid_on(name, {"status"}).status == 0; });
    EXPECT_FALSE(daemon.has_ended()) << daemon.errors_so_far();
    return daemon;
  }

  json device(const std::string& name) const {
    return json::parse(braid_on(name, {"status", "--json"}).out).at("devices").at(0);
  }

  bool link_comes_to_be(const std::string& name, bool up) const {
    return eventually([&] { return device(name).at("ports").at(0).at("link_up") == up; });
  }

  /// What the doctor prints in the daemon's namespace, with the /sys of that.
  std::string doctor(const std::string& name) const {
    return shell(format("BRAID_SOCKET={}.sock unshare --mount sh -ec "
                        "'mount -t sysfs sysfs /sys; exec {} doctor'",
                        lab_->scratch / name, built("braid")))
        .out;
  }

  /// From daemon "a" to daemon "b".
  void expect_a_write_to_arrive() const {
    Hca from(lab_->scratch / "a.sock");
    Hca to(lab_->scratch / "b.sock");
    Memory source(from, 1 << 20);
    Memory target(to, 1 << 20);
    RcQp sender(from);
    RcQp receiver(to);
    connect(sender, receiver, {.mtu = IBV_MTU_1024});
    ASSERT_EQ(sender.post(IBV_WR_RDMA_WRITE, source.whole(), target.whole()), 0);
    EXPECT_EQ(sender.next_send().status, IBV_WC_SUCCESS);
  }

 private:
  std::optional<RoutedLab> lab_;
};

TEST_F(VethTest, AVlanCarriesWritesAtTheInterfacesMtuAndKeepsOthersOut) {
  const Program a = start("a", "device: va, address: 10.9.0.1/24, vlan: 7");
  const Program b = start("b", "device: vb, address: 10.9.0.2/24, vlan: 7");
  const Program stranger = start("c", "device: vb, address: 10.9.0.3/24, vlan: 8");
  EXPECT_EQ(device("a").at("max_mtu"), 1024);
  expect_a_write_to_arrive();
  EXPECT_EQ(braid_on("c", {"ping", "10.9.0.1", "--count=1", "--timeout=200ms"}).status, 1);
}

TEST_F(VethTest, DirectEthernetCarriesWritesOnAVlan) {
  const Program a =
      start("a", "device: va, address: 10.9.0.1/24, vlan: 7, encapsulation: ethernet");
  const Program b =
      start("b", "device: vb, address: 10.9.0.2/24, vlan: 7, encapsulation: ethernet");
  expect_a_write_to_arrive();
}

TEST_F(VethTest, TheKernelMayHaveTheSameAddress) {
  ASSERT_TRUE(succeeded(shell("ip address add 10.9.0.2/24 dev vb")));
  const Program a = start("a", "device: va, address: 10.9.0.1/24");
  const Program b = start("b", "device: vb, address: 10.9.0.2/24");
  expect_a_write_to_arrive();
  EXPECT_TRUE(succeeded(shell("ping -c 1 -w 100 10.9.0.1")));
  EXPECT_EQ(shell("nstat -asz UdpNoPorts | awk '/Udp/ {print $2}'").out, "0\n");
}

bool comes_to_log(const Program& daemon, const char* text) {
  return eventually([&] { return daemon.errors_so_far().find(text) != std::string::npos; });
}

TEST_F(VethTest, APortIsDownWhileItsInterfaceIsNotTheOneItOpened) {
  const Program a = start("a", "device: va, address: 10.9.0.1/24");
  ASSERT_TRUE(link_comes_to_be("a", true));
  const std::string mac = device("a").at("ports").at(0).at("mac");
  ASSERT_TRUE(succeeded(shell("ip link set va address 02:00:00:00:00:99")));
  EXPECT_TRUE(link_comes_to_be("a", false));
  EXPECT_TRUE(comes_to_log(a, "va has a new MAC address, so its link is down; restart braidd"));
  ASSERT_TRUE(succeeded(shell("ip link set va address " + mac)));
  EXPECT_TRUE(link_comes_to_be("a", true));

  ASSERT_TRUE(succeeded(shell(format(
      "ip link del va; ip link add va address {} up type veth peer name vb; ip link set vb up",
      mac))));
  EXPECT_TRUE(comes_to_log(a, "va was removed, and its link stays down; restart braidd"));
  const Program b = start("b", "device: vb, address: 10.9.0.2/24");
  ASSERT_TRUE(link_comes_to_be("b", true));
  EXPECT_TRUE(link_comes_to_be("a", false));
}

TEST_F(VethTest, TheDoctorAsksForARestartAfterTheMtuIsRaised) {
  const Program a = start("a", "device: va, address: 10.9.0.1/24");
  EXPECT_THAT(doctor("a"), Not(HasSubstr("after a restart")));
  ASSERT_TRUE(succeeded(shell("ip link set va mtu 4200")));
  EXPECT_THAT(doctor("a"), HasSubstr("uses 1024 for verbs, and would use 4096 after a restart"));
}

TEST_F(VethTest, ForwardingIsReportedWithACommandThatEndsIt) {
  ASSERT_TRUE(
      succeeded(shell("cd /proc/sys/net; echo 1 >ipv4/conf/va/forwarding;"
                      "echo 1 >ipv6/conf/all/forwarding; echo 0 >ipv6/conf/va/disable_ipv6")));
  for (const std::string address : {"10.9.0.1", "fd09::1"}) {
    const Program daemon = start(address, format("device: va, address: '{}/24'", address));
    const std::string fix = "ip route add blackhole " + address;
    EXPECT_TRUE(comes_to_log(daemon, fix.c_str()));
    EXPECT_THAT(doctor(address), testing::ContainsRegex("FAILED +forwarding.*sudo " + fix));
    ASSERT_TRUE(succeeded(shell(fix)));
    EXPECT_THAT(doctor(address),
                testing::AllOf(HasSubstr("is valid"), Not(HasSubstr("forwarding"))));
  }
}

TEST_F(VethTest, AfXdpCarriesWrites) {
  if (geteuid() != 0) GTEST_SKIP() << "only root may load an XDP program";
  const Program a = start("a", "device: 'af_xdp:va', address: 10.9.0.1/24");
  const Program b = start("b", "device: 'af_xdp:vb', address: 10.9.0.2/24");
  EXPECT_EQ(device("a").at("ports").at(0).at("driver"), "net_af_xdp");
  for (int round = 0; round < 16; ++round) expect_a_write_to_arrive();  // Every buffer is used.
}

TEST_F(VethTest, AWrongInterfaceOrMtuIsNamed) {
  EXPECT_THAT(launch("a", "device: nowhere, address: 10.9.0.1/24").finish().err,
              HasSubstr("this host has no interface nowhere"));
  EXPECT_THAT(launch("a", "device: va, address: 10.9.0.1/24, mtu: 4200").finish().err,
              HasSubstr("run `ip link set va mtu 4200`"));
}

}  // namespace
}  // namespace braid::test
