// The baseline algorithm (6.1) and the receiver's hint (6.3).

#include <deque>
#include <numeric>

#include "test/transport/pair.h"

namespace braid::test {
namespace {

/// One acknowledgment for the oldest packets in flight, which are on one flow.
struct News {
  size_t packets = 1;
  uint8_t marked = 0;
  uint16_t hint = 0;
  Nanos rtt = 8us;
};

Pair::Options starting_at(uint32_t qwnd, uint32_t flows = 1) {
  Pair::Options options = baseline(flows);
  options.profile.initial_qwnd = qwnd;
  options.profile.omega = 192ns;  // With a round trip of 8 us, each Gb/s of hint is one packet.
  return options;
}

/// A sender with endless data whose every acknowledgment is the test's. Its clock stands still.
class Driven : public Pair {
 public:
  explicit Driven(const Options& driven_options) : Pair(driven_options) {
    skip(10ms);  // The connection must be older than any round trip that the test makes up.
    for (int i = 0; i < 50; ++i) write_packets(1000);
    keep(take_data());
  }

  /// Returns how many packets the sender sends in response.
  size_t ack(const News& news = {}) {
    wire::Ack made = ack_through(in_flight.at(news.packets - 1));
    in_flight.erase(in_flight.begin(), in_flight.begin() + news.packets);
    made.ce_count = news.marked;
    made.permitted_gbps = news.hint;
    made.echoed_timestamp = (now - news.rtt).count();
    const size_t sent = keep(answer(made));
    const std::vector<uint16_t> each = windows();
    EXPECT_EQ(std::reduce(each.begin(), each.end(), 0U), qwnd());
    return sent;
  }

  size_t ack_each(size_t count, const News& news = {}) {
    size_t sent = 0;
    for (; count > 0; --count) sent += ack(news);
    return sent;
  }

  uint32_t qwnd() const { return window().qwnd(); }
  std::vector<uint16_t> windows() const { return column(sender().flows(), &TxFlow::window); }

  std::deque<Sent> in_flight;

