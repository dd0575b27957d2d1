// `braid sweep`, as users run it.

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include <fstream>

#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "perf/sweep/braid_rig.h"
#include "perf/sweep/remote.h"
#include "test/support/verbs.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::HasSubstr;

std::string proc_file(pid_t pid, const std::string& name) {
  std::string text;
  std::getline(std::ifstream(format("/proc/{}/{}", pid, name)), text);
  return text;
}

/// The processes that a sweep has started, its lab's daemons included, and that lab's directory.
struct Offspring {
  explicit Offspring(pid_t sweep) {
    for (const fs::directory_entry& entry : fs::directory_iterator("/proc")) {
      const pid_t pid = std::atoi(entry.path().filename().c_str());
      const std::vector<std::string> words = absl::StrSplit(proc_file(pid, "cmdline"), '\0');
      const bool is_daemon =
          words[0].ends_with("/braidd") && std::ranges::count(words, std::to_string(sweep)) > 0;
      if (is_daemon) lab = fs::path(words.at(2)).parent_path();
      const std::string stat = proc_file(pid, "stat");  // "PID (NAME) STATE PARENT ..."
      const bool is_child = !stat.empty() && std::atoi(&stat[stat.rfind(')') + 4]) == sweep;
      if (is_daemon || is_child) processes.push_back(open_process(pid));
    }
  }

  bool end_within(Nanos limit) const {
    return std::ranges::all_of(
        processes, [&](const Fd& each) { return !each || await_readable(each.get(), limit); });
  }

  std::vector<Fd> processes;
  fs::path lab;
};

class SweepTest : public testing::Test {
 protected:
  // Some tests make a StopSignals, which would leave this program deaf to Ctrl-C.
  void SetUp() override { pthread_sigmask(SIG_SETMASK, nullptr, &blocked_); }
  void TearDown() override { pthread_sigmask(SIG_SETMASK, &blocked_, nullptr); }

  Command sweep(const Command& options) const {
    return Command{built("braid"), "sweep", "--out", scratch / "out"} + options;
  }
  Command brief(const Command& options) const {
    return sweep(Command{"--repeats=1", "--duration=20ms", "--no-tcp"} + options);
  }
  json saved() const { return json::parse(read_file(scratch / "out/sweep.json")); }
  bool has_plot(const std::string& name = "out/sweep.png") const {
    return fs::exists(scratch / name) && read_file(scratch / name).starts_with("\x89PNG");
  }
  static void await_progress(Program& program, const std::string& text) {
    ASSERT_TRUE(eventually(
        [&] { return program.has_ended() || absl::StrContains(program.errors_so_far(), text); }));
    ASSERT_FALSE(program.has_ended()) << program.finish();
  }

  Program serve(const Lab& lab) const {
    return lab.start(0, {"braid", "sweep", "--server", address});
  }

  TemporaryDirectory scratch;
  const std::string address = "127.0.0.1:" + free_port();

 private:
  sigset_t blocked_{};
};

// Within five standard deviations, which runs of losses widen.
void expect_loss_as_asked(const json& point) {
  const double asked = point.at("loss_percent").get<double>() / 100;
  const double arrived = point.at("arrived_packets");
  const double variance = arrived * asked * 2 * point.at("burst").get<double>();
  EXPECT_GT(arrived, 0) << point;
  EXPECT_NEAR(point.at("dropped_packets"), arrived * asked, 5 * std::sqrt(variance)) << point;
}

