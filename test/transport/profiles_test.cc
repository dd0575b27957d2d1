// What a profile may put in the default's place: latency, fixed-window, swift, or an algorithm of
// one's own (6.2).

#include <map>
#include <set>

#include "test/transport/pair.h"
#include "transport/framing/mcrc.h"

namespace braid::test {
namespace {

TestBed::Options with(const char* profile) {
  return {.profile = *builtin_profile(profile, kIdealHost)};
}

uint8_t dscp_of(const Sent& sent) { return sent.envelope.dscp; }

/// Two more ends that share a Pair's hosts and buffers: another QP, or tag 1 of its QP.
struct Second {
  static Second qp(Pair& pair) {
    const Second made{pair.a.add_qp(), pair.b.add_qp(), pair};
    pair.connect(made.requester, made.responder);
    return made;
  }
  static Second tag(Pair& pair) {
    return {pair.a.add_tag(*pair.requester.qp, 1), pair.b.add_tag(*pair.responder.qp, 1), pair};
  }

  void write(uint32_t bytes) const {
    requester.write(pair.local.sge(0, bytes), pair.remote.sge(0, bytes));
  }

  Endpoint& requester;
  Endpoint& responder;
  Pair& pair;
};

class LatencyAcross : public testing::TestWithParam<bool> {
 protected:
  LatencyAcross() { pair_.connect(); }

