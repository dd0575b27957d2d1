// The simulator against cases that can be worked out on paper.

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "drivers/os/format.h"
#include "perf/sim/simulation.h"

namespace braid::sim {
namespace {

// 4096 bytes of payload, 52 of MetaRoCE and 66 of UDP, IPv4 and Ethernet, at 400 Gb/s.
constexpr double kPacketBytes = 4214;
constexpr double kPacketMicros = kPacketBytes * 8 / 400e3;
constexpr double kPayloadShare = 4096 / kPacketBytes;

// Of eight links, given that a round trip is 8 us and an acknowledgment 102 bytes.
constexpr double kLinkMicros = (8 - 4 * (kPacketMicros + 102 * 8 / 400e3)) / 8;

// 40 packets, whatever happens.
constexpr const char* kFixedWindow =
    "profile: {base: baseline, initial_qwnd: 40, epsilon: 0, beta: 0, lambda: 0, gamma: 64}\n";

constexpr const char* kOnePair = "workload: {pattern: pairs, ranks: 2, placement: apart}\n";
constexpr const char* kOneMillisecond = "warmup: 200us\nduration: 1ms\n";

template <class... Parts>
Metrics run(const Parts&... parts) {
  return simulate(Scenario::parse((std::string(parts) + ...), "test.yaml")).metrics;
}

double value(const Metrics& metrics, const char* name) { return metrics[name].value(); }

double capacity_gbps(const Metrics& metrics) {
  return value(metrics, "goodput_gbps") / value(metrics, "utilization") / kPayloadShare;
}

struct Recorder final : Actor {
  explicit Recorder(EventQueue& queue) : events(queue) {}
  void act(Packet* packet) override { seen.emplace_back(events.now(), packet->from); }

