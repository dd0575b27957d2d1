// braid and braidd as an operator meets them.

#include <gmock/gmock.h>
#include <pcap/pcap.h>

#include <csignal>
#include <set>

#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "drivers/os/system.h"
#include "drivers/port/ip/frame.h"
#include "test/support/verbs.h"
#include "transport/framing/mcrc.h"
#include "transport/wire/codec.h"

namespace braid::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kNullPort =
    "driver: dpdk, device: 'net_null0,no-rx=1', address: 127.0.0.9/24";

void expect_one_line(const Result& result, int status, const std::string& text) {
  EXPECT_EQ(result.status, status);
  EXPECT_EQ(result.out, "");
  EXPECT_THAT(result.err, HasSubstr(text));
  EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result.err;
}

class DaemonTest : public testing::Test {
 protected:
  Command daemon(const std::string& port, const std::string& socket_path = "") {
    write_file(file, format("socket: {}\ndevices:\n  - name: braid0\n    ports:\n      - {{{}}}\n",
                            socket_path.empty() ? socket : socket_path, port));
    return {"env", "RUNTIME_DIRECTORY=" + directory / "", built("braidd"), "--config", file};
  }

  bool await_ready(Program& started) {
    const auto answers = [&] { return braid({"status"}).status == 0; };
    return eventually([&] { return started.has_ended() || answers(); }) && !started.has_ended();
  }

  Result braid(const Command& arguments) {
    return run(Command{built("braid")} + arguments, {{"BRAID_SOCKET", socket}});
  }

  TemporaryDirectory directory;
  const std::string file = directory / "braid.yaml";
  const std::string socket = directory / "braidd.sock";
};

TEST_F(DaemonTest, AWrongKeyIsNamedWithItsLine) {
  expect_one_line(
      run(daemon(std::string(kNullPort) + ", gatway: 127.0.0.1")), 2,
      "braid.yaml:5: devices[0].ports[0]: unknown key 'gatway'; did you mean 'gateway'?");
}

TEST_F(DaemonTest, AMissingFileIsNamed) {
  expect_one_line(run({built("braidd"), "--config", file}), 2, "No such file");
}

TEST_F(DaemonTest, AMissingDeviceIsNamed) {
  expect_one_line(run(daemon("driver: dpdk, device: 'ffff:fe:1f.7', address: 127.0.0.9/24")), 1,
                  "no PCI device ffff:fe:1f.7");
  expect_one_line(run(daemon("driver: dpdk, device: net_nonsense0, address: 127.0.0.9/24")), 1,
                  "device net_nonsense0");
  EXPECT_FALSE(std::filesystem::exists(socket));
}

TEST_F(DaemonTest, CheckOpensNothing) {
  const Command missing = daemon("driver: dpdk, device: 'ffff:fe:1f.7', address: 127.0.0.9/24");
  EXPECT_TRUE(succeeded(run(missing + Command{"--check"})));
  EXPECT_FALSE(std::filesystem::exists(socket));
}

TEST_F(DaemonTest, ABusySocketIsLeftToItsOwner) {
  const Lab& lab = Lab::shared();
  expect_one_line(run(daemon(kNullPort, lab.socket(0))), 1, "is in use");
  EXPECT_EQ(lab.device(0).at("name"), "braid0");
}

TEST_F(DaemonTest, AFileInTheSocketsPlaceIsKept) {
  write_file(socket, "precious");
  expect_one_line(run(daemon(kNullPort)), 1, "it is not a socket");
  EXPECT_EQ(read_file(socket), "precious");
}

TEST_F(DaemonTest, RestartsAfterAKillAndEndsCleanlyOnSigterm) {
  {
    Program killed(daemon(kNullPort));
    ASSERT_TRUE(await_ready(killed));
  }
  Program restarted(daemon(kNullPort));
  ASSERT_TRUE(await_ready(restarted));
  EXPECT_THAT(braid({"run", "--", "ibv_devices"}).out, HasSubstr("braid0"));
  restarted.process().signal(SIGTERM);
  EXPECT_TRUE(succeeded(restarted.finish()));
  EXPECT_FALSE(std::filesystem::exists(socket));
}

