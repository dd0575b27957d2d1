// Scenario files: the ones that ship, the ones that are wrong, and the command that runs them.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "perf/sim/command.h"
#include "perf/sim/report.h"
#include "test/support/sanitized.h"

namespace braid::sim {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

fs::path shipped(const std::string& name) {
  return BRAID_SOURCE "/perf/scenarios/" + name + ".yaml";
}

/// A shipped scenario, and how far it is cut down.
struct Row {
  const char* name;
  int seeds;
  Nanos duration{};    // Zero for all of it.
  uint32_t ranks = 0;  // Zero for all of them. A collective keeps the size of its chunks.

  friend void PrintTo(const Row& row, std::ostream* out) { *out << row.name; }
};

constexpr auto kRows = std::to_array<Row>({
    {"loss-1", 5, 2ms},
    {"loss-10", 5, 2ms},
    {"loss-bursts", 20},
    {"loss-outages", 2},
    {"crowd-one-host", 1},
    {"crowd-1000-hosts", 1},
    {"crowd-1000-hosts-slow", 1},
    {"incast", 5},
    {"incast-63", 5},
    {"incast-droptail", 5},
    {"core-droptail", 2},
    {"permutation", 2, 400us},
    {"slow-link", 5, 1ms},
    {"long-haul", 1, 30ms},
    {"planes-4", 1, 400us},
    {"planes-8", 1, 400us},
    {"plane-failure", 2},
    {"allreduce-64", 1, {}, 32},
    {"allreduce-64-sliced", 1, {}, 32},
    {"alltoall-64", 1},
});

class Table : public testing::TestWithParam<Row> {};

TEST_P(Table, TheDefaultProfileMeetsTheTargets) {
  if (test::kSanitized) GTEST_SKIP() << test::kTooLongForASanitizer;
  const Row& row = GetParam();
  Scenario scenario = Scenario::load(shipped(row.name));
  ASSERT_EQ(scenario.profile.name, "default");
  ASSERT_FALSE(scenario.targets.empty());
  if (row.duration > 0ns) scenario.duration = row.duration;
  if (row.ranks > 0) {
    scenario.workload.bytes = scenario.workload.bytes / scenario.workload.ranks * row.ranks;
    scenario.workload.ranks = row.ranks;
  }
  for (int run = 0; run < row.seeds; ++run, ++scenario.seed) {
    const Metrics metrics = simulate(scenario).metrics;
    for (const Target& target : scenario.targets) {
      EXPECT_TRUE(target.is_met_by(metrics[target.metric])) << text_report(scenario, metrics);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Shipped, Table, testing::ValuesIn(kRows), [](const auto& row) {
  std::string name = row.param.name;
  std::ranges::replace(name, '-', '_');
  return name;
});

TEST(Shipped, TheBaselineProfileMissesWhereTheDefaultDiffers) {
  for (const char* name : {"loss-10", "incast"}) {
    Scenario scenario = Scenario::load(shipped(name));
    scenario.use_profile("baseline");
    const Target& target = scenario.targets.front();
    EXPECT_FALSE(target.is_met_by(simulate(scenario).metrics[target.metric])) << name;
  }
}

TEST(Shipped, EveryScenarioParsesIsLongEnoughAndIsInTheManual) {
  const std::string manual = read_file(BRAID_SOURCE "/docs/simulator.md");
  size_t count = 0;
  for (const fs::path& file : fs::recursive_directory_iterator(BRAID_SOURCE "/perf/scenarios")) {
    if (fs::is_directory(file)) continue;
    const Scenario scenario = Scenario::load(file);
    EXPECT_GE(scenario.duration, 200 * scenario.fabric.round_trip) << file;
    EXPECT_NE(manual.find(scenario.name), std::string::npos) << file;
    ++count;
  }
  EXPECT_GT(count, kRows.size());
  for (const MetricInfo& metric : kMetrics) {
    EXPECT_NE(manual.find(format("`{}`", metric.name)), std::string::npos) << metric.name;
  }
}

TEST(Shipped, EveryContenderOfEveryScenarioStartsToMoveData) {
  for (const fs::path& file : fs::directory_iterator(BRAID_SOURCE "/perf/scenarios")) {
    if (fs::is_directory(file)) continue;
    Scenario scenario = Scenario::load(file);
    scenario.warmup = 0ns;
    scenario.duration = 3 * scenario.fabric.round_trip;
    for (const Fault& fault : scenario.faults) {
      if (fault.gbps)
        scenario.duration += Nanos(std::lround(8 * scenario.fabric.mtu / *fault.gbps));
    }
    const Metrics metrics = simulate(scenario).metrics;
    EXPECT_GT(metrics["goodput_gbps"], 0) << file;
    for (const Contender& each : scenario.contenders) {
      EXPECT_GT(metrics[each.name + ".goodput_gbps"], 0) << file << ' ' << each.name;
    }
  }
}

TEST(Shipped, TheLatencyProfileStandsAnIncast) {
  for (const auto& [name, most_resent] :
       {std::pair("incast", 0.02), {"incast-droptail", 0.02}, {"incast-63", 0.12}}) {
    Scenario scenario = Scenario::load(shipped(name));
    scenario.use_profile("latency");
    const Metrics metrics = simulate(scenario).metrics;
    EXPECT_LT(metrics["retransmit_fraction"].value(), most_resent) << name;
    EXPECT_GT(metrics["utilization"], 0.9) << name;
    EXPECT_GT(metrics["completed_operations"], 0) << name;
  }
}

TEST(Shipped, JoinersNeedTheEchoToFindTheirShare) {
  Scenario scenario = Scenario::load(shipped("incast"));
  scenario.profile.min_rtt_probes = 0;
  EXPECT_FALSE(scenario.targets.front().is_met_by(simulate(scenario).metrics["convergence_rtts"]));
}

// As a daemon that shares its core does, in front of a wire that is slower than its hint.
TEST(PollingHosts, RandomLossIsNotTakenForCongestion) {
  for (const auto& [loss, least] : {std::pair("1%", 0.97), std::pair("10%", 0.8)}) {
    const Scenario scenario = Scenario::parse(
        format("fabric: {{spines: 1, hosts_per_leaf: 1, rate: 100G, uplink_rate: 25G, buffer: "
               "8MiB, ecn: off}}\n"
               "poll_interval: 100us\nworkload: {{pattern: pairs}}\nfaults: [{{loss: {}}}]\n"
               "warmup: 10ms\nduration: 100ms\ncompare: lossless",
               loss),
        "polling.yaml");
    EXPECT_GE(simulate(scenario).metrics["goodput_vs_lossless"], least) << loss;
  }
}

TEST(BadScenarios, NameTheFileTheLineAndTheCause) {
  const auto expect_error = [](const std::string& text, int line, const char* cause) {
    EXPECT_THAT([&] { Scenario::parse(text, "bad.yaml"); },
                ThrowsMessage<UsageError>(
                    AllOf(StartsWith(format("bad.yaml:{}: ", line)), HasSubstr(cause))))
        << text;
  };
  expect_error("", 1, "empty");
  expect_error("duration: 1ms", 1, "'workload' is missing");
  expect_error("workload: {pattern: pairs}", 1, "'duration' is missing");

  for (const auto& [workload, cause] : std::to_array<std::pair<const char*, const char*>>({
           {"pattern: ring", "one of pairs, permutation"},
           {"pattern: pairs, ranks: 9", "from 2 to 8"},
           {"pattern: pairs, ranks: 3", "an even number"},
           {"pattern: pairs, join_at: 1us", "only an incast"},
           {"pattern: pairs, message: 1GiB", "at most 65536 packets"},
           {"pattern: allreduce", "needs 'bytes'"},
           {"pattern: poisson", "needs a 'load'"},
           {"pattern: poisson, load: 120%", "workload.load"},
           {"pattern: pairs, sizes: w4", "only for a poisson"},
           {"pattern: pairs, bystanders: 2", "only an incast"},
           {"pattern: incast, bystanders: 3", "is even"},
           {"pattern: incast, placement: fan-in", "only pairs"},
           {"pattern: incast, placement: apart", "cannot be placed"},
           {"pattern: alltoall, bytes: 1GiB, connections: 9000", "262144 connections"},
           {"pattern: pairs, connections: 9000, outstanding: 100", "58 messages outstanding"},
       })) {
    expect_error(format("duration: 1ms\nworkload: {{{}}}", workload), 2, cause);
  }

  for (const auto& [more, cause] : std::to_array<std::pair<const char*, const char*>>({
           {"fabirc: {}", "did you mean 'fabric'"},
           {"fabric: {rate: 400}", "with a unit"},
           {"fabric: {rate: 2.5G}", "whole number"},
           {"fabric: {mtu: 1500}", "power of two"},
           {"fabric: {pods: 2}", "third tier"},
           {"fabric: {leaves: 200, hosts_per_leaf: 200}", "4096 hosts"},
           {"fabric: {planes: 16, leaves: 256, spines: 256}", "at most 262144 links"},
           {"fabric: {round_trip: 200ns}", "less than these links take"},
           {"fabric: {ecn: {from: 1MiB}}", "'from' is above 'to'"},
           {"transport: tcp", "one of braid"},
           {"parameters: hpcc", "for a rival"},
           {"contenders: [{transport: roce}]", "'name' is missing"},
           {"contenders: [{name: a.b}]", "small letters"},
           {"contenders: [{name: a}, {name: a}]", "has that name"},
           {"contenders: [{name: a, transport: homa, profile: default}]", "not a 'profile'"},
           {"contenders: [{name: a, transport: homa, parameters: hpcc}]", "one of scaled, module"},
           {"contenders: [{name: a, transport: homa, parameters: {qps: 2}}]", "unknown key 'qps'"},
           {"contenders: [{name: a, transport: homa, parameters: {cutoffs: [9, 9]}}]", "must rise"},
           {"contenders: [{name: a, transport: roce, parameters: {pause_at: 9KB}}]", "'pfc: true'"},
           {"contenders: [{name: a, transport: roce, parameters: {gain: 0.5, dcqcn: false}}]",
            "gain: it has no effect with dcqcn: false"},
           {"contenders: [{name: a, transport: roce, parameters: {min_rate: 800G}}]",
            "min_rate: expected"},
           {"targets: [{metric: a.utilization, at_least: 1}]", "no contender"},
           {"faults: [{down: true, burst: 4}]", "applies to loss"},
           {"profile: fast", "one of default, baseline"},
           {"profile: {beta: 2}", "profile.beta"},
           {"faults: [{loss: 0.01}]", "percentage"},
           {"faults: [{plane: 1, down: true}]", "from 0 to 0"},
           {"faults: [{spine: 0}]", "needs loss, rate or down"},
           {"faults: [{at: 2ms, loss: 1%}]", "to 1ms"},
           {"faults: [{at: 2us, until: 1us, loss: 1%}]", "not after"},
           {"faults: [{rank: 0, leaf: 0, loss: 1%}]", "a rank or at switches"},
           {"targets: [{metric: speed, at_least: 1}]", "one of speedup"},
           {"targets: [{metric: utilization}]", "at_least or at_most"},
       })) {
    expect_error(format("duration: 1ms\nworkload: {{pattern: pairs}}\n{}", more), 3, cause);
  }

  const std::string start = "duration: 1ms\nworkload: {pattern: pairs}\n";
  expect_error(start + "fabric: {planes: 2}\ntransport: homa", 4, "has one plane");
  expect_error(start + "transport: homa\ncontenders: [{name: a}]", 4, "its own transport");
  expect_error(start + "fabric: {buffer: 64KiB}\ntransport: roce\nparameters: {pfc: true}", 5,
               "headroom");
  expect_error(start + "fabric: {encapsulation: ethernet}", 3, "one leaf");
  expect_error(start + "fabric: {leaves: 1, encapsulation: ethernet, ecn: true}", 3, "no ECN");
  expect_error(start + "fabric: {leaves: 1, encapsulation: ethernet}\ntransport: roce", 4,
               "framing of its own");
  expect_error(start + "contenders: [{name: a}]\ntargets: [{metric: a.b, at_least: 1}]", 4,
               "no metric");
  expect_error("workload: {pattern: poisson, load: 90%, message: 1}\nduration: 1s", 2,
               "may send 67108864 messages");
}

class Command : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(directory); }
  void TearDown() override { fs::remove_all(directory); }

  /// Standard output, which must be all JSON.
  static nlohmann::json run(Options options, bool succeeds = true) {
    options.json = true;
    testing::internal::CaptureStdout();
    if (succeeds) {
      EXPECT_NO_THROW(run_command(options));
    } else {
      EXPECT_THROW(run_command(options), std::runtime_error);
    }
    return nlohmann::json::parse(testing::internal::GetCapturedStdout());
  }

  const fs::path directory = fs::temp_directory_path() / format("braid-sim-{}", secure_random());
};

TEST_F(Command, WritesFlatMetricsTimeSeriesAndPlots) {
  const fs::path out = directory / "new";
  const nlohmann::json report =
      run({.scenario = shipped("incast"), .seed = 3, .out = out, .profile = "baseline"});
  EXPECT_EQ(report["seed"], 3);
  EXPECT_EQ(report["profile"], "baseline");
  EXPECT_GT(report["metrics"]["utilization"], 0.9);
  for (const auto& value : report["metrics"]) EXPECT_TRUE(value.is_number());

  EXPECT_EQ(nlohmann::json::parse(read_file(out / "result.json")), report);
  EXPECT_EQ(std::ranges::count(read_file(out / "fabric.csv"), '\n'), 1 + 2600 / 8);
  EXPECT_EQ(std::ranges::count(read_file(out / "connections.csv"), '\n'), 1 + 9 * 2600 / 8);
  for (const char* plot : {"fabric.png", "connections.png"}) {
    EXPECT_EQ(read_file(out / plot).substr(1, 3), "PNG");
  }
}

TEST_F(Command, PutsContendersInOneReportAndOnePlot) {
  const fs::path file = directory / "contest.yaml";
  write_file(
      file,
      "workload: {pattern: poisson, sizes: w4, load: 30%}\nduration: 300us\ncontenders:\n"
      "- {name: own, profile: baseline}\n- {name: other, transport: homa}\n"
      "- {name: unused, transport: dctcp}\ntargets: [{metric: other.retransmits, at_most: 0}]");
  const nlohmann::json report =
      run({.scenario = file, .out = directory, .contenders = {"own", "other"}});
  const nlohmann::json& metrics = report["metrics"];
  for (const auto& value : metrics) EXPECT_TRUE(value.is_number());
  EXPECT_EQ(report["profile"], "baseline");
  EXPECT_EQ(report["contenders"].size(), 2U);
  EXPECT_EQ(report["contenders"][1]["parameters"], "scaled");
  EXPECT_EQ(report["targets"][0]["met"], true);
  EXPECT_EQ(metrics["goodput_gbps"], metrics["own.goodput_gbps"]);
  EXPECT_EQ(metrics["p99_vs_homa"], metrics["own.one_packet_slowdown_p99"].get<double>() /
                                        metrics["other.one_packet_slowdown_p99"].get<double>());
  EXPECT_FALSE(metrics.contains("p99_gain_over_dctcp"));
  EXPECT_EQ(std::ranges::count(read_file(directory / "slowdown.csv"), '\n'), 1 + 2 * 10);
  EXPECT_EQ(read_file(directory / "comparison.png").substr(1, 3), "PNG");
}

TEST_F(Command, CheckHoldsTheWorstOfFiveSeedsToEachTarget) {
  const fs::path file = directory / "lossy.yaml";
  write_file(file,
             "workload: {pattern: pairs}\nfaults: [{loss: 5%}]\nduration: 200us\ntargets:\n"
             "- {metric: utilization, at_least: 0.5}\n- {metric: retransmits, at_most: 0}\n"
             "- {metric: efficiency, at_least: 0}");
  std::vector<double> utilizations;
  std::vector<double> retransmits;
  for (uint64_t seed = 1; seed <= 5; ++seed) {
    const nlohmann::json metrics = run({.scenario = file, .seed = seed})["metrics"];
    utilizations.push_back(metrics["utilization"]);
    retransmits.push_back(metrics["retransmits"]);
  }
  const nlohmann::json rows = run({.scenario = directory, .check = true}, false)["targets"];
  ASSERT_EQ(rows.size(), 3U);
  EXPECT_EQ(rows[0]["value"], std::ranges::min(utilizations));
  EXPECT_EQ(rows[0]["met"], true);
  EXPECT_EQ(rows[1]["value"], std::ranges::max(retransmits));
  EXPECT_EQ(rows[1]["met"], false);
  EXPECT_EQ(rows[2]["value"], nullptr);
  EXPECT_EQ(rows[2]["met"], false);
}

TEST_F(Command, RefusesWhatItCannotRun) {
  const auto expect_refusal = [](const Options& options, const char* cause) {
    EXPECT_THAT([&] { run_command(options); }, ThrowsMessage<UsageError>(HasSubstr(cause)));
  };
  expect_refusal({.scenario = directory / "absent.yaml"}, "cannot read");
  expect_refusal({.scenario = directory}, "--check");
  expect_refusal({.scenario = directory, .check = true}, "no targets");
  expect_refusal({.scenario = shipped("versus-homa"), .contenders = {"tcp"}}, "no contender");
  expect_refusal({.scenario = shipped("incast"), .out = shipped("incast") / "below"},
                 "cannot make");
}

}  // namespace
}  // namespace braid::sim