  EventQueue& events;
  std::vector<std::pair<Nanos, uint32_t>> seen;
};

TEST(EventQueue, RunsEventsInOrderOfTimeAndThenOfScheduling) {
  EventQueue events(1us);
  Recorder recorder(events);
  Random random(1, Purpose::kFabric);
  std::vector<Packet> packets(5000);
  std::vector<std::pair<Nanos, uint32_t>> expected;
  for (Packet& packet : packets) {
    packet.from = expected.size();
    const Nanos at = events.now() + 50ns * random.below(random.chance(0.5) ? 4 : 4000);
    events.schedule(at, recorder, &packet);
    expected.emplace_back(at, packet.from);
    events.run_until(events.now() + 50ns * random.below(3));
  }
  events.run_until(1s);
  std::ranges::sort(expected);
  EXPECT_EQ(recorder.seen, expected);
}

TEST(Link, SendsTheHighestPriorityFirstAndDropsWhatDoesNotFit) {
  const FabricSpec spec{.buffer_bytes = 15000};
  EventQueue events(1us);
  Medium medium(spec, 1, events);
  Recorder recorder(events);
  Link link(medium, Hop::kLastHop);
  link.connect(recorder);
  uint32_t sent = 0;
  for (const uint8_t priority : {0, 3, 3, 5, 7}) {
    link.send(
        medium.packets.acquire(Packet{.from = sent++, .wire_bytes = 5000, .priority = priority}));
  }
  events.run_until(1ms);
  const Nanos delay = std::chrono::round<Nanos>(link_delay(spec));
  const std::vector<std::pair<Nanos, uint32_t>> expected{
      {delay + 100ns, 0}, {delay + 200ns, 3}, {delay + 300ns, 1}, {delay + 400ns, 2}};
  EXPECT_EQ(recorder.seen, expected);
  EXPECT_EQ(medium.statistics.overflowed, 1U);
}

TEST(Paper, IdleLatencyIsTheRoundTripPlusTheTimeToSend) {
  const auto micros = [](const char* fabric, const char* bytes) {
    return value(run(format("fabric: {}\nworkload: {{pattern: pairs, bytes: {}}}\nduration: 2ms",
                            fabric, bytes)),
                 "completion_max_us");
  };
  EXPECT_NEAR(micros("{leaves: 1, hosts_per_leaf: 2}", "4096"), 4, 0.005);
  EXPECT_NEAR(micros("{leaves: 2, hosts_per_leaf: 1}", "4096"), 8, 0.005);
  EXPECT_NEAR(micros("{pods: 2, cores: 2, leaves: 1, hosts_per_leaf: 1}", "4096"), 12, 0.005);
  EXPECT_NEAR(micros("{hosts_per_leaf: 1, rate: 100G, round_trip: 1ms}", "4096"), 1000, 0.01);
  EXPECT_NEAR(micros("{hosts_per_leaf: 1}", "1MiB"), 8 + 255 * kPacketMicros, 0.01);
  EXPECT_NEAR(micros("{hosts_per_leaf: 1, rate: 800G}", "256KiB"), 8 + 63 * kPacketMicros / 2,
              0.01);
}

TEST(Paper, OneBottleneckCarriesItsRateLessTheHeaders) {
  const Metrics metrics =
      run("fabric: {spines: 1, uplink_rate: 100G}\n", kOnePair, kOneMillisecond);
  EXPECT_NEAR(value(metrics, "goodput_gbps"), 100 * kPayloadShare, 0.1);
  EXPECT_NEAR(value(metrics, "utilization"), 1, 0.001);
}

TEST(Paper, AFixedWindowIsDeliveredOnceARoundTrip) {
  const Metrics metrics = run(kFixedWindow, kOnePair, kOneMillisecond);
  EXPECT_NEAR(value(metrics, "goodput_gbps"), 40 * 4096 * 8 / 8e3, 0.5);
  EXPECT_EQ(value(metrics, "queue_max_bytes"), 0);
}

TEST(Paper, WindowsBeyondThePipeStandInTheQueueAndAreMarkedByTheRamp) {
  const auto incast = [](const char* ecn) {
    return run(format("fabric: {{leaves: 1, hosts_per_leaf: 5, ecn: {}}}\n", ecn), kFixedWindow,
               "workload: {pattern: incast}\n", kOneMillisecond);
  };
  // Part of a packet's wait is for one that has already left the queue.
  const Metrics unmarked = incast("off");
  EXPECT_NEAR(value(unmarked, "queue_p50_bytes") / kPacketBytes, 4 * 40 - 4 / kPacketMicros - 0.5,
              0.6);
  EXPECT_NEAR(value(unmarked, "jain_fairness"), 1, 0.001);
  EXPECT_EQ(value(unmarked, "marked_packets"), 0);

  const Metrics marked = incast("{from: 300KB, to: 600KB, probability: 50%}");
  EXPECT_NEAR(value(marked, "marked_packets") / value(marked, "data_packets"),
              0.5 * (value(marked, "queue_p50_bytes") - 300e3) / 300e3, 0.015);
}

TEST(Paper, FairnessFallsWhenOneOfTwoPairsHasATenthOfTheRate) {
  const Metrics metrics = run("workload: {pattern: pairs, ranks: 4, placement: ordered}\n",
                              "faults: [{rank: 0, rate: 40G}]\n", kOneMillisecond);
  EXPECT_NEAR(value(metrics, "jain_fairness"), 1.1 * 1.1 / (2 * 1.01), 0.005);
}

// Each of the six steps sends a chunk through one switch. Acknowledgments take up to 2.4% more.
TEST(Paper, ARingTakesItsStepsOneAfterAnother) {
  const Metrics metrics =
      run("workload: {pattern: allreduce, ranks: 4, placement: ordered, bytes: 4MiB, jitter: 0}\n",
          "duration: 1ms");
  const double ideal = 6 * (257 * kPacketMicros + 2 * kLinkMicros);
  EXPECT_NEAR(value(metrics, "ideal_us"), ideal, 0.01);
  EXPECT_GE(value(metrics, "finish_us"), ideal);
  EXPECT_LE(value(metrics, "finish_us"), 1.025 * ideal);
  EXPECT_EQ(value(metrics, "completed_operations"), 4 * 6);
}

TEST(Paper, ASlicedRingAndAnAllToAllAreBoundByTheWireAlone) {
  for (const auto& [pattern, chunks] : {std::pair("allreduce", 6), std::pair("alltoall", 3)}) {
    const Metrics metrics = run(
        format("workload: {{pattern: {}, ranks: 4, placement: ordered, bytes: 16MiB}}\n", pattern),
        "duration: 1ms");
    EXPECT_NEAR(value(metrics, "ideal_us"), chunks * 1024 * kPacketMicros, 0.01) << pattern;
    EXPECT_NEAR(value(metrics, "efficiency"), 0.975, 0.025) << pattern;
  }
}

TEST(Paper, CapacityIsTheNarrowestCut) {
  const auto capacity = [](const char* fabric, const char* workload, const char* faults) {
    return capacity_gbps(run(
        format("fabric: {}\nworkload: {}\nfaults: {}\nduration: 40us", fabric, workload, faults)));
  };
  const char* apart = "{pattern: permutation, placement: apart}";
  EXPECT_NEAR(capacity("{}", apart, "[]"), 8 * 400, 0.1);
  EXPECT_NEAR(capacity("{}", "{pattern: incast}", "[]"), 400, 0.1);
  EXPECT_NEAR(capacity("{spines: 1}", apart, "[]"), 2 * 400, 0.1);
  EXPECT_NEAR(capacity("{spines: 1}", "{pattern: pairs, placement: ordered}", "[]"), 4 * 400, 0.1);
  EXPECT_NEAR(capacity("{}", apart, "[{spine: 2, rate: 40G}]"), 2 * 1240, 0.1);
  EXPECT_NEAR(capacity("{planes: 4}", apart, "[{plane: 1, loss: 100%}]"), 3 * 8 * 400, 0.1);
  EXPECT_NEAR(capacity("{planes: 2}", apart, "[{at: 20us, plane: 1, down: true}]"), 1.5 * 8 * 400,
              0.1);
  EXPECT_NEAR(capacity("{pods: 2, leaves: 1, spines: 2, cores: 1}", apart, "[]"), 4 * 400, 0.1);
}

TEST(Faults, LossTakesItsShareOfTheChosenPackets) {
  for (const auto& [only, data, acks] :
       {std::tuple("all", 1, 1), std::tuple("data", 1, 0), std::tuple("acks", 0, 1)}) {
    const Metrics metrics =
        run(kOnePair, format("faults: [{{loss: 5%, only: {}}}]\nduration: 4ms", only));
    const double at_risk =
        data * value(metrics, "data_packets") + acks * value(metrics, "ack_packets");
    EXPECT_NEAR(value(metrics, "lost_packets") / at_risk, 0.05, 0.005) << only;
    EXPECT_NEAR(value(metrics, "retransmit_fraction"), data * 0.05, 0.01) << only;
  }
}

TEST(Faults, SwitchesRouteAroundLinksThatAreDown) {
  const Metrics metrics =
      run("fabric: {pods: 2, cores: 2, leaves: 2, hosts_per_leaf: 1}\n",
          "workload: {pattern: permutation}\n",
          "faults: [{leaf: 0, spine: 1, down: true}, {spine: 6, down: true}]\nduration: 400us");
  EXPECT_EQ(value(metrics, "lost_packets"), 0);
  EXPECT_GT(value(metrics, "utilization"), 0.9);
}

TEST(Faults, APeerThatNeverAnswersFailsEveryOutstandingMessage) {
  const Metrics metrics =
      run(kOnePair, "faults: [{at: 100us, rank: 1, loss: 100%}]\nqp_timeout: 200us\nduration: 2ms");
  EXPECT_EQ(value(metrics, "failed_operations"), 16);
  EXPECT_EQ(metrics["recovery_us"], std::nullopt);
}

TEST(Balancing, OneFlowStaysOnOneUplinkUnlessTheSwitchMovesIt) {
  const auto uplinks_used = [](const char* balancing) {
    return value(run(format("fabric: {{uplink_rate: 100G, {}}}\n", balancing),
                     "profile: {tx_flows: 1, repath_on_mark: false}\n", kOnePair, kOneMillisecond),
                 "goodput_gbps") /
           (100 * kPayloadShare);
  };
  EXPECT_NEAR(uplinks_used("balancing: ecmp"), 1, 0.01);
  EXPECT_NEAR(uplinks_used("balancing: flowlet, flowlet_gap: 100us"), 1, 0.01);
  EXPECT_GT(uplinks_used("balancing: flowlet, flowlet_gap: 10ns"), 2.5);
  EXPECT_GT(uplinks_used("balancing: packet"), 2.5);
}

TEST(Seeds, TheSameOneRepeatsARunAndAnotherDoesNot) {
  const auto seeded = [](int seed) {
    return run(
        format("seed: {}\n", seed), "fabric: {planes: 2, balancing: flowlet}\n",
        "workload: {pattern: permutation, connections: 3}\n",
        "faults: [{loss: 1%}, {at: 100us, until: 200us, plane: 0, down: true}]\nduration: 300us");
  };
  EXPECT_EQ(seeded(7), seeded(7));
  EXPECT_NE(seeded(7), seeded(8));
}

TEST(Ratios, NoneIsTakenToASlowReference) {
  const Metrics metrics =
      run(kFixedWindow, kOnePair, kOneMillisecond, "faults: [{loss: 1%}]\ncompare: lossless");
  EXPECT_LT(value(metrics, "lossless_utilization"), 0.5);
  EXPECT_EQ(metrics["goodput_vs_lossless"], std::nullopt);
}

TEST(DirectEthernet, SavesAllButAVlanTagOfIpUdpAndTheMcrc) {
  const Metrics metrics =
      run("fabric: {leaves: 1, encapsulation: ethernet}\nprofile: fixed-window\n",
          "workload: {pattern: pairs, ranks: 2}\n", kOneMillisecond);
  EXPECT_NEAR(value(metrics, "goodput_gbps"), 400 * 4096 / (kPacketBytes - 32 + 4), 0.2);
  EXPECT_NEAR(value(metrics, "utilization"), 1, 0.001);
}

}  // namespace
}  // namespace braid::sim