TEST_F(SweepTest, MeasuresEachOperationAndWritesItsFiles) {
  const Result result = run(sweep({"--loss=0,5", "--operation=write,read,send", "--size=100000",
                                   "--repeats=2", "--duration=30ms", "--no-tcp"}));
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, HasSubstr("p99.9"));
  EXPECT_THAT(result.err, HasSubstr("braid send, 100000 B, 5% loss"));
  // Every point has had a turn before any has its second.
  EXPECT_THAT(result.err,
              testing::ContainsRegex(R"(\[6/12[^:]*braid send.*\[12/12[^:]*braid write)"));

  const json document = saved();
  EXPECT_EQ(document.at("status"), "complete");
  EXPECT_GE(document.at("machine").at("cpus"), 1);
  EXPECT_EQ(document.at("settings").at("repeats"), 2);
  ASSERT_EQ(document.at("points").size(), 6);
  for (const json& point : document.at("points")) {
    EXPECT_EQ(point.at("samples").size(), 2);
    EXPECT_GT(point.at("goodput_gbps_min"), 0);
    EXPECT_GE(point.at("latency_samples"), 2);
    EXPECT_GE(point.at("verified_bytes"), 2 * 100'000 * point.at("depth").get<int>());
    EXPECT_GE(point.at("needed_retransmits_percent"), point.at("loss_percent").get<double>() / 2);
    expect_loss_as_asked(point);
  }
  EXPECT_EQ(std::ranges::count(read_file(scratch / "out/sweep.csv"), '\n'), 7);
  EXPECT_TRUE(has_plot());

  const Result again = run(brief({}));
  EXPECT_EQ(again.status, 2);
  EXPECT_THAT(again.err, HasSubstr("--overwrite"));
  EXPECT_EQ(run(brief({"--overwrite", "--profile=absent"})).status, 2);
  EXPECT_EQ(saved(), document);

  fs::copy(scratch / "out/sweep.json", scratch / "earlier.json");
  EXPECT_TRUE(succeeded(run(sweep({"--plot", scratch / "earlier.json", scratch / "out"}))));
  EXPECT_TRUE(has_plot("out/comparison.png"));
  write_file(scratch / "earlier.json", R"({"format": "braid-sweep", "version": 2})");
  const Result newer = run(sweep({"--overwrite", "--plot", scratch / "earlier.json"}));
  EXPECT_EQ(newer.status, 2);
  EXPECT_THAT(newer.err, HasSubstr("version 2"));
}

TEST_F(SweepTest, AppliesBurstsDelayFlowsAndProfile) {
  ASSERT_TRUE(
      succeeded(run(sweep({"--loss=10", "--burst=4", "--delay=300us", "--flows=1,3", "--size=1KiB",
                           "--depth=2048", "--profile=default,baseline", "--shared-memory",
                           "--wire=udp", "--repeats=1", "--duration=50ms"}))));
  const json document = saved();
  EXPECT_THAT(document.at("notes").dump(), HasSubstr("TCP is left out"));
  const json& points = document.at("points");
  ASSERT_EQ(points.size(), 4);
  EXPECT_EQ(points[3].at("profile"), "baseline");
  for (const json& point : points) {
    EXPECT_EQ(point.at("flows_used"), point.at("flows"));
    EXPECT_NEAR(point.at("burst_seen"), 4, 1.8);
    const json& latency = point.at("latency_p50_us");
    EXPECT_TRUE(latency.is_null() || latency >= 595) << latency;
    expect_loss_as_asked(point);
  }
}

TEST_F(SweepTest, RunsTcpAtTheSameLoss) {
  if (run({"unshare", "--map-root-user", "--net", "true"}).status != 0) {
    GTEST_SKIP() << "this host allows no user namespaces";
  }
  ASSERT_TRUE(succeeded(run(sweep({"--loss=0,2", "--repeats=1", "--duration=100ms"}))));
  const json document = saved();
  ASSERT_GE(document.at("points").size(), 4) << document.at("notes");
  for (const json& point : document.at("points")) {
    EXPECT_GT(point.at("goodput_gbps"), 0);
    expect_loss_as_asked(point);
    // No packet stood for several.
    EXPECT_LT(point.at("samples")[0].at("bytes"),
              4200 * point.at("arrived_packets").get<uint64_t>());
  }
}

