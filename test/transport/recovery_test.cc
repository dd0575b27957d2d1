// How a sender asks for acknowledgments, which it believes, and what it sends again.

#include <set>

#include "test/transport/pair.h"

namespace braid::test {
namespace {

/// The packets of one write, a round trip after they were sent.
std::vector<Sent> first_flight(Pair& pair, uint32_t packets) {
  pair.write_packets(packets);
  std::vector<Sent> sent = pair.take_data();
  EXPECT_THAT(sent, SizeIs(packets));
  pair.skip(8us);
  return sent;
}

/// How long the next retransmission takes to come, to the microsecond.
int64_t microseconds_to_resend(Pair& pair) {
  const Nanos start = pair.now;
  EXPECT_THAT(column(pair.await_data(), &Sent::retransmission), ElementsAre(true));
  return (pair.now - start) / 1us;
}

TEST(AckRequest, IsSetInFastStartAndAtTheEndOfEachWindow) {
  Pair::Options options = baseline(1);
  options.profile.initial_qwnd = 64;
  Pair pair(options);
  pair.write_packets(500);
  const std::vector<Sent> first = pair.take_data();
  EXPECT_TRUE(first.front().ack_request);
  EXPECT_TRUE(first.back().ack_request);

  pair.skip(8us);
  const std::vector<Sent> second = pair.answer(pair.ack_through(first.at(49)));
  ASSERT_THAT(second, SizeIs(50));
  EXPECT_TRUE(second.back().ack_request);
  EXPECT_LT(share(second, &Sent::ack_request, true), 0.2);
}

TEST(AckRequest, IsSetOnEveryPacketOfASmallWindow) {
  Pair::Options options = baseline(1);
  options.profile.fwnd_max = 4;
  EXPECT_THAT(column(Pair(options).stream_for(200us), &Sent::ack_request), Each(true));
}

TEST(AckRequest, LeavesNoFlowWaitingAtTheEndOfAMessage) {
  Pair pair(baseline());
  std::mt19937 random(1);
  for (size_t i = 1; i <= 60; ++i) {
    pair.requester.write(pair.local.sge(0, 1 + random() % (500 * kMtu)), pair.remote.whole());
    ASSERT_TRUE(pair.await_sends(pair.requester, i));
  }
  EXPECT_EQ(pair.counted_by_a().tx_retransmits, 0);
}

TEST(AckRequest, LeavesNoFlowWaitingAtTheEndOfATurnAndSparesMostOfIt) {
  Pair::Options options = baseline(4);
  options.turn_packets = 64;
  options.poll_interval = 20us;
  Pair pair(options);
  Endpoint& other = pair.a.add_qp();
  pair.connect(other, pair.b.add_qp());
  for (int i = 0; i < 100; ++i) other.write(pair.local.sge(0, 500 * kMtu), pair.remote.whole());
  pair.stream_for(500us);
  const std::vector<Sent> sent = pair.stream_for(500us);

  int turns = 0;
  std::set<uint16_t> waiting;
  for (size_t i = 0; i + 1 < sent.size(); ++i) {
    waiting.insert(sent[i].connection.flow);
    if (sent[i].ack_request) waiting.erase(sent[i].connection.flow);
    if (sent[i].connection.source_qp == sent[i + 1].connection.source_qp) continue;
    ++turns;
    ASSERT_THAT(waiting, testing::IsEmpty()) << "at packet " << i;
  }
  EXPECT_GT(turns, 10);
  EXPECT_LT(share(sent, &Sent::ack_request, true), 0.5);
}

TEST(AckRequest, IsSetOnDataThatWasRefused) {
  Pair::Options options = baseline(1);
  options.profile.initial_qwnd = 64;
  Pair pair(options);
  pair.requester.send(pair.local.sge(0, 64 * kMtu));
  pair.requester.send({});
  for (const Sent& sent : pair.take_data()) pair.answer(pair.nak(sent, AckStatus::kBrnr, 10us));
  const std::vector<Sent> probe = pair.await_data();
  ASSERT_THAT(column(probe, &Sent::ack_request), ElementsAre(true));
  pair.skip(8us);
  const std::vector<Sent> rest = pair.answer(pair.ack_through(probe[0]));
  ASSERT_GT(rest.size(), 60);
  EXPECT_THAT(column(rest, &Sent::ack_request), Each(true));
}

TEST(AckAcceptance, NothingOfADiscardedAcknowledgmentIsApplied) {
  Pair pair(baseline(1));
  const std::vector<Sent> sent = first_flight(pair, 10);
  pair.answer(pair.ack_through(sent[3]));
  const uint32_t qwnd = pair.window().qwnd();
  const auto offer = [&](uint16_t cumulative, uint16_t max, uint16_t cdmsn = 0xffff,
                         uint16_t flow = 0) {
    wire::Ack ack = pair.ack_through(sent[9]);
    ack.connection.flow = flow;
    ack.cumulative_fsn = cumulative;
    ack.max_fsn = max;
    ack.cdmsn = cdmsn;
    ack.ce_count = 9;
    ack.permitted_gbps = 1;
    pair.answer(ack);
    EXPECT_EQ(pair.sender().outstanding(), 6);
    EXPECT_EQ(pair.window().qwnd(), qwnd);
    EXPECT_EQ(pair.window().target_gbps(), 100);
  };
  offer(2, 3);
  offer(10, 10);
  offer(5, 10);
  offer(0, 0, 0xffff, 1);
  offer(8, 6);
  offer(9, 9, 1);
  const Counters& counters = pair.counted_by_a();
  EXPECT_EQ(counters.rx_acks, 1);
  EXPECT_EQ(counters.rx_acks_unsent_fsn, 3);
  EXPECT_EQ(counters.rx_acks_inverted, 1);
  EXPECT_EQ(counters.rx_acks_unsent_msn, 1);
}

TEST(AckAcceptance, AnOldOneIsDiscardedOnlyIfTheFsnMayHaveWrapped) {
  Pair pair({.mtu = 256, .poll_interval = 2us, .profile = baseline(1).profile});
  const auto old_timestamp = static_cast<uint32_t>(pair.now.count());
  const auto is_accepted = [&] {
    pair.write_packets(1);
    wire::Ack ack = pair.ack_through(pair.take_data().at(0));
    ack.cdmsn = pair.responder.tag->cdmsn();
    ack.echoed_timestamp = old_timestamp;
    pair.answer(ack);
    return pair.sender().outstanding() == 0;
  };
  for (size_t i = 1; i <= 13; ++i) {
    pair.write_packets(4096);
    ASSERT_TRUE(pair.await_sends(pair.requester, i));
  }
  EXPECT_FALSE(is_accepted());
  EXPECT_EQ(pair.counted_by_a().rx_acks_too_old, 1);

  Pair stalled(baseline(1));
  const std::vector<Sent> sent = first_flight(stalled, 2);
  stalled.answer(stalled.ack_through(sent[0]));
  stalled.skip(50ms);
  stalled.answer(stalled.ack_through(sent[1]));
  EXPECT_THAT(stalled.requester.send_statuses(), ElementsAre(Status::kSuccess));
}

TEST(AckAcceptance, ACdmsnAloneCompletesNothing) {
  Pair pair(baseline(1));
  const std::vector<Sent> sent = first_flight(pair, 2);
  wire::Ack ack = pair.ack_through(sent[0]);
  ack.cdmsn = 0;
  pair.answer(ack);
  EXPECT_THAT(pair.requester.sends, IsEmpty());
  pair.answer(pair.ack_through(sent[1]));
  EXPECT_THAT(pair.requester.sends, SizeIs(1));
}

TEST(Sack, AHoleIsResentAtOnceOnItsOwnFlow) {
  for (const char* profile : {"baseline", "default"}) {
    Pair pair({.profile = *builtin_profile(profile, kIdealHost)});
    std::optional<Sent> lost;
    std::vector<Sent> resent;
    pair.tamper = [&](Flight& flight) {
      if (!flight.data()) return;
      const Sent sent(flight);
      if (sent.retransmission) resent.push_back(sent);
      flight.dropped = !lost && sent.flow == 2;
      if (flight.dropped) lost = sent;
    };
    pair.write_packets(100);
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    ASSERT_THAT(resent, SizeIs(1)) << profile;
    const Sent& again = resent[0];
    EXPECT_EQ(std::tuple(again.flow, again.fsn, again.posn, again.envelope.source_port),
              std::tuple(lost->flow, lost->fsn, lost->posn, lost->envelope.source_port));
    EXPECT_TRUE(again.ack_request);
    EXPECT_FALSE(again.timeout);
    EXPECT_THAT(again.timestamp - lost->timestamp,
                testing::AllOf(testing::Gt(8000), testing::Lt(12000)));
    EXPECT_EQ(pair.counted_by_a().tx_sack_retransmits, 1);
  }
}

TEST(Sack, ResendsAHoleOnceAndNothingBeyondMaxFsn) {
  Pair::Options options = baseline(1);
  options.profile.lambda = 0.125;
  Pair pair(options);
  const std::vector<Sent> sent = first_flight(pair, 20);
  EXPECT_THAT(fsns(pair.answer(pair.sack(sent[4], 1, {3, 4}))), ElementsAre(2));
  EXPECT_THAT(pair.answer(pair.sack(sent[5], 1, {3, 4, 5})), IsEmpty());
  EXPECT_THAT(fsns(pair.answer(pair.sack(sent[8], 1, {3, 4, 5, 8}))), ElementsAre(6, 7));
}

TEST(Sack, CanBeDelayedByAFractionOfTheWindow) {
  Pair::Options options = baseline(1);
  options.profile.sack = SackMode::kDelayed;
  options.profile.reorder_tolerance = 0.25;
  Pair pair(options);
  const std::vector<Sent> sent = first_flight(pair, 16);
  EXPECT_THAT(pair.answer(pair.sack(sent[4], 0xffff, {1, 2, 3, 4})), IsEmpty());
  EXPECT_THAT(fsns(pair.answer(pair.sack(sent[5], 0xffff, {1, 2, 3, 4, 5}))), ElementsAre(0));
}

TEST(Sack, WhenOffOnlySparesReceivedPacketsFromATimeout) {
  Pair::Options options = baseline(1);
  options.profile.sack = SackMode::kOff;
  options.profile.rto_packets = 1000;
  Pair pair(options);
  const std::vector<Sent> sent = first_flight(pair, 5);
  EXPECT_THAT(pair.answer(pair.sack(sent[3], 0, {2, 3})), IsEmpty());
  EXPECT_THAT(fsns(pair.await_data()), ElementsAre(1, 4));
}

TEST(Timeout, ChangesTheSourcePortButNotTheFlowOrFsn) {
  Pair pair(baseline(1));
  const std::vector<Sent> sent = first_flight(pair, 3);
  std::set<uint16_t> ports{sent[0].envelope.source_port};
  for (size_t timeouts = 1; timeouts <= 3; ++timeouts) {
    const std::vector<Sent> resent = pair.await_data();
    ASSERT_THAT(fsns(resent), ElementsAre(0));
    EXPECT_EQ(resent[0].flow, 0);
    EXPECT_TRUE(resent[0].retransmission && resent[0].timeout && resent[0].ack_request);
    EXPECT_EQ(resent[0].timestamp, pair.now.count());
    EXPECT_TRUE(ports.insert(resent[0].envelope.source_port).second);
    EXPECT_EQ(pair.counted_by_a().entropy_changes, timeouts);
    EXPECT_EQ(pair.counted_by_a().tx_timeout_retransmits, timeouts);
  }
}

TEST(Timeout, ResendsTheConfiguredNumberWhateverTheWindow) {
  for (const auto& [configured, expected] :
       {std::pair(1U, 1U), std::pair(5U, 5U), std::pair(UINT32_MAX, 16U)}) {
    Pair::Options options = baseline(1);
    options.profile.rto_packets = configured;
    Pair pair(options);
    first_flight(pair, 16);
    EXPECT_THAT(pair.await_data(), SizeIs(expected));
  }
}

TEST(Timeout, AcknowledgmentsCarryOnFromTheEndOfAPartialBurst) {
  Pair::Options options = baseline(1);
  options.profile.rto_packets = 5;
  Pair pair(options);
  first_flight(pair, 16);
  const std::vector<Sent> burst = pair.await_data();
  pair.skip(8us);
  const std::vector<Sent> more = pair.answer(pair.ack_through(burst.at(4)));
  ASSERT_THAT(more, testing::Not(IsEmpty()));
  EXPECT_EQ(more[0].fsn, 5);
}

TEST(Timeout, IsTheSmoothedRttPlusFourDeviationsAndRhoWithinItsBounds) {
  const auto rto_us = [](Nanos rtt, Nanos offset, Nanos min, Nanos max) {
    Pair::Options options = baseline(1);
    options.profile.rto_offset = offset;
    options.profile.min_rto = min;
    options.profile.max_rto = max;
    Pair pair(options);
    pair.write_packets(1);
    const Sent sample = pair.take_data().at(0);
    pair.skip(rtt);
    pair.answer(pair.ack_through(sample));
    pair.skip(10s);  // Idleness forgets nothing.
    pair.write_packets(1);
    pair.take_data();
    return microseconds_to_resend(pair);
  };
  EXPECT_EQ(rto_us(20us, 7us, 10us, 100ms), 20 + 4 * 10 + 7);
  EXPECT_EQ(rto_us(2us, 0us, 10us, 100ms), 10);
  EXPECT_EQ(rto_us(20us, 0us, 5ms, 100ms), 5000);
  EXPECT_EQ(rto_us(900us, 0us, 10us, 1ms), 1000);
}

TEST(Timeout, StartsWithinTheQpsOwnAndBacksOffAfterTheLinearTries) {
  Pair::Options options = baseline(1);
  options.limits.timeout = 500us;
  options.profile.linear_timeouts = 2;
  Pair pair(options);
  pair.write_packets(1);
  pair.take_data();
  for (const int expected : {500, 500, 500, 1000})
    EXPECT_EQ(microseconds_to_resend(pair), expected);
}

TEST(Timeout, RunsFromTheLastPacketSentOnTheFlow) {
  Pair::Options options = baseline(1);
  options.profile.initial_rto = 100us;
  options.profile.default_rtt = 1ms;
  Pair pair(options);
  first_flight(pair, 1);
  pair.skip(80us);
  pair.write_packets(1);
  pair.take_data();
  EXPECT_EQ(microseconds_to_resend(pair), 100);
}

TEST(Timeout, IsNotPutOffByAnAcknowledgment) {
  Pair pair(baseline(1));
  pair.answer(pair.ack_through(first_flight(pair, 1).at(0)));
  const std::vector<Sent> sent = first_flight(pair, 2);
  pair.skip(30us);
  pair.answer(pair.ack_through(sent.at(0)));
  EXPECT_EQ(8 + 30 + microseconds_to_resend(pair), pair.options.profile.min_rto / 1us);
}

TEST(Timeout, RttSamplesAreSmoothedByTheConfiguredGainsAndCounted) {
  Pair::Options options = baseline(1);
  options.profile.qp_rtt_shift = 2;
  options.profile.flow_rtt_shift = 1;
  Pair pair(options);
  const std::vector<Sent> sent = first_flight(pair, 2);
  pair.answer(pair.ack_through(sent[0]));
  pair.skip(8us + 1ns);
  pair.answer(pair.ack_through(sent[1]));
  EXPECT_EQ(pair.window().rtt().smoothed(), 10us);
  EXPECT_EQ(pair.window().rtt().deviation(), 5us);
  EXPECT_EQ(pair.sender().flows()[0]->rtt.smoothed(), 12us);
  EXPECT_EQ(pair.counted_by_a().rtt_histogram[13], 1);
  EXPECT_EQ(pair.counted_by_a().rtt_histogram[14], 1);
}

TEST(DefaultProfile, NeedsNoTimeoutForALostTailOrALostRetransmission) {
  for (const auto& [posn, losses] : {std::pair(399, 1), std::pair(150, 2)}) {
    Pair pair;
    pair.tamper = [unlucky = posn, left = losses](Flight& flight) mutable {
      flight.dropped = flight.data() && flight.data()->posn == unlucky && left-- > 0;
    };
    pair.write_packets(400);
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    EXPECT_GE(pair.counted_by_a().tx_retransmits, losses);
    EXPECT_EQ(pair.counted_by_a().tx_timeout_retransmits, 0);
  }
}

TEST(DefaultProfile, ProbesLaterWhileThePathHasShownNoLoss) {
  constexpr Nanos kDelay = 300us;
  Pair::Options options;
  options.profile.lossless_probe_delay = kDelay;
  Pair pair(options);
  size_t sends = 0;
  const auto time_of_write = [&](bool is_lost) {
    if (is_lost) pair.drop_once([](const Flight& flight) { return flight.data().has_value(); });
    const Nanos began = pair.now;
    pair.write_packets(1);
    EXPECT_TRUE(pair.await_sends(pair.requester, ++sends));
    return pair.now - began;
  };
  for (int write = 0; write < 100; ++write) time_of_write(false);
  EXPECT_LT(time_of_write(true), kDelay);
  for (int write = 0; write < 128; ++write) time_of_write(false);
  EXPECT_GT(time_of_write(true), kDelay);
  EXPECT_LT(time_of_write(true), kDelay);
}

TEST(DefaultProfile, LearnsToTolerateSwitchesThatSpray) {
  const auto resent_fraction = [](SackMode mode) {
    Pair::Options options;
    options.profile.sack = mode;
    Pair pair(options);
    pair.tamper = [random = std::mt19937(1)](Flight& flight) mutable {
      flight.delay = Nanos(random() % 4000);
    };
    const size_t packets = pair.stream_for(2ms).size();
    return static_cast<double>(pair.counted_by_a().tx_retransmits) / static_cast<double>(packets);
  };
  EXPECT_GT(resent_fraction(SackMode::kImmediate), 0.04);
  EXPECT_LT(resent_fraction(Pair::Options().profile.sack), 0.02);
}

TEST(DefaultProfile, TakesATrimmedPacketForALostOne) {
  Pair pair;
  size_t trimmed = 0;
  pair.tamper = [&, random = std::mt19937(1)](Flight& flight) mutable {
    if (flight.bytes.size() < kMtu || random() % 10 != 0) return;
    flight.bytes.resize(16 + random() % 128);
    ++trimmed;
  };
  pair.write_packets(1000);
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_TRUE(pair.arrived(1000 * kMtu));
  EXPECT_GT(trimmed, 50);
  EXPECT_EQ(pair.counted_by_b().rx_bad_mcrc, trimmed);
}

}  // namespace
}  // namespace braid::test