  Pair pair_{with("latency"), Pair::kUnconnected};
  Second second_ = GetParam() ? Second::qp(pair_) : Second::tag(pair_);
};

TEST_P(LatencyAcross, TheMessageWithLessLeftGoesFirst) {
  pair_.write_packets(1000);
  second_.write(200 * kMtu);
  ASSERT_TRUE(pair_.await_sends(second_.requester, 1));
  // Taking turns, the long one would have sent 200 too. Each QP has a window of its own, and the
  // long one may use the link while the other waits for its first acknowledgment.
  EXPECT_LT(pair_.counted_by_b().rx_data_packets, 200 + 130);
  EXPECT_THAT(pair_.requester.sends, IsEmpty());
}

TEST_P(LatencyAcross, ALongMessageGetsItsTwentiethAmongEndlessShortOnes) {
  pair_.write_packets(100);
  for (int count = 0; count < 8; ++count) second_.write(66 * kMtu);
  second_.requester.on_send = [&](const Completion&) { second_.write(66 * kMtu); };
  ASSERT_TRUE(pair_.await_sends(pair_.requester, 1));
  // It wins outright once it has fewer than 66 packets left.
  EXPECT_GT(pair_.counted_by_a().tx_data_packets, 300);
  EXPECT_LT(pair_.counted_by_a().tx_data_packets, 100 * 20 + 200);
}

TEST_P(LatencyAcross, AShortMessageDoesNotWaitForALongOnesWindow) {
  pair_.write_packets(1000);
  for (int step = 0; step < 100; ++step) {
    pair_.take_data();
    pair_.skip(300ns);
  }
  ASSERT_THAT(pair_.take_data(), IsEmpty());
  second_.write(64);
  const std::vector<Sent> sent = pair_.take_data();
  ASSERT_THAT(sent, SizeIs(1));
  EXPECT_EQ(sent[0].payload_bytes, 64);
}

INSTANTIATE_TEST_SUITE_P(, LatencyAcross, testing::Bool(),
                         [](const auto& each) { return each.param ? "Qps" : "Tags"; });

TEST(Latency, EachClassHasItsDscpAndFlowsOfItsOwn) {
  TestBed::Options options = with("latency");
  options.planes = 2;
  Pair pair(options);
  std::map<uint32_t, std::set<uint8_t>> by_length;
  std::map<uint16_t, std::set<uint8_t>> by_flow;
  pair.tamper = [&](const Flight& flight) {
    if (flight.ack()) by_length[0].insert(flight.envelope.dscp);
    if (!flight.data()) return;
    by_length[flight.data()->length].insert(flight.envelope.dscp);
    by_flow[flight.data()->connection.flow].insert(flight.envelope.dscp);
  };
  size_t posted = 0;
  for (const uint32_t bytes : {1, 4096, 4097, 32768, 65537, 1 << 20}) {
    pair.requester.write(pair.local.sge(0, bytes), pair.remote.sge(0, bytes));
    ASSERT_TRUE(pair.await_sends(pair.requester, ++posted));
  }
  EXPECT_EQ(by_length, (decltype(by_length){{0, {48}},
                                            {1, {40}},
                                            {4096, {40}},
                                            {4097, {32}},
                                            {32768, {32}},
                                            {65537, {24}},
                                            {1 << 20, {24}}}));
  for (const auto& [flow, classes] : by_flow) EXPECT_THAT(classes, SizeIs(1)) << flow;
  EXPECT_TRUE(pair.arrived(1 << 20));
}

TEST(Latency, OvertakingByAHigherClassIsNotTakenForLoss) {
  Pair pair(with("latency"));
  pair.tamper = [](Flight& flight) { flight.delay = flight.envelope.dscp == 24 ? 3us : 0us; };
  for (int count = 0; count < 200; ++count) pair.write_packets(count % 2 == 0 ? 70 : 1);
  ASSERT_TRUE(pair.await_sends(pair.requester, 200));
  EXPECT_EQ(pair.counted_by_a().tx_sack_retransmits, 0);
}

TEST(Latency, ShortMessagesBeyondTheirOwnWindowTakeTheOrdinaryFlows) {
  Pair pair(with("latency"));
  for (int count = 0; count < 50; ++count) {
    pair.requester.write(pair.local.sge(0, 8), pair.remote.sge(0, 8));
  }
  const std::vector<uint8_t> classes = column(pair.take_data(), dscp_of);
  EXPECT_EQ(std::ranges::count(classes, 40), 32);
  EXPECT_EQ(std::ranges::count(classes, 24), 18);
}

TEST(Latency, APeerWithTooFewFlowsGetsNoClasses) {
  Pair pair(with("latency"), Pair::kUnconnected);
  pair.profile_of_b.rx_flows = 1;
  pair.connect();
  for (const uint32_t packets : {10, 1, 500}) pair.write_packets(packets);
  ASSERT_TRUE(pair.await_sends(pair.requester, 3));
  EXPECT_THAT(pair.requester.send_statuses(), Each(Status::kSuccess));
  EXPECT_TRUE(pair.arrived(size_t{500} * kMtu));
}

TEST(Latency, AsksForAPromptWorkerWhileAQpIsConnected) {
  EXPECT_FALSE(Pair(with("default")).a.engine.has_prompt_qps());
  Pair pair(with("latency"), Pair::kUnconnected);
  EXPECT_FALSE(pair.a.engine.has_prompt_qps());
  pair.connect();
  const Second second = Second::qp(pair);
  pair.requester.qp->reset();
  EXPECT_TRUE(pair.a.engine.has_prompt_qps());
  second.requester.qp->reset();
  EXPECT_FALSE(pair.a.engine.has_prompt_qps());
}

TEST(Latency, KeepsTheNicsQueueShort) {
  TestBed::Options options = with("latency");
  options.gbps = 8;  // A byte a nanosecond, so 1,076 ns a packet.
  options.profile.nic_queue = 10us;
  Pair pair(options);
  pair.write_packets(1000);
  EXPECT_THAT(pair.take_data(), SizeIs(11));
  pair.skip(6us);
  EXPECT_THAT(pair.take_data(), IsEmpty());
  pair.skip(1us);
  EXPECT_THAT(pair.take_data(), SizeIs(6));
}

TEST(Latency, OnePacketMessagesThatFillTheLinkLeaveALongOneItsTwentieth) {
  TestBed::Options options = with("latency");
  options.profile.nic_queue = 1ns;
  Pair pair(options);
  const Second second = Second::qp(pair);
  for (int count = 0; count < 100; ++count) second.write(kMtu);
  pair.write_packets(1000);
  const std::vector<Sent> sent = pair.take_data();
  EXPECT_THAT(sent, SizeIs(105));
  EXPECT_EQ(std::ranges::count(sent, 1000 * kMtu, &Sent::length), 5);
}

TEST(Latency, HintsFavourTheNearestToFinishingAndStarveNobody) {
  FairShare share;
  std::array<FairShare::Member, 10> senders;
  for (uint8_t urgency = 0; FairShare::Member & each : senders) {
    share.rank(each, ++urgency);
    share.on_data(each, 1, 1ms);
  }
  const auto hint = [&](const FairShare::Member& each) { return share.hint_for(each, 800, 1ms); };
  EXPECT_THAT(column(senders, hint), ElementsAre(800, 400, 200, 100, 50, 25, 13, 7, 4, 4));

  share.rank(senders[9], 1);
  EXPECT_EQ(hint(senders[9]), 600);
  EXPECT_EQ(hint(senders[1]), 200);

  std::array<FairShare::Member, 10> unranked;
  for (FairShare::Member& each : unranked) share.on_data(each, 1, 1ms);
  EXPECT_EQ(hint(unranked[0]), 40);
  EXPECT_EQ(hint(senders[1]), 100);
}

TEST(Latency, AReceiverRanksByWhatAWriteHasLeft) {
  Pair pair(with("latency"));
  const Second second = Second::qp(pair);
  std::map<uint32_t, uint16_t> hints;
  pair.tamper = [&](const Flight& flight) {
    if (flight.ack()) hints[flight.ack()->connection.destination_qp] = flight.ack()->permitted_gbps;
  };
  pair.write_packets(1000);
  pair.run_for(12us);
  second.write(400 * kMtu);
  pair.run_for(20us);
  EXPECT_EQ(hints[second.requester.qp->number()], 100);
  EXPECT_EQ(hints[pair.requester.qp->number()], 50);
}

TEST(Latency, TheWindowComesBackAtOnceWithTheGrant) {
  Pair pair(with("latency"));
  uint16_t granted = 100;
  pair.tamper = [&](Flight& flight) {
    std::optional<wire::Ack> ack = flight.ack();
    if (!ack) return;
    ack->permitted_gbps = granted;
    flight.bytes = encode(*ack);
    flight.bytes.resize(flight.bytes.size() + wire::kMcrcBytes);
    wire::seal(flight.bytes);
  };
  pair.stream_for(300us);
  const uint32_t full = pair.window().qwnd();
  ASSERT_GT(full, 90);
  granted = 1;
  pair.stream_for(100us);
  EXPECT_EQ(pair.window().qwnd(), 1);
  granted = 100;
  pair.stream_for(20us);
  EXPECT_GE(pair.window().qwnd(), full - 2);
}

TEST(FixedWindow, IsOneMebibyteAtAnyMtuWhateverIsLostOrMarked) {
  for (const uint32_t mtu : {1024, 4096}) {
    TestBed::Options options = with("fixed-window");
    options.mtu = mtu;
    options.capacity_gbps = 1;
    Pair pair(options);
    pair.faults = {.loss = 0.1, .mark = 0.5};
    for (int count = 0; count < 20; ++count)
      pair.requester.write(pair.local.whole(), pair.remote.whole());
    pair.run_for(30us);
    ASSERT_TRUE(pair.run_until([&] {
      EXPECT_EQ(pair.window().qwnd(), (1 << 20) / mtu);
      return pair.requester.sends.size() == 20 || testing::Test::HasFailure();
    }));
    EXPECT_TRUE(pair.arrived(1 << 20));
  }
}

/// A queue that neither marks nor drops, in front of a link slower than the hosts'.
class Swift : public testing::Test {
 protected:
  void narrow_to(Nanos packet_time) {
    pair_.tamper = [this, packet_time](Flight& flight) {
      if (!flight.data()) return;
      free_at_ = std::max(free_at_, pair_.now) + packet_time;
      flight.delay = free_at_ - pair_.now;
    };
  }