TEST_F(SweepTest, SaysSoWhenTcpCannotRun) {
  const Result result =
      run(sweep({"--loss=0", "--repeats=1", "--duration=20ms"}), {{"PATH", scratch / ""}});
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, HasSubstr("TCP is left out: it needs user namespaces"));
  EXPECT_EQ(saved().at("points").size(), 1);
}

TEST_F(SweepTest, APointWhereNothingMovedIsNotAResult) {
  const Result result = run(brief({"--loss=100", "--timeout=50ms"}));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("nothing moved for"));
  EXPECT_EQ(saved().at("status"), "failed");
  EXPECT_EQ(saved().at("points")[0].at("goodput_gbps"), nullptr);
}

TEST_F(SweepTest, AFailedCompletionFailsTheRunAndKeepsWhatWasFinished) {
  const Result result = run(brief({"--loss=0,100,1", "--timeout=100s"}));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("a completion failed: transport retry counter exceeded"));
  EXPECT_EQ(saved().at("status"), "failed");
  EXPECT_EQ(saved().at("points").size(), 1);
}

TEST_F(SweepTest, SimulatesTheRivalsBesideBraidAndSaysSo) {
  const Result result = run(sweep({"--sim", "--loss=0,1", "--repeats=1", "--duration=2ms"}));
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, testing::StartsWith("SIMULATED"));
  const json document = saved();
  EXPECT_EQ(document.at("simulated"), true);
  std::map<std::string, double> kept;
  for (const json& point : document.at("points")) {
    expect_loss_as_asked(point);
    EXPECT_NEAR(point.at("latency_p50_us"), 8, 0.1) << point;
    if (point.at("loss_percent") == 0) {
      EXPECT_NEAR(point.at("goodput_gbps"), 390, 4) << point;
    } else {
      kept[point.at("transport")] = point.at("of_lossless_percent");
    }
  }
  EXPECT_EQ(kept.size(), 6);
  EXPECT_GT(kept["braid"], 97);
  EXPECT_NEAR(kept["roce"], 50, 6);  // A round trip of 96 packets is wasted for each 100.
  EXPECT_GT(kept["roce-4qp"], kept["roce"] + 15);
  EXPECT_TRUE(has_plot());
}

TEST_F(SweepTest, WrongDataFailsTheRun) {
  const Lab& lab = Lab::shared();
  const StopSignals signals;
  for (const char* operation : {"write", "read", "send"}) {
    sweep::Agent initiator("a", sweep::local_end({}), {{"BRAID_SOCKET", lab.socket(0)}}, signals);
    sweep::Agent target("b", sweep::local_end({}), {{"BRAID_SOCKET", lab.socket(1)}}, signals);
    sweep::Trial trial{{.operation = operation, .size = 5000}, {.duration = 10ms}};
    const auto open = [&](sweep::Agent& end) {
      ++trial.seed;  // So that each expects other data.
      return end.call({{"do", "open"}, {"trial", trial}, {"target", &end == &target}}, kPatience);
    };
    json first = open(initiator), second = open(target);
    first["do"] = second["do"] = "join";
    initiator.call(second, kPatience);
    target.call(first, kPatience);
    EXPECT_THAT([&] { sweep::Pair(initiator, target, trial).measure(); },
                testing::ThrowsMessage<std::runtime_error>(HasSubstr("wrong data")));
  }
}

TEST_F(SweepTest, CtrlCKeepsFinishedPointsAndLeavesNothingElse) {
  Program program(Command{"setsid"} + sweep({"--repeats=1000", "--duration=20ms"}));
  ASSERT_NO_FATAL_FAILURE(await_progress(program, "[2/"));
  const Offspring offspring(program.process().pid());
  ASSERT_GE(offspring.processes.size(), 4);
  ASSERT_TRUE(fs::exists(offspring.lab));

  kill(-program.process().pid(), SIGINT);  // A terminal signals the whole group.
  const Result result = program.finish();
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, testing::EndsWith("braid: interrupted\n"));
  EXPECT_EQ(saved().at("status"), "interrupted");
  EXPECT_GE(saved().at("points").size(), 2);
  EXPECT_TRUE(has_plot());
  EXPECT_TRUE(offspring.end_within(0s));
  EXPECT_FALSE(fs::exists(offspring.lab));
}