TEST_F(DaemonTest, WithNoDaemonAProgramSeesNoDeviceAndOneLineSaysWhy) {
  const Result result = braid({"run", "--", "sh", "-c", "ibv_devices"});
  EXPECT_EQ(result.status, 0);
  EXPECT_THAT(result.out, Not(HasSubstr("braid0")));
  EXPECT_THAT(result.err, HasSubstr("cannot reach braidd at " + socket));
  EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result.err;
  expect_one_line(braid({"status"}), 1, "cannot reach braidd");
}

TEST_F(DaemonTest, RunPassesOnTheProgramsStatusAndEnvDoesAsMuchAsRun) {
  EXPECT_EQ(braid({"run", "--", "sh", "-c", "exit 42"}).status, 42);
  expect_one_line(braid({"run", "--", "no-such-program"}), 1, "cannot run no-such-program");
  const std::string script = format("eval \"$({} env)\" && ibv_devices", built("braid"));
  EXPECT_THAT(run({"sh", "-c", script}, {{"BRAID_SOCKET", Lab::shared().socket(0)}}).out,
              HasSubstr("braid0"));
}

TEST(Commands, AWrongCallIsOneLineAndStatusTwo) {
  const Lab& lab = Lab::shared();
  expect_one_line(run({built("braid"), "stauts"}), 2, "stauts");
  expect_one_line(lab.command({"set", "--loss", "101"}), 2, "a percentage from 0 to 100");
  expect_one_line(lab.command({"set", "--delay", "50"}), 2, "a time such as 50us");
  expect_one_line(lab.command({"set", "--plane", "1", "--loss", "1"}), 2, "no such plane");
  expect_one_line(lab.command({"address", "2"}), 2, "nodes 0 to 1");
  expect_one_line(lab.command({"up"}), 1, "already up");
}

TEST(Commands, LabDownLeavesNoProcessAndNoFile) {
  const Lab lab;
  const Fd first = open_process(lab.pid(0));
  const Fd second = open_process(lab.pid(1));
  kill(lab.pid(1), SIGSTOP);
  ASSERT_TRUE(succeeded(lab.command({"down"})));
  EXPECT_TRUE(await_readable(first.get(), 0s));
  EXPECT_TRUE(await_readable(second.get(), 0s));
  EXPECT_FALSE(std::filesystem::exists(lab.scratch / "lab"));
  expect_one_line(lab.command({"exec", "0", "--", "true"}), 1, "no lab is up");
}

TEST(Commands, AnInterruptedLabUpLeavesNothing) {
  const TemporaryDirectory directory;
  Program up({built("braid"), "lab", "up", "--exit-with", std::to_string(getpid())},
             {{"BRAID_LAB", directory / "lab"}});
  ASSERT_TRUE(eventually([&] { return std::filesystem::exists(directory / "lab/node0.sock"); }));
  up.process().signal(SIGINT);
  expect_one_line(up.finish(), 1, "interrupted");
  EXPECT_FALSE(std::filesystem::exists(directory / "lab"));
}

TEST(Commands, AnInstalledBraidFindsItsOwnDaemonAndShim) {
  const TemporaryDirectory root;
  ASSERT_TRUE(succeeded(run({"meson", "install", "--no-rebuild", "--destdir", root / "", "-C",
                             program_directory().parent_path()})));
  const auto files = std::filesystem::recursive_directory_iterator(root / "");
  const auto found = std::find_if(begin(files), end(files), [](const auto& entry) {
    return entry.path().string().ends_with("/bin/braid");
  });
  ASSERT_NE(found, end(files));
  const std::string script = format(
      "{0} lab up --exit-with $$ && {0} lab exec 1 -- sh -c 'ldd /usr/bin/ibv_devices; ibv_devices'"
      " && readlink /proc/$({0} lab pid 0)/exe",
      found->path().string());
  const Result result = run({"sh", "-c", script}, {{"BRAID_LAB", root / "lab"}});
  ASSERT_TRUE(succeeded(result));
  const std::filesystem::path prefix = found->path().parent_path().parent_path();
  EXPECT_THAT(result.out, HasSubstr(prefix / "lib/braid/libibverbs.so.1"));
  EXPECT_THAT(result.out, HasSubstr(prefix / "bin/braidd"));
  EXPECT_THAT(result.out, HasSubstr("braid0"));
}

