// The rivals' models against their known behaviour, and short versions of the comparisons.

#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "drivers/os/format.h"
#include "perf/sim/simulation.h"
#include "perf/sim/sizes.h"
#include "test/support/sanitized.h"

namespace braid::sim {
namespace {

// A full packet of each model on a link of 400 Gb/s. Across the spine, a round trip is 8 us.
constexpr double packet_micros(double overhead) { return (4096 + overhead) * 8 / 400e3; }
constexpr double kRoceMicros = packet_micros(82);
constexpr double kHomaMicros = packet_micros(114);
constexpr double kTtpoeMicros = packet_micros(100);
constexpr double kRoceGbps = 4096 * 8 / kRoceMicros / 1000;

constexpr const char* kOnePair = "workload: {pattern: pairs, ranks: 2, placement: apart}\n";

template <class... Parts>
Metrics run(const Parts&... parts) {
  return simulate(Scenario::parse((std::string(parts) + ...), "test.yaml")).metrics;
}

double value(const Metrics& metrics, const std::string& name) { return metrics[name].value(); }

std::string hosts(const char* transport, const std::string& parameters) {
  return format("transport: {}\nparameters: {{{}}}\n", transport, parameters);
}

/// A transport with no workload, for messages chosen one by one. Hosts 0 to 3 share a leaf.
class Bench final : private Application {
 public:
  explicit Bench(const std::string& text)
      : scenario_(Scenario::parse(text + "workload: {pattern: pairs}\nduration: 1s", "test.yaml")),
        fabric_(scenario_.fabric, scenario_.seed, events_),
        transport(Transport::create(scenario_, fabric_, *this)) {}

  ConnectionId connect(uint32_t from, uint32_t to) {
    transport->connect({from, to});
    return connections_++;
  }

  ConnectionId send(uint32_t from, uint32_t to, uint32_t bytes) {
    transport->send(connect(from, to), bytes);
    return connections_ - 1;
  }

  void run_for(Nanos time) { events_.run_until(events_.now() + time); }
  void set_loss(double loss) { fabric_.apply(std::array{Fault{.loss = loss}}, {}); }
  Medium& medium() { return fabric_.medium(); }

  double gbps_over(Nanos time, ConnectionId connection) {
    const uint64_t before = transport->delivered_bytes(connection);
    run_for(time);
    return 8.0 * (transport->delivered_bytes(connection) - before) / time.count();
  }

  double arrival_micros(ConnectionId connection, uint64_t message = 0) const {
    return arrivals_.at({connection, message}) / 1.0us;
  }

 private:
  bool needs_order() const override { return false; }
  void on_arrived(ConnectionId connection, uint64_t message) override {
    EXPECT_TRUE(arrivals_.try_emplace({connection, message}, events_.now()).second);
  }
  void on_completed(ConnectionId connection, uint64_t message, bool /*succeeded*/) override {
    EXPECT_TRUE(arrivals_.contains({connection, message}));
  }

  Scenario scenario_;
  EventQueue events_{2us};
  Fabric fabric_;
  ConnectionId connections_ = 0;
  std::map<std::pair<ConnectionId, uint64_t>, Nanos> arrivals_;