TEST_F(SweepTest, ItsLabEndsEvenIfItIsKilled) {
  Program program(sweep({"--repeats=1000", "--duration=20ms"}));
  ASSERT_NO_FATAL_FAILURE(await_progress(program, "[1/"));
  const Offspring offspring(program.process().pid());
  ASSERT_GE(offspring.processes.size(), 4);
  program.process().signal(SIGKILL);
  EXPECT_TRUE(offspring.end_within(kPatience));
  EXPECT_EQ(saved().at("status"), "unfinished");
  fs::remove_all(offspring.lab);
}

TEST_F(SweepTest, RunsBetweenTwoDaemonsAfterAStrayConnection) {
  const Lab& lab = Lab::shared();
  Program server = serve(lab);
  ASSERT_NO_FATAL_FAILURE(await_progress(server, "waiting"));
  write_all(sweep::ControlAddress("", address).connect(StopSignals()).get(), "GET / HTTP/1.0\n");
  ASSERT_NO_FATAL_FAILURE(await_progress(server, "still waiting"));

  lab.set({"--loss=3"});
  const uint64_t before = lab.counter(0, "rx_payload_bytes");
  const Result result = lab.exec(1, brief({"--peer", address, "--loss=0,2", "--operation=send"}));
  ASSERT_TRUE(succeeded(result));
  EXPECT_TRUE(succeeded(server.finish()));
  EXPECT_THAT(result.out, HasSubstr("The path lost packets of its own"));
  const json document = saved();
  EXPECT_EQ(document.at("target").at("device").at("address"), lab.address(0));
  EXPECT_GT(lab.counter(0, "rx_payload_bytes") - before,
            document.at("points")[1].at("verified_bytes"));
  expect_loss_as_asked(document.at("points")[1]);
}

TEST_F(SweepTest, ItsFaultsSpareOtherQpsAndEndWhenItIsKilled) {
  TwoNodes others;
  connect(others.a, others.b);
  // The wire itself drops a few packets when a daemon is kept off its core for long.
  const auto expect_spared = [&] {
    for (int i = 0; i < 16; ++i) {
      ASSERT_EQ(others.a.post(IBV_WR_RDMA_WRITE, others.memory_a.whole(), others.memory_b.whole()),
                0);
      EXPECT_EQ(others.a.next_send().status, IBV_WC_SUCCESS);
    }
    braid_qp_info info{};
    ASSERT_EQ(braid_query_qp(others.b.qp.get(), &info), 0);
    EXPECT_LT(info.needed_retransmits, info.received_packets / 20);
  };
  const Lab& lab = others.lab;
  const uint64_t repaired = lab.counter(0, "rx_needed_retransmits");
  Program server = serve(lab);
  Program peer = lab.start(1, sweep({"--peer", address, "--loss=20", "--duration=600s"}));
  ASSERT_TRUE(eventually([&] { return lab.counter(0, "rx_needed_retransmits") > repaired; }));
  expect_spared();

  peer.process().signal(SIGKILL);
  const Result served = server.finish();
  EXPECT_EQ(served.status, 1);
  EXPECT_THAT(served.err, HasSubstr("broke off"));
  for (const int node : {0, 1}) {
    EXPECT_TRUE(eventually([&] { return lab.device(node).at("clients").size() == 1; }));
  }
  expect_spared();
}

