// `braid sweep`, as users run it.

#include "test/sweep/sweep_test.h"

#include <absl/strings/str_split.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include <fstream>

#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "perf/sweep/rigs/cluster.h"
#include "perf/sweep/rigs/remote.h"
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

TEST_F(SweepTest, MeasuresEachOperationAndWritesItsFiles) {
  const Result result =
      run(sweep({"--loss=0,5", "--operation=write,read,send", "--size=100000", "--qps=3",
                 "--rate=0", "--repeats=2", "--duration=30ms", "--no-tcp"}));
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, HasSubstr("p99.9"));
  EXPECT_THAT(result.err, HasSubstr("braid send, 3 QPs, 100000 B, 5% loss"));
  // Every point has had a turn before any has its second.
  EXPECT_THAT(result.err,
              testing::ContainsRegex(R"(\[round 1[^:]*braid send.*\[round 2[^:]*braid write)"));

  const json document = saved();
  EXPECT_EQ(document.at("status"), "complete");
  EXPECT_GE(document.at("machine").at("cpus"), 1);
  EXPECT_EQ(document.at("settings").at("repeats"), 2);
  ASSERT_EQ(document.at("points").size(), 6);
  for (const json& point : document.at("points")) {
    EXPECT_EQ(point.at("samples").size(), 2);
    EXPECT_EQ(point.at("qps"), 3);
    EXPECT_GT(point.at("of_lossless_percent"), 0);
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

  fs::copy(data_directory() / "../test/sweep/first-release.json", scratch / "earlier.json");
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
                           "--rate=0", "--wire=udp", "--repeats=1", "--duration=50ms"}))));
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

TEST_F(SweepTest, RunsTcpOnTheSameLinkAtTheSameLoss) {
  if (run({"unshare", "--map-root-user", "--net", "true"}).status != 0) {
    GTEST_SKIP() << "this host allows no user namespaces";
  }
  ASSERT_TRUE(
      succeeded(run(sweep({"--wire=udp", "--loss=0,2", "--rate=400M,0", "--qps=2", "--size=64KiB",
                           "--depth=8", "--repeats=1", "--duration=100ms"}))));
  const json document = saved();
  ASSERT_GE(document.at("points").size(), 8) << document.at("notes");
  for (const json& point : document.at("points")) {
    EXPECT_GT(point.at("goodput_gbps"), 0);
    // The bound allows for data that had crossed the link before a late reader began to count.
    if (point.at("rate_gbps") > 0) {
      EXPECT_LT(point.at("goodput_gbps"), 1.5) << point;
    }
    expect_loss_as_asked(point);
    // No packet stood for several.
    EXPECT_LT(point.at("samples")[0].at("bytes"),
              4200 * point.at("arrived_packets").get<uint64_t>());
  }
}

TEST_F(SweepTest, SaysSoWhenTcpCannotRun) {
  const Result result = run(sweep({"--wire=udp", "--loss=0", "--repeats=1", "--duration=20ms"}),
                            {{"PATH", scratch / ""}});
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, HasSubstr("TCP is left out: it needs user namespaces"));
  // By default there are two curves, and that of the link comes first.
  const json points = saved().at("points");
  ASSERT_EQ(points.size(), 2);
  EXPECT_EQ(points[0].at("rate_gbps"), 8);
  EXPECT_EQ(points[1].at("rate_gbps"), 0);
}

TEST_F(SweepTest, APointWhereNothingMovedIsNotAResult) {
  const Result result = run(brief({"--wire=udp", "--loss=100", "--timeout=50ms"}));
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.err, HasSubstr("nothing moved for"));
  EXPECT_EQ(saved().at("status"), "failed");
  EXPECT_EQ(saved().at("points")[0].at("goodput_gbps"), nullptr);
}

TEST_F(SweepTest, AFailedQpIsAResultAndTheSweepGoesOn) {
  const Result result =
      run(brief({"--wire=udp", "--loss=100,0,1", "--operation=send", "--timeout=100s"}));
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, HasSubstr("a completion failed: transport retry counter exceeded"));
  const json document = saved();
  EXPECT_EQ(document.at("status"), "complete");
  const json& points = document.at("points");
  ASSERT_EQ(points.size(), 3);
  EXPECT_EQ(points[0].at("outcome"), "QP failed");
  EXPECT_EQ(points[0].at("loss_seen_percent"), 100);
  EXPECT_EQ(points[0].at("goodput_gbps"), nullptr);
  EXPECT_GT(points[2].at("of_lossless_percent"), 0);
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
  ASSERT_NO_FATAL_FAILURE(await_progress(program, "0.1% loss"));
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
  ASSERT_NO_FATAL_FAILURE(await_progress(program, "[round 1"));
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