TEST(Commands, StatusShowsClientsQpsAndFlows) {
  TwoNodes nodes;
  connect(nodes.a, nodes.b);
  ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.whole(), nodes.memory_b.whole()), 0);
  nodes.a.next_send();

  const nlohmann::json client = nodes.lab.device(0).at("clients").at(0);
  EXPECT_EQ(client.at("pid"), getpid());
  const nlohmann::json qp = client.at("qps").at(0);
  EXPECT_EQ(qp.at("number"), nodes.a.qp->qp_num);
  EXPECT_EQ(qp.at("peer"), nodes.lab.address(1));
  uint64_t delivered = 0;
  for (const nlohmann::json& flow : qp.at("flows")) delivered += flow.at("delivered").get<int>();
  EXPECT_EQ(delivered, 256);
  const Result text = nodes.lab.exec(0, {"braid", "status", "--flows"});
  EXPECT_THAT(text.out, HasSubstr(format("QP {:#08x}  RTS", nodes.a.qp->qp_num)));
  EXPECT_THAT(text.out, HasSubstr("fwnd"));
}

TEST(Commands, ABottleneckMarksAndADelayShowsInTheRoundTrip) {
  TwoNodes nodes;
  nodes.lab.set({"--node=1", "--rate=200M", "--delay=3ms"});
  connect(nodes.a, nodes.b);
  const uint64_t marks = nodes.lab.counter(1, "rx_ce_marks");
  ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.whole(), nodes.memory_b.whole()), 0);
  ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
  braid_qp_info info{};
  ASSERT_EQ(braid_query_qp(nodes.a.qp.get(), &info), 0);
  EXPECT_GE(info.min_rtt_ns, 3'000'000);
  // On a busy machine, the sender may be too slow for a queue to build at the first try.
  EXPECT_TRUE(eventually([&] {
    nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.whole(), nodes.memory_b.whole());
    nodes.a.next_send();
    return nodes.lab.counter(1, "rx_ce_marks") > marks;
  }));
}

struct Traffic {
  void add(Bytes frame) {
    constexpr size_t kUdpAt = sizeof(net::EthernetHeader) + sizeof(net::Ipv4Header);
    ++frames;
    if (load<net::EthernetHeader>(frame.data()).type != net::kEtherTypeIpv4) return;
    const Bytes packet = frame.subspan(kUdpAt + sizeof(net::UdpHeader));
    EXPECT_TRUE(wire::is_intact(packet));
    const Bytes body = packet.first(packet.size() - wire::kMcrcBytes);
    if (wire::classify(body) == wire::Kind::kAck) {
      sacks += wire::decode_ack(body).status == wire::AckStatus::kSelective ? 1 : 0;
    } else if (wire::classify(body) == wire::Kind::kData) {
      const wire::DataPacket data = wire::decode_data(body);
      retransmissions += data.retransmission ? 1 : 0;
      flows.insert(data.connection.flow);
      source_ports.insert(load<net::UdpHeader>(&frame[kUdpAt]).source_port);
    }
  }

  int frames = 0;
  int sacks = 0;
  int retransmissions = 0;
  std::set<uint16_t> flows;
  std::set<uint16_t> source_ports;
};

TEST(Commands, ACaptureUnderLossShowsSprayingSacksAndRetransmissions) {
  const Lab& lab = Lab::shared();
  lab.set({"--loss", "1"});
  const std::string file = lab.scratch / "traffic.pcap";
  Program capture = lab.start(1, {"braid", "capture", "--count", "6000", "--write", file});
  ASSERT_TRUE(eventually([&] { return !capture.errors_so_far().empty(); }));
  expect_one_line(lab.exec(1, {"braid", "capture", "--write", file}), 1, "another capture");
  ASSERT_TRUE(succeeded(lab.run_pair({"ib_write_bw", "-F", "-n", "500"})));
  ASSERT_TRUE(succeeded(capture.finish()));

  std::array<char, PCAP_ERRBUF_SIZE> error{};
  const std::unique_ptr<pcap_t, void (*)(pcap_t*)> pcap(
      pcap_open_offline(file.c_str(), error.data()), pcap_close);
  ASSERT_NE(pcap, nullptr) << error.data();
  Traffic traffic;
  pcap_pkthdr header{};
  while (const u_char* frame = pcap_next(pcap.get(), &header)) traffic.add({frame, header.caplen});
  EXPECT_EQ(traffic.frames, 6000);
  EXPECT_GE(traffic.flows.size(), 4);
  EXPECT_GE(traffic.source_ports.size(), 4);
  EXPECT_GT(traffic.sacks, 0);
  EXPECT_GT(traffic.retransmissions, 0);
}

}  // namespace
}  // namespace braid::test