 public:
  const std::unique_ptr<Transport> transport;
};

constexpr uint32_t kEndless = 1 << 30;
constexpr uint32_t kPackets = 4096;  // Bytes, to multiply by.

TEST(Rivals, EveryMessageArrivesOnceWhateverIsLostOrReordered) {
  for (const auto& [transport, parameters] :
       {std::pair("roce", "qps: 3"), std::pair("roce", "pfc: true, timeout: 20us"),
        std::pair("homa", ""), std::pair("ttpoe", "linger: 1us"), std::pair("dctcp", "")}) {
    const Metrics metrics =
        run(hosts(transport, parameters), "fabric: {balancing: flowlet, flowlet_gap: 100ns}\n",
            "workload: {pattern: alltoall, ranks: 5, bytes: 5000000, message: 450001}\n",
            "faults: [{loss: 10%}]\nduration: 1s");
    EXPECT_EQ(value(metrics, "completed_operations"), 5 * 4 * 3) << transport;
    EXPECT_NEAR(value(metrics, "goodput_gbps") * value(metrics, "finish_us") * 125, 20e6, 0.1)
        << transport;
  }
}

// Each loss wastes the round trip until its report is back.
TEST(GoBackN, GoodputFallsByOnePlusTheLossTimesThePipe) {
  for (const auto& [transport, micros] :
       {std::pair("roce", kRoceMicros), std::pair("ttpoe", kTtpoeMicros)}) {
    for (const double loss : {0.001, 0.01}) {
      const Metrics metrics =
          run(hosts(transport, "timeout: 9us"), kOnePair,
              format("faults: [{{loss: {}%, only: data}}]\nduration: 10ms", 100 * loss));
      const double expected = 4096 * 8 / micros / 1000 / (1 + loss * (8 / micros + 1));
      EXPECT_NEAR(value(metrics, "goodput_gbps") / expected, 1, 0.04) << transport << loss;
    }
  }
}

TEST(GoBackN, ARunOfLossesCostsAboutAsMuchAsOne) {
  const Metrics metrics = run(hosts("roce", "timeout: 9us"), kOnePair,
                              "faults: [{loss: 1%, burst: 5, only: data}]\nduration: 20ms");
  EXPECT_NEAR(value(metrics, "lost_packets") / value(metrics, "data_packets"), 0.01, 0.002);
  EXPECT_NEAR(value(metrics, "goodput_gbps") / kRoceGbps, 1 / (1 + 0.002 * 101), 0.03);
}

// Four flows hashed onto four uplinks leave each idle with a chance of (3/4)^4.
TEST(Roce, QpsCollideUnderEcmpAsBallsInBins) {
  constexpr int kSeeds = 40;
  const auto uplinks_used = [](int qps) {
    double sum = 0;
    for (int seed = 0; seed < kSeeds; ++seed) {
      sum += value(run(format("seed: {}\nfabric: {{uplink_rate: 25G, buffer: 8MiB}}\n", seed),
                       hosts("roce", format("qps: {}, dcqcn: false, window: 64KiB", qps)), kOnePair,
                       "warmup: 40us\nduration: 100us"),
                   "goodput_gbps");
    }
    return sum / kSeeds / (kRoceGbps / 16);
  };
  EXPECT_NEAR(uplinks_used(1), 1, 0.02);
  EXPECT_NEAR(uplinks_used(4), 4 * (1 - 81.0 / 256), 0.25);
}

TEST(Roce, DcqcnHalvesAtTheFirstMarkAndConvergesOnEqualShares) {
  Bench bench(hosts("roce", ""));
  const ConnectionId first = bench.send(1, 0, kEndless);
  bench.run_for(100us);
  const uint32_t full = bench.transport->window(first);
  EXPECT_EQ(full, std::lround(8 / kRoceMicros));
  const ConnectionId second = bench.send(2, 0, kEndless);
  for (int i = 0; i < 100 && bench.transport->window(first) == full; ++i) bench.run_for(1us);
  EXPECT_EQ(bench.transport->window(first), full / 2);

  bench.run_for(2ms);
  const uint64_t before = bench.transport->delivered_bytes(second);
  const double first_gbps = bench.gbps_over(4ms, first);
  const double second_gbps = 8.0 * (bench.transport->delivered_bytes(second) - before) / 4e6;
  EXPECT_NEAR(first_gbps / second_gbps, 1, 0.15);
  EXPECT_GT(first_gbps + second_gbps, 0.93 * kRoceGbps);
  EXPECT_EQ(bench.medium().statistics.overflowed, 0U);
}

// Host 0 takes a third each from two neighbours and from the spine. A flow to the idle host 3
// shares only the spine with host 4's, and is held to the same pace.
TEST(Roce, PfcLosesNothingButSpreadsToAVictim) {
  const auto victim_gbps = [](const char* pfc, bool lossless) {
    Bench bench("fabric: {spines: 1, uplink_rate: 800G}\n" +
                hosts("roce", format("dcqcn: false, pfc: {}", pfc)));
    for (const uint32_t sender : {1, 2, 4}) bench.send(sender, 0, kEndless);
    const ConnectionId victim = bench.send(5, 3, kEndless);
    bench.run_for(500us);
    const double gbps = bench.gbps_over(2ms, victim);
    const LinkStatistics& links = bench.medium().statistics;
    EXPECT_EQ(links.overflowed == 0, lossless);
    EXPECT_EQ(links.host_pauses > 0 && links.pauses > links.host_pauses, lossless);
    return gbps;
  };
  EXPECT_NEAR(victim_gbps("false", false), kRoceGbps, 1);
  EXPECT_NEAR(victim_gbps("true", true), kRoceGbps / 3, 15);
}

// One way across the spine is 4.16 us for a full packet, and 3.84 us for a short one.
TEST(Homa, GrantsCostARoundTripUnlessTheUnscheduledBytesCoverIt) {
  const auto micros = [](const char* unscheduled) {
    Bench bench(hosts("homa", format("unscheduled: {}", unscheduled)));
    bench.send(4, 0, 500 * kPackets);
    bench.run_for(100us);
    return bench.arrival_micros(0);
  };
  EXPECT_NEAR(micros("400KB"), 4.16 + 499 * kHomaMicros, 0.1);
  EXPECT_NEAR(micros("4096"), 8 + 4.16 + 498 * kHomaMicros, 0.1);
}

TEST(Homa, BothEndsServeTheShortestFirst) {
  for (const bool at_sender : {true, false}) {
    Bench bench(hosts("homa", "oldest_share: 0%"));
    for (const uint32_t i : {3, 2, 1})
      bench.send(at_sender ? 0 : 4 + i, at_sender ? 4 + i : 0, i * 2000 * kPackets);
    bench.run_for(2ms);
    // In equal shares they would take 6,000, 10,000 and 12,000. The others' first bytes go ahead.
    EXPECT_NEAR(bench.arrival_micros(2) / kHomaMicros, 2150, 150) << at_sender;
    EXPECT_NEAR(bench.arrival_micros(1) / kHomaMicros, 6150, 150) << at_sender;
    EXPECT_NEAR(bench.arrival_micros(0) / kHomaMicros, 12150, 150) << at_sender;
  }
}

TEST(Homa, TheOldestMessageKeepsItsShare) {
  Bench bench(hosts("homa", ""));
  const ConnectionId oldest = bench.send(0, 4, kEndless);
  bench.send(0, 5, kEndless / 2);
  EXPECT_NEAR(bench.gbps_over(1ms, oldest), 0.05 * 4096 * 8 / kHomaMicros / 1000, 0.5);
}

// Host 0's best sender prefers a shorter message to host 1, and leaves its grants unused.
TEST(Homa, OvercommitmentFillsTheLinkThatABusySenderLeavesIdle) {
  const auto gbps = [](int overcommitment) {
    Bench bench(hosts("homa", format("max_incoming: 1MB, overcommitment: {}", overcommitment)));
    bench.send(4, 0, kEndless / 2);
    const ConnectionId other = bench.send(5, 0, kEndless);
    bench.run_for(20us);
    bench.send(4, 1, kEndless / 4);
    bench.run_for(100us);
    return bench.gbps_over(500us, other);
  };
  EXPECT_LT(gbps(1), 5);
  EXPECT_GT(gbps(2), 0.9 * 4096 * 8 / kHomaMicros / 1000);
}

TEST(Homa, AShortMessagePassesTheQueueAtTheLastHop) {
  Bench bench(hosts("homa", "cutoffs: [4096]"));
  for (const uint32_t sender : {1, 2, 3}) bench.send(sender, 0, 90 * kPackets);
  bench.run_for(5us);
  const ConnectionId last = bench.send(4, 0, kPackets);
  bench.run_for(100us);
  EXPECT_GT(bench.medium().deepest_bytes.back(), 500'000U);
  EXPECT_NEAR(bench.arrival_micros(last), 5 + 4.16 + kHomaMicros / 2, kHomaMicros / 2 + 0.01);
}

TEST(Ttpoe, ALinkOpensAndClosesInTwoPacketsEach) {
  Bench bench(hosts("ttpoe", "linger: 100us"));
  const ConnectionId link = bench.send(4, 0, kPackets);
  const auto controls_after = [&](Nanos time) {
    bench.run_for(time);
    const TransportTotals totals = bench.transport->totals();
    return totals.acks - totals.data_packets;
  };
  EXPECT_EQ(controls_after(50us), 2U);
  EXPECT_NEAR(bench.arrival_micros(link), 2 * 3.84 + 4.16, 0.05);
  bench.transport->send(link, kPackets);
  EXPECT_EQ(controls_after(100us), 2U);
  EXPECT_NEAR(bench.arrival_micros(link, 1), 50 + 4.16, 0.05);
  EXPECT_EQ(controls_after(50us), 4U);
  bench.transport->send(link, kPackets);
  EXPECT_EQ(controls_after(50us), 6U);
}

TEST(Ttpoe, ATimeoutRepeatsALostOpenAndReplaysALostTail) {
  Bench bench(hosts("ttpoe", "timeout: 100us"));
  const auto send_into_outage = [&](ConnectionId link) {
    bench.set_loss(1);
    bench.transport->send(link, 3 * kPackets);
    bench.run_for(50us);
    bench.set_loss(0);
    bench.run_for(150us);
  };
  const ConnectionId link = bench.connect(4, 0);
  send_into_outage(link);
  EXPECT_NEAR(bench.arrival_micros(link), 100 + 2 * 3.84 + 4.16 + 2 * kTtpoeMicros, 0.05);
  send_into_outage(link);
  EXPECT_NEAR(bench.arrival_micros(link, 1), 300 + 4.16 + 2 * kTtpoeMicros, 0.05);
  EXPECT_EQ(bench.transport->totals().timeout_retransmits, 3U);
}

TEST(Ttpoe, AMegabyteIsDeliveredOnceARoundTrip) {
  const Metrics metrics = run("fabric: {round_trip: 80us}\ntransport: ttpoe\n", kOnePair,
                              "warmup: 400us\nduration: 4ms");
  EXPECT_NEAR(value(metrics, "goodput_gbps"), 1e6 * 8 / 80e3, 0.5);
}

// By DCTCP's own analysis, N senders take the queue to K + N packets at most.
TEST(Dctcp, TheQueueStaysNearTheThresholdAndTheLinkFull) {
  const auto marking = [](const char* ramp) {
    return run(
        format("fabric: {{ecn: {{{}}}}}\ntransport: dctcp\n", ramp),
        "workload: {pattern: incast, ranks: 5, placement: apart}\nwarmup: 5ms\nduration: 5ms");
  };
  const Metrics step = marking("from: 200KB, to: 200KB");
  EXPECT_NEAR(value(step, "queue_p50_bytes"), 200e3, 25e3);
  EXPECT_LT(value(step, "queue_max_bytes"), 200e3 + (4 + 1) * 4186);
  EXPECT_NEAR(value(step, "goodput_gbps"), 400 * 4096.0 / 4186, 1);
  // With nothing random in the fabric, a step locks the senders into unequal phases.
  EXPECT_GT(value(marking("from: 170KB, to: 230KB"), "jain_fairness"), 0.98);
}

TEST(Dctcp, AShortMessageWaitsBehindALongOneWhereBraidsAndHomasDoNot) {
  for (const auto& [transport, micros] : {std::pair("dctcp", 4.16 + 1000 * packet_micros(90)),
                                          std::pair("homa", 4.16), std::pair("braid", 4.16)}) {
    Bench bench(format("transport: {}\n", transport));
    const ConnectionId connection = bench.send(4, 0, 1000 * kPackets);
    bench.transport->send(connection, kPackets);
    bench.run_for(200us);
    EXPECT_NEAR(bench.arrival_micros(connection, 1), micros, 0.5) << transport;
  }
}

TEST(Poisson, W4HasItsPublishedPercentilesAndMean) {
  const WorkloadSpec workload{.sizes = Sizes::kW4};
  for (const auto& [part, bytes] : std::map<double, uint32_t>{
           {0.1, 315}, {0.3, 502}, {0.5, 662}, {0.7, 6387}, {0.9, 120373}, {0.99, 3430822}}) {
    EXPECT_EQ(size_at(workload, part), bytes);
  }
  const std::vector<uint32_t> sizes = typical_sizes(workload);
  EXPECT_NEAR(std::accumulate(sizes.begin(), sizes.end(), 0.0) / sizes.size() / 127797, 1, 0.01);
}

// A sender of equal messages is an M/D/1 queue: half of them wait at a load of a half.
TEST(Poisson, TheLoadIsOfferedAndAnUnhinderedMessageHasASlowdownOfOne) {
  const auto at = [](const char* load) {
    return run(format("workload: {{pattern: poisson, ranks: 2, message: 64KiB, load: {}}}\n", load),
               "warmup: 100us\nduration: 5ms");
  };
  const Metrics half = at("50%");
  EXPECT_NEAR(value(half, "utilization"), 0.5, 0.025);
  EXPECT_GT(value(half, "long_slowdown_p99"), 1.5);
  EXPECT_EQ(value(half, "unfinished_messages"), 0);
  EXPECT_NEAR(value(at("5%"), "long_slowdown_p50"), 1, 0.005);
}

TEST(Poisson, AMessageThatNeverArrivesCountsWithItsAge) {
  const Metrics metrics = run("workload: {pattern: poisson, ranks: 2, message: 4096, load: 1%}\n",
                              "transport: homa\nfaults: [{loss: 100%}]\nduration: 400us");
  EXPECT_NEAR(value(metrics, "unfinished_messages"), 2 * 0.01 * 400 / kHomaMicros, 30);
  EXPECT_GT(value(metrics, "one_packet_slowdown_p50"), 400 / 4.16);
}

Scenario shipped(const std::string& name) {
  return Scenario::load(BRAID_SOURCE "/perf/scenarios/" + name + ".yaml");
}

/// On fewer leaves, with chunks of the same size.
Metrics run_collective(const std::string& name, uint32_t leaves) {
  Scenario scenario = shipped(name);
  for (Contender& each : scenario.contenders) each.fabric.leaves = leaves;
  const uint32_t ranks = scenario.contenders.front().fabric.hosts();
  scenario.workload.bytes = scenario.workload.bytes / scenario.workload.ranks * ranks;
  scenario.workload.ranks = ranks;
  return simulate(scenario).metrics;
}

Metrics run_briefly(Scenario scenario, Nanos warmup, Nanos duration,
                    const std::set<std::string>& names) {
  std::erase_if(scenario.contenders,
                [&](const Contender& each) { return !names.contains(each.name); });
  scenario.warmup = warmup;
  scenario.duration = duration;
  return simulate(scenario).metrics;
}

TEST(Versus, TheSpeedupIsOverTheBestRoce) {
  if (test::kSanitized) GTEST_SKIP() << test::kTooLongForASanitizer;
  const Metrics ring = run_collective("versus-roce-allreduce", 3);
  double best = INFINITY;
  for (const char* name : {"1qp", "4qp", "dcqcn", "hpcc", "lossy"})
    best = std::min(best, value(ring, format("roce-{}.finish_us", name)));
  EXPECT_DOUBLE_EQ(value(ring, "speedup"), best / value(ring, "braid.finish_us"));
  EXPECT_GT(value(ring, "speedup"), 1.1);
  EXPECT_NEAR(value(run_collective("versus-roce-alltoall", 2), "speedup"), 1, 0.05);
}

TEST(Versus, BraidKeepsItsRateWhereGoBackNDoesNot) {
  if (test::kSanitized) GTEST_SKIP() << test::kTooLongForASanitizer;
  for (const std::string rival : {"roce", "ttpoe"}) {
    const Scenario scenario = shipped("versus-" + rival + "-loss");
    EXPECT_GE(value(run_briefly(scenario, 400us, 4ms, {"braid", rival}), "speedup"), 1.7) << rival;
  }
  const Metrics incast =
      run_briefly(shipped("versus-ttpoe-incast"), 400us, 600us, {"braid", "ttpoe"});
  EXPECT_GT(value(incast, "ttpoe.retransmit_fraction"), 0.3);
  EXPECT_LT(value(incast, "braid.retransmit_fraction"), 0.01);
}

TEST(Versus, PausesReachTheBystandersOfAnIncast) {
  if (test::kSanitized) GTEST_SKIP() << test::kTooLongForASanitizer;
  const Metrics metrics =
      run_briefly(shipped("versus-roce-victim"), 600us, 400us, {"braid", "roce-pfc"});
  EXPECT_LT(value(metrics, "roce-pfc.bystander_gbps"), value(metrics, "braid.bystander_gbps") / 2);
  EXPECT_EQ(value(metrics, "roce-pfc.overflowed_packets"), 0);
}

TEST(Versus, ShortMessagesAreSlowOnlyInAByteStream) {
  if (test::kSanitized) GTEST_SKIP() << test::kTooLongForASanitizer;
  Scenario scenario = shipped("versus-homa");
  scenario.workload.ranks = 16;
  const Metrics metrics = run_briefly(scenario, 500us, 500us, {"braid", "homa", "dctcp"});
  EXPECT_LE(value(metrics, "p99_vs_homa"), 1.25);
  EXPECT_LT(value(metrics, "homa.one_packet_slowdown_p99"), 1.15);
  EXPECT_GT(value(metrics, "homa.p99_gain_over_dctcp"), 13);
  EXPECT_GT(value(metrics, "p99_gain_over_dctcp"), 13);
}

TEST(Versus, WithNoEcnDelayKeepsTheQueuesThatLossLetsFill) {
  if (test::kSanitized) GTEST_SKIP() << test::kTooLongForASanitizer;
  const Metrics metrics =
      run_briefly(shipped("versus-no-ecn"), 400us, 200us, {"braid-swift", "braid"});
  EXPECT_LT(value(metrics, "braid-swift.queue_p50_bytes"), value(metrics, "braid.queue_p50_bytes"));
  EXPECT_LT(value(metrics, "braid-swift.retransmit_fraction"), 0.002);
}

TEST(Hotspots, EachScenarioQueuesAtItsOwnHopAndSprayingHelpsAllButTheLast) {
  if (test::kSanitized) GTEST_SKIP() << test::kTooLongForASanitizer;
  const std::map<std::string, std::string> hops{
      {"leaf-uplink", "leaf_up"}, {"spine-downlink", "spine_down"}, {"last-hop", "last_hop"}};
  for (const auto& [name, own] : hops) {
    const Metrics metrics =
        run_briefly(shipped("hotspot-" + name), 400us, 400us, {"dctcp-ecmp", "braid-spray"});
    const auto queue = [&](const char* contender, const std::string& hop) {
      return value(metrics, format("{}.{}_p99_bytes", contender, hop));
    };
    for (const auto& [other_name, hop] : hops) {
      EXPECT_EQ(queue("dctcp-ecmp", hop) > 100e3, hop == own) << name << ' ' << hop;
    }
    EXPECT_EQ(queue("braid-spray", own) > 100e3, own == "last_hop") << name;
  }
}

}  // namespace
}  // namespace braid::sim