  Pair pair_{with("swift")};
  Nanos free_at_{};
};

TEST_F(Swift, HoldsAQueueNearItsTargetWithNoMarks) {
  narrow_to(400ns);
  pair_.stream_for(1ms);
  Nanos longest{};
  size_t packets = 0;
  for (int sample = 0; sample < 200; ++sample) {
    packets += pair_.stream_for(10us).size();
    longest = std::max(longest, free_at_ - pair_.now);
  }
  // The hint alone would allow 150 packets: a queue of 52 us. The target is 4 us and a little.
  EXPECT_LT(longest, 8us);
  EXPECT_GT(packets, 0.95 * (2ms / 400ns));
}

TEST_F(Swift, PacesBelowOnePacketWhileTheDelayStaysAndThenRecovers) {
  pair_.stream_for(200us);
  pair_.tamper = [](Flight& flight) { flight.delay = flight.data() ? 100us : 0us; };
  pair_.stream_for(10ms);
  EXPECT_EQ(pair_.window().qwnd(), 1);
  // A tenth of a packet in the longest round trip that is tolerated: 8 us and six omegas.
  EXPECT_NEAR(pair_.stream_for(10ms).size(), 10ms / 320us, 2);

  pair_.tamper = nullptr;
  pair_.stream_for(10ms);
  EXPECT_EQ(pair_.window().rate_limit_gbps(), 0);
  EXPECT_GT(pair_.window().qwnd(), 90);
}

TEST_F(Swift, AHostThatOftenStallsIsNotPacedToAStandstill) {
  static constexpr Nanos kPeriod = 200us;
  static constexpr Nanos kStall = 150us;
  pair_.stream_for(200us);
  pair_.tamper = [this](Flight& flight) {
    flight.delay = std::max(kStall - pair_.now % kPeriod, 0ns);
  };
  pair_.stream_for(10ms);
  const size_t round_trips = 10ms / kPeriod * (kPeriod - kStall) / 8us;
  EXPECT_GT(pair_.stream_for(10ms).size(), round_trips);
}

TEST_F(Swift, FillsALongPathInTensOfRoundTrips) {
  const auto packets_sent_by = [](const char* profile) {
    Pair::Options options = with(profile);
    options.one_way = 50us;
    Pair pair(options);
    pair.stream_for(30 * 100us);
    return static_cast<double>(pair.stream_for(10 * 100us).size());
  };
  // The path holds 1,160 packets, and the first window is a tenth of that.
  const double full = packets_sent_by("default");
  ASSERT_GT(full, 10 * 1000);
  EXPECT_GT(packets_sent_by("swift"), 0.98 * full);
}

TEST_F(Swift, IgnoresMarksAndRandomLossButNotABurst) {
  pair_.faults = {.loss = 0.02, .mark = 0.5};
  pair_.stream_for(2ms);
  EXPECT_GT(pair_.window().qwnd(), 80);
  pair_.faults = {.loss = 0.5};
  pair_.stream_for(2ms);
  EXPECT_LT(pair_.window().qwnd(), 40);
}

class Programmable : public testing::Test {
 protected:
  static Pair::Options running(std::function<void(braid_cc_qp&)> body) {
    static std::function<void(braid_cc_qp&)> current;
    static const braid_cc_algorithm algorithm{BRAID_CC_VERSION, "test",
                                              [](braid_cc_qp* qp) { current(*qp); }};
    current = std::move(body);
    Pair::Options options = baseline(8);
    options.profile.algorithm = &algorithm;
    return options;
  }