TEST_F(SweepTest, TheDaemonMustAllowFaults) {
  const Lab lab({"--wire=udp"});
  const Fd stopped = open_process(lab.pid(0));
  signal_process(stopped, SIGTERM);
  ASSERT_TRUE(await_readable(stopped.get(), kPatience));
  write_file(
      scratch / "strict.yaml",
      format("socket: {}\ndevices: [{{name: braid0, ports: [{{driver: udp, address: {}}}]}}]\n",
             scratch / "strict.sock", lab.address(0)));
  const Program daemon({built("braidd"), "--config", scratch / "strict.yaml"});
  const Environment strict{{"BRAID_SOCKET", scratch / "strict.sock"}};
  ASSERT_TRUE(eventually([&] { return run({built("braid"), "status"}, strict).status == 0; }));
  for (const char* role : {"--server", "--peer"}) {
    const Result result = run({built("braid"), "sweep", role, address}, strict);
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.err, HasSubstr("allow_faults: true"));
  }
}

TEST_F(SweepTest, OnlyAnAdministratorMayInjectFaults) {
  const Lab& lab = Lab::shared();
  if (geteuid() != 0 || seteuid(65534) != 0) GTEST_SKIP() << "only root can be another user";
  setfsuid(0);  // To reach the lab's directory.
  std::optional<Hca> hca;
  EXPECT_NO_THROW(hca.emplace(lab.socket(0)));
  ASSERT_EQ(seteuid(0), 0);
  prctl(PR_SET_DUMPABLE, 1);  // Which the change of user cleared.
  const RcQp queue(hca.value());
  const braid_qp_faults faults{.loss = 0.5};
  EXPECT_EQ(braid_set_qp_faults(queue.qp.get(), &faults), EPERM);
}

TEST_F(SweepTest, AWrongCallNamesItsCauseAndWritesNothing) {
  const std::vector<std::pair<Command, const char*>> calls{
      {{"--loss=0,,1"}, "--loss takes"},
      {{"--loss=101"}, "0 to 100"},
      {{"--loss=1,1.0"}, "twice"},
      {{"--delay=50"}, "--delay takes a time"},
      {{"--burst=0.5"}, "--burst takes 1 to 1000 packets"},
      {{"--burst=2s"}, "or a time of up to 1s"},
      {{"--size=0"}, "from 1 byte"},
      {{"--size=8GiB"}, "64 MiB"},
      {{"--size=1MiB", "--depth=1000"}, "smaller --depth"},
      {{"--operation=atomic"}, "write, read or send"},
      {{"--flows=-1"}, "--flows takes"},
      {{"--flows=999"}, "at most 256"},
      {{"--sim", "--operation=read"}, "only --operation is write"},
      {{"--sim", "--delay=1ms"}, "50 round trips"},
      {{"--sim", "--profile=absent"}, "not 'absent'"},
      {{"--sim", "--wire=udp"}, "excludes"},
      {{"--repeats=0"}, "--repeats"},
      {{"--duration=0"}, "from 1ms"},
      {{"--wire=string"}, "--wire"},
      {{"--device=braid0"}, "--server or --peer"},
      {{"--peer=127.0.0.1:99999"}, "65535"},
      {{"--peer=127.0.0.1", "--wire=udp"}, "excludes"},
      {{"--server=127.0.0.1"}, "--out does not go with --server"},
      {{"--plot", scratch / "absent"}, "No such file"},
  };
  for (const auto& [options, cause] : calls) {
    const Result result = run(sweep(options));
    EXPECT_EQ(result.status, 2) << result;
    EXPECT_THAT(result.err, HasSubstr(cause));
  }
  for (const char* wildcard : {"0.0.0.0", "[::]:5000"}) {
    EXPECT_THAT([&] { sweep::ControlAddress("--server", wildcard); },
                testing::ThrowsMessage<UsageError>(HasSubstr("explicit address")));
  }
  EXPECT_FALSE(fs::exists(scratch / "out"));
}

}  // namespace
}  // namespace braid::test