TEST_F(SweepTest, TheDaemonMustAllowFaultsUnlessThereAreNone) {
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
  const auto against_strict_daemon = [&](const Command& command) {
    Program server({built("braid"), "sweep", "--server", address}, strict);
    await_progress(server, "waiting");
    const Result result = lab.exec(1, command);
    server.finish();
    return result;
  };
  for (const Command& faulty : {brief({"--peer", address, "--loss=0,1"}),
                                sweep({"--peer", address, "--loss=0,1", "--", "true"})}) {
    const Result result = against_strict_daemon(faulty);
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.err, HasSubstr("allow_faults: true"));
    EXPECT_FALSE(fs::exists(scratch / "out"));
  }
  ASSERT_TRUE(succeeded(against_strict_daemon(brief({"--peer", address, "--loss=0"}))));
  EXPECT_GT(saved().at("points")[0].at("goodput_gbps"), 0);
}

TEST_F(SweepTest, RootCanRunTheEndsAsAnotherUser) {
  if (geteuid() != 0 || run({"setpriv", "--reuid=65534", "true"}).status != 0) {
    GTEST_SKIP() << "only root can be another user";
  }
  // That user may be unable to reach the build tree, so the sweep runs from a copy.
  const fs::path build = program_directory().parent_path();
  const fs::path copy = scratch / "build";
  for (const char* folder : {"meson-info", "apps", "drivers/shim", "perf/sweep"}) {
    fs::create_directories(copy / folder);
    for (const fs::path& file : fs::directory_iterator(build / folder)) {
      if (is_regular_file(file) && access(file.c_str(), X_OK) == 0) fs::copy(file, copy / folder);
    }
  }
  ASSERT_TRUE(succeeded(run({"chmod", "-R", "a+rX", scratch / ""})));
  Command command = brief({"--user=nobody", "--wire=udp", "--loss=5", "--reorder=20"});
  command.front() = copy / "apps/braid";
  ASSERT_TRUE(succeeded(run(command)));
  const json document = saved();
  EXPECT_EQ(document.at("settings").at("user"), "nobody");
  EXPECT_EQ(document.at("settings").at("uid"), 65534);
  EXPECT_EQ(document.at("target").at("uid"), 65534);
  const json& point = document.at("points")[0];
  expect_loss_as_asked(point);
  const double passed =
      point.at("arrived_packets").get<double>() - point.at("dropped_packets").get<double>();
  EXPECT_NEAR(point.at("reordered_packets"), passed / 5, 2 * std::sqrt(passed));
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
  const auto inject = [&] { return braid_set_qp_faults(queue.qp.get(), &faults); };
  EXPECT_EQ(inject(), EPERM);

  // An administrator's sweep lends the right to one user, for as long as it lasts.
  for (const uid_t user : {65534, 65533}) {
    {
      sweep::LocalDaemon daemon(lab.socket(0), "", user);
      daemon.hold({});
      EXPECT_EQ(inject(), user == 65534 ? 0 : EPERM);
    }
    EXPECT_TRUE(eventually([&] { return inject() == EPERM; }));
  }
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
      {{"--qps=0"}, "--qps is from 1 to 4096"},
      {{"--reorder=101"}, "--reorder is from 0 to 100"},
      {{"--rate=8"}, "--rate takes rates such as 8G"},
      {{"--rate=1M"}, "from 10M"},
      {{"--rate=1G,2G,3G,4G,5G"}, "at most 4 values"},
      {{"--precision=0"}, "--precision is from"},
      {{"--budget=soon"}, "--budget takes a time"},
      {{"--user=no such user"}, "there is no user"},
      {{"--pattern=x"}, "needs a job"},
      {{"--peer=127.0.0.1,127.0.0.2"}, "one address, unless a job"},
      {{"--size=1", "--", "true"}, "--size does not go with a job"},
      {{"--pattern=(", "--", "true"}, "not a regular expression"},
      {{R"(--pattern=(\d+))", "--", "true"}, "write [0-9]"},
      {{"--wire=udp", "--", "/no/such/job"}, "cannot run /no/such/job"},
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