  static void take_over(braid_cc_qp& qp) {
    qp.parameters->epsilon = qp.parameters->beta = qp.parameters->lambda = 0;
  }
};

TEST_F(Programmable, ReadsEverySignalAndEachEventOnce) {
  const auto add = [](std::array<uint64_t, 4>& total, const braid_cc_events& events) {
    total = {total[0] + events.delivered, total[1] + events.marked, total[2] + events.retransmitted,
             total[3] + events.timed_out};
  };
  std::array<uint64_t, 4> of_qp{};
  std::array<uint64_t, 4> of_flows{};
  Pair pair(running([&](braid_cc_qp& qp) {
    add(of_qp, qp.events);
    uint32_t windows = 0;
    uint32_t in_flight = 0;
    for (uint32_t id = 0; id < qp.flow_count; ++id) {
      braid_cc_flow flow;
      qp.read_flow(&qp, id, &flow);
      add(of_flows, flow.events);
      windows += flow.fwnd;
      in_flight += flow.in_flight;
      EXPECT_TRUE(flow.srtt_ns >= 8000 || flow.events.delivered == 0);
    }
    EXPECT_EQ(windows, qp.qwnd);
    EXPECT_EQ(in_flight, qp.in_flight);
    EXPECT_EQ(qp.target_gbps, 100);
    EXPECT_NEAR(qp.min_rtt_ns, 8100, 100);
    EXPECT_NEAR(qp.srtt_ns, 9000, 1000);
    EXPECT_LE(qp.mdev_ns, qp.srtt_ns);

    auto& remembered_time = *static_cast<uint64_t*>(qp.state);
    EXPECT_EQ(std::exchange(remembered_time, qp.now_ns), qp.last_evaluation_ns);
    qp.counters[63] = std::max(qp.counters[63], qp.backlog);
  }));
  pair.faults = {.loss = 0.05, .mark = 0.05};
  pair.write_packets(1000);
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  pair.faults = {};
  pair.run_for(100us);
  pair.write_packets(1);
  ASSERT_TRUE(pair.await_sends(pair.requester, 2));

  const Counters& counted = pair.counted_by_a();
  EXPECT_THAT(of_qp, ElementsAre(1001, testing::Gt(25), counted.tx_retransmits,
                                 counted.tx_timeout_retransmits));
  EXPECT_GT(counted.tx_timeout_retransmits, 0);
  EXPECT_EQ(of_flows, of_qp);
  EXPECT_THAT(counted.algorithm[63], testing::AllOf(testing::Gt(800), testing::Lt(1000)));
}

TEST_F(Programmable, CanFixTheWindowAgainstMarksAndLoss) {
  std::vector<uint32_t> seen;
  Pair pair(running([&](braid_cc_qp& qp) {
    take_over(qp);
    seen.push_back(std::exchange(qp.qwnd, 50));
  }));
  pair.faults = {.loss = 0.02, .mark = 0.5};
  pair.stream_for(500us);
  ASSERT_GT(seen.size(), 20);
  // One packet of window may be on its way from a marked flow to another.
  EXPECT_THAT(std::vector(seen.begin() + 1, seen.end()), Each(testing::AnyOf(49, 50)));
}

TEST_F(Programmable, CanSetEachFlowsWindow) {
  Pair pair(running([](braid_cc_qp& qp) {
    take_over(qp);
    for (uint32_t id = 0; id < qp.flow_count; ++id)
      qp.set_fwnd(&qp, id, id == 2 ? 30 : id == 5 ? 10 : 0);
  }));
  pair.stream_for(100us);
  const std::vector<Sent> sent = pair.stream_for(500us);
  EXPECT_EQ(pair.window().qwnd(), 40);
  EXPECT_NEAR(share(sent, &Sent::flow, 2), 0.75, 0.02);
  EXPECT_NEAR(share(sent, &Sent::flow, 5), 0.25, 0.02);
}

TEST_F(Programmable, CanRetuneTheHintAndLimitTheRate) {
  Pair pair(running([](braid_cc_qp& qp) {
    qp.parameters->gamma = 2;
    qp.parameters->omega_ns = 32'000;
    qp.parameters->rate_limit_gbps = 10;
  }));
  pair.stream_for(100us);
  EXPECT_NEAR(static_cast<double>(pair.stream_for(1ms).size()) * 8 * 1076 / 1e6, 10, 0.2);
  EXPECT_NEAR(pair.window().qwnd_max(), 2 * 100 * 40'100 / 8192.0, 10);
}

}  // namespace
}  // namespace braid::test