 private:
  size_t keep(const std::vector<Sent>& sent) {
    in_flight.insert(in_flight.end(), sent.begin(), sent.end());
    return sent.size();
  }
};

TEST(FastStart, PutsABurstOnEachFlowAndThenGoesRoundAsInFigure6_2) {
  Pair pair(baseline(8));
  pair.write_packets(42);
  std::vector<std::vector<uint16_t>> posns(8);
  for (const Sent& sent : pair.take_data()) posns.at(sent.flow).push_back(sent.posn);
  EXPECT_THAT(posns[0], ElementsAre(0, 1, 2, 3, 32, 40));
  EXPECT_THAT(posns[1], ElementsAre(4, 5, 6, 7, 33, 41));
  EXPECT_THAT(posns[7], ElementsAre(28, 29, 30, 31, 39));
  EXPECT_EQ(pair.window().qwnd(), 42);
}

TEST(FastStart, EndsAtTheInitialQwndAndEachFlowWaitsForItsOwnAcknowledgment) {
  Pair::Options options = starting_at(230, 8);
  options.profile.fast_start_burst = 100;
  Driven pair(options);
  EXPECT_THAT(pair.windows(), ElementsAre(100, 100, 30));
  pair.in_flight.erase(pair.in_flight.begin(), pair.in_flight.begin() + 100);
  EXPECT_EQ(pair.ack({.packets = 3}), 3);
  EXPECT_EQ(pair.in_flight.back().flow, 1);
}

TEST(FastStart, SurvivesASmallExchangeButNotAMarkOrSilence) {
  const auto next_flight = [](const std::function<void(Pair&, const Sent&)>& between) {
    Pair pair(baseline());
    pair.write_packets(4);
    between(pair, pair.take_data().back());
    pair.write_packets(100);
    return pair.take_data().size();
  };
  const auto acknowledge = [](uint8_t marks, uint32_t pending) {
    return [=](Pair& pair, const Sent& last) {
      pair.skip(8us);
      if (pending > 0) pair.write_packets(pending);
      wire::Ack ack = pair.ack_through(last);
      ack.ce_count = marks;
      pair.inject(pair.a, {encode(ack)});
    };
  };
  EXPECT_EQ(next_flight(acknowledge(0, 0)), 100);
  EXPECT_EQ(next_flight(acknowledge(1, 0)), 3);
  EXPECT_EQ(next_flight(acknowledge(0, 1)), 5);
  EXPECT_EQ(next_flight(
                [](Pair& pair, const Sent&) { pair.skip(pair.options.profile.default_rtt - 1us); }),
            100);
  EXPECT_EQ(next_flight(
                [](Pair& pair, const Sent&) { pair.skip(pair.options.profile.default_rtt + 1us); }),
            0);
}

TEST(FastStart, BeginsAgainAfterTheIdleIntervalWithItsRttAndFsns) {
  for (const Nanos idle : {500us, 2000us}) {
    Pair::Options options = baseline();
    options.profile.fast_start_idle = 1ms;
    Pair pair(options);
    pair.faults.mark = 1;
    pair.write_packets(1000);
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    const Nanos rtt = pair.window().rtt().smoothed();
    pair.run_for(idle);

    pair.write_packets(100);
    const std::vector<Sent> sent = pair.take_data();
    EXPECT_EQ(sent.size(), idle > 1ms ? 100 : 1);
    EXPECT_GT(sent.at(0).fsn, 0);
    EXPECT_EQ(pair.window().rtt().smoothed(), rtt);
    pair.faults.mark = 0;
    ASSERT_TRUE(pair.await_sends(pair.requester, 2));
  }
}

TEST(Baseline, GainsEpsilonForEachWindowAcknowledged) {
  for (const float epsilon : {1.0F, 4.0F}) {
    Pair::Options options = starting_at(16);
    options.profile.epsilon = epsilon;
    Driven pair(options);
    pair.ack();  // It lifts QWND_max from the initial window.
    pair.ack();
    EXPECT_EQ(pair.window().exact_qwnd(), 16 + epsilon / 16);
    pair.ack_each(static_cast<size_t>(16 / epsilon) - 2);
    EXPECT_EQ(pair.qwnd(), 16);
    EXPECT_EQ(pair.ack(), 2);
    EXPECT_EQ(pair.qwnd(), 17);
  }
}

TEST(Baseline, GainsOnlyAPacketForEachWhenEpsilonExceedsQwnd) {
  Pair::Options options = starting_at(4);
  options.profile.epsilon = 100;
  Driven pair(options);
  pair.ack();
  pair.ack_each(10);
  EXPECT_EQ(pair.qwnd(), 14);
}

TEST(Baseline, GainsNothingUnlessWindowLimited) {
  Pair pair(baseline(1));
  pair.faults.mark = 1;
  pair.write_packets(16);
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  pair.faults.mark = 0;
  for (size_t i = 2; i < 100; ++i) {
    pair.write_packets(2);
    ASSERT_TRUE(pair.await_sends(pair.requester, i));
  }
  EXPECT_EQ(pair.window().exact_qwnd(), 8);
}

TEST(Baseline, StopsAtQwndMaxAndFwndMax) {
  Pair::Options options = starting_at(16);
  options.profile.epsilon = 100;
  Driven hinted(options);
  hinted.ack_each(100, {.hint = 30});
  EXPECT_EQ(hinted.qwnd(), 30);
  EXPECT_GT(hinted.counted_by_a().qwnd_max_reached, 0);

  options.gbps = 400;
  for (const uint32_t limit : {64, 128, 256}) {
    options.profile.fwnd_max = limit;
    Driven pair(options);
    pair.ack_each(600);
    EXPECT_THAT(pair.in_flight, SizeIs(limit));
  }
}

TEST(Baseline, LosesBetaForEachMark) {
  for (const float beta : {0.125F, 0.5F, 1.0F}) {
    Pair::Options options = starting_at(32);
    options.profile.beta = beta;
    Driven pair(options);
    pair.ack_each(2, {.packets = 8, .marked = 8});
    EXPECT_EQ(pair.window().exact_qwnd(), 32 - 16 * beta);
  }
}

TEST(Baseline, LosesLambdaForEachLossWhileSackedPacketsLeaveTheWindow) {
  for (const float lambda : {0.5F, 1.0F}) {
    Pair::Options options = starting_at(32);
    options.profile.lambda = lambda;
    Driven pair(options);
    pair.skip(8us);
    const std::vector<Sent> sent =
        pair.answer(pair.sack(pair.in_flight[7], 0xffff, {2, 3, 4, 5, 6, 7}));
    EXPECT_EQ(pair.window().exact_qwnd(), 32 - 2 * lambda);
    EXPECT_THAT(fsns(sent), ElementsAre(0, 1, 32, 33, 34, 35));
  }
}

TEST(Baseline, KeepsQwndMinAndAFlowToCarryIt) {
  for (const uint32_t least : {1, 6}) {
    Pair::Options options = starting_at(16, 4);
    options.profile.qwnd_min = least;
    Driven pair(options);
    pair.ack_each(100, {.marked = 1});
    EXPECT_EQ(pair.qwnd(), least);
    EXPECT_THAT(pair.in_flight, SizeIs(least));
    EXPECT_GT(pair.counted_by_a().qwnd_min_reached, 0);
  }
}

TEST(Baseline, AMarkedFlowClosesAndTheOthersClaimWhatItGaveUp) {
  Pair::Options options = starting_at(12, 3);
  options.profile.epsilon = 0;
  options.profile.average_window = 64;
  Driven pair(options);
  for (int i = 0; i < 100; ++i) pair.ack({.marked = pair.in_flight[0].flow == 1});
  EXPECT_EQ(pair.windows()[1], 0);
  EXPECT_GT(pair.windows()[0] + pair.windows()[2], 8);
  EXPECT_EQ(share(pair.in_flight, &Sent::flow, 1), 0);
}

TEST(Baseline, ASlowFlowSkipsItsIncreaseUnlessThatIsDisabled) {
  for (const bool skip : {true, false}) {
    Pair::Options options = starting_at(8, 2);
    options.profile.skip_slow_flows = skip;
    options.profile.epsilon = 4;
    options.profile.average_window = 64;
    Driven pair(options);
    for (int i = 0; i < 100; ++i) pair.ack({.rtt = pair.in_flight[0].flow == 1 ? 20us : 8us});
    EXPECT_EQ(pair.windows()[1] == 4, skip);
    EXPECT_GT(pair.qwnd(), 12);
  }
}

TEST(Baseline, BootstrapsTheLowestUnusedFlowAsTheWindowGrows) {
  Pair::Options options = starting_at(4, 256);
  options.profile.average_window = 8;
  Driven pair(options);
  const auto grow_to = [&](uint32_t qwnd) {
    for (int i = 0; i < 1000 && pair.qwnd() < qwnd; ++i) pair.ack();
    return pair.windows();
  };
  EXPECT_THAT(grow_to(17), ElementsAre(17));
  EXPECT_THAT(grow_to(18), ElementsAre(17, 1));
  EXPECT_THAT(grow_to(21), ElementsAre(17, 4));
  EXPECT_THAT(grow_to(29), ElementsAre(testing::_, testing::_, 4));
}

TEST(Baseline, KeepsFlowsSmallUntilThereAreEnoughToSpray) {
  Pair::Options options = starting_at(4, 256);
  options.profile.average_window = 64;
  options.profile.spraying_flows = 3;
  Driven pair(options);
  for (int i = 0; i < 10'000 && pair.qwnd() < 60; ++i) pair.ack();
  EXPECT_EQ(pair.qwnd(), 60);
  EXPECT_EQ(pair.windows().size(), 3);
}

TEST(Turns, AQpWhoseWindowInterruptedItsTurnFinishesItAndThenWaits) {
  Pair::Options options = starting_at(2);
  options.profile.epsilon = 0;
  options.turn_packets = 4;
  Pair pair(options);
  pair.write_packets(100);
  const auto answer_beside_a_newcomer = [&](const Sent& newest) {
    Endpoint& newcomer = pair.a.add_qp();
    pair.connect(newcomer, pair.b.add_qp());
    newcomer.write(pair.local.whole(), pair.remote.whole());
    pair.a.engine.settle();
    return pair.answer(pair.ack_through(newest));
  };
  const auto own = testing::Field(&Sent::connection,
                                  Field(&wire::Connection::source_qp, pair.requester.qp->number()));

  const std::vector<Sent> second = answer_beside_a_newcomer(pair.take_data().at(1));
  ASSERT_THAT(second, ElementsAre(own, own, Not(own), Not(own)));
  EXPECT_THAT(answer_beside_a_newcomer(second[1]), ElementsAre(Not(own), Not(own), own, own));
}

TEST(Hint, SetsQwndMaxFromGammaOmegaAndTheSendersOwnCapacity) {
  const auto qwnd_max = [](uint16_t hint, float gamma, Nanos omega, uint32_t qwnd_min = 1) {
    Pair::Options options = starting_at(16);
    options.profile.gamma = gamma;
    options.profile.omega = omega;
    options.profile.qwnd_min = qwnd_min;
    Driven pair(options);
    pair.ack({.hint = hint});
    return pair.window().qwnd_max();
  };
  EXPECT_EQ(qwnd_max(40, 1, 0us), 39);  // 40 Gb/s for 8 us is 320,000 bits.
  EXPECT_EQ(qwnd_max(40, 2, 0us), 78);
  EXPECT_EQ(qwnd_max(40, 1, 4us), 58);
  EXPECT_EQ(qwnd_max(800, 1, 0us), 97);
  EXPECT_EQ(qwnd_max(0, 1, 0us), 97);
  EXPECT_EQ(qwnd_max(1, 1, 0us, 3), 3);
}

TEST(Hint, IsReachedByWaitingAndThenByRateHalvingWhateverTheMarks) {
  for (const uint8_t marked : {0, 1}) {
    Driven pair(starting_at(60));
    pair.ack({.hint = 20});
    EXPECT_EQ(pair.qwnd(), 60) << "the new limit applies from the next acknowledgment";
    EXPECT_EQ(pair.ack_each(20, {.marked = marked, .hint = 20}), 0);
    EXPECT_EQ(pair.qwnd(), 40);
    EXPECT_EQ(pair.ack_each(40, {.marked = marked, .hint = 20}), 20);
    EXPECT_EQ(pair.qwnd(), 20);
    EXPECT_EQ(pair.counted_by_a().hint_reductions, 40);
  }
}

TEST(Hint, LeavesLowFlowsTheirFloorAndClosesHighOnes) {
  Driven protected_flows(starting_at(16, 4));
  protected_flows.ack_each(300, {.hint = 4});
  EXPECT_THAT(protected_flows.windows(), ElementsAre(2, 2, 2, 2));

  Pair::Options options = starting_at(16, 8);
  options.profile.fast_start_burst = 2;
  options.profile.fwnd_floor = 4;
  Driven pair(options);
  pair.ack_each(300, {.hint = 4});
  EXPECT_THAT(pair.windows(), ElementsAre(2, 2, 0, 0, 0, 0, 0, 0));
  EXPECT_EQ(pair.counted_by_a().hint_closed_flows, 6);
}

TEST(Hint, IsAFairShareAmongThoseWhoWantMore) {
  Pair pair;
  std::vector<wire::DataPacket> packets;
  for (uint32_t peer = 1; peer <= 3; ++peer) {
    QueuePair& qp = *pair.b.add_qp().qp;
    pair.connect(pair.b, qp, peer);
    packets.push_back(pair.write_packet(0, 0, 9 * kMtu));
    packets.back().connection = {0, qp.number(), peer};
    packets.back().fsn = 0;
  }
  const auto hint_for = [&](size_t sender, uint32_t desired_gbps) {
    wire::DataPacket& packet = packets[sender];
    packet.desired_gbps = desired_gbps;
    const uint16_t hint = pair.offer({packet}).at(0).permitted_gbps;
    packet.posn = ++packet.fsn;
    return hint;
  };
  EXPECT_EQ(hint_for(0, 100), 100);
  EXPECT_EQ(hint_for(1, 100), 50);
  EXPECT_EQ(hint_for(2, 100), 34);
  hint_for(1, 0);
  EXPECT_EQ(hint_for(0, 100), 50);
  pair.skip(1s);
  EXPECT_EQ(hint_for(0, 100), 100);
}

TEST(Hint, CountsWorkingPlanesAndIsCappedByWhatTheReceiverCanProcess) {
  Pair pair({.planes = 4, .capacity_gbps = 250});
  EXPECT_EQ(pair.offer({pair.write_packet(0, 0, 8)}).at(0).permitted_gbps, 250);
  pair.b.engine.set_link(1, false);
  pair.b.engine.set_drained(2, true);
  EXPECT_EQ(pair.offer({pair.write_packet(1, 0, 8)}).at(0).permitted_gbps, 200);
}

TEST(Hint, BringsEitherProfileToTheReceiversRate) {
  for (const char* name : {"baseline", "default"}) {
    Pair::Options options{.capacity_gbps = 25, .profile = *builtin_profile(name, kIdealHost)};
    options.profile.omega = 0us;
    options.profile.tx_flows = 8;
    Pair pair(options);
    pair.stream_for(500us);
    EXPECT_NEAR(static_cast<double>(pair.stream_for(1ms).size()) * 8 * kMtu / 1e6, 25, 2.5) << name;
  }
}

TEST(Hint, TheDesiredRateFollowsTheWindowAndIsZeroNearTheEnd) {
  Driven driven(starting_at(40));
  EXPECT_EQ(driven.in_flight.front().desired_gbps, 100);
  driven.ack();
  EXPECT_EQ(driven.in_flight.back().desired_gbps, 40);

  for (const auto& [rtt, clamped] : {std::pair(900us, 1), std::pair(1us, 100)}) {
    Driven extreme(starting_at(40));
    extreme.ack({.rtt = rtt});
    EXPECT_EQ(extreme.in_flight.back().desired_gbps, clamped);
  }

  Pair pair(starting_at(40));
  pair.write_packets(50);
  const std::vector<Sent> sent = pair.take_data();
  EXPECT_GT(sent.at(20).desired_gbps, 0);
  EXPECT_EQ(sent.at(30).desired_gbps, 0);
}

TEST(DefaultProfile, KeepsItsRateUnderRandomLossButYieldsToMarks) {
  const auto packets = [](const char* profile, Faults faults) {
    Pair pair({.profile = *builtin_profile(profile, kIdealHost)});
    pair.faults = faults;
    pair.stream_for(500us);
    return static_cast<double>(pair.stream_for(1ms).size());
  };
  const double lossless = packets("default", {});
  EXPECT_GT(lossless, 10'000);
  EXPECT_GT(packets("default", {.loss = 0.05}), 0.75 * lossless);
  EXPECT_LT(packets("baseline", {.loss = 0.05}), 0.4 * lossless);
  EXPECT_LT(packets("default", {.mark = 1}), 0.4 * lossless);
}

/// Lets a test's lambda be the profile's algorithm.
}  // namespace
}  // namespace braid::test
