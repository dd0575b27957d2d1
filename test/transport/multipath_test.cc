// Flows and planes. The test bed checks of every packet that its addresses are on one plane.

#include <map>
#include <set>

#include "test/transport/pair.h"

namespace braid::test {
namespace {

class Multipath : public testing::TestWithParam<const char*> {
 protected:
  static Pair::Options with_planes(uint8_t planes) {
    return {.mtu = 4096, .planes = planes, .profile = *builtin_profile(GetParam(), kIdealHost)};
  }

  /// The share of the load on the worst of four paths, which the source port chooses among.
  static double share_of_bad_path(const std::function<void(Flight&)>& harm) {
    Pair pair({.profile = with_planes(1).profile});
    const auto path_of = [](const auto& packet) { return packet.envelope.source_port % 4; };
    EXPECT_NEAR(share(pair.stream_for(300us), path_of, 0), 0.25, 0.1);
    pair.tamper = [&](Flight& flight) {
      if (flight.from == 0 && path_of(flight) == 0) harm(flight);
    };
    pair.stream_for(500us);
    const std::vector<Sent> sent = pair.stream_for(1ms);
    EXPECT_GT(sent.size(), 2000);
    return share(sent, path_of, 0);
  }

  static double use_of(Pair& pair, uint8_t plane, Nanos settling) {
    pair.stream_for(settling);
    const std::vector<Sent> sent = pair.stream_for(300us);
    EXPECT_GT(sent.size(), 300);
    return share(sent, &Sent::plane, plane);
  }
};

INSTANTIATE_TEST_SUITE_P(Profile, Multipath, testing::Values("baseline", "default"),
                         [](const auto& each) { return each.param; });

TEST_P(Multipath, EachFlowKeepsItsOwnSourcePortFromACounter) {
  Pair pair(with_planes(1));
  std::map<uint16_t, uint16_t> ports;
  for (const Sent& sent : pair.stream_for(8us)) {
    ASSERT_EQ(ports.emplace(sent.flow, sent.envelope.source_port).first->second,
              sent.envelope.source_port);
  }
  ASSERT_GE(ports.size(), 4);
  EXPECT_GE(ports.at(0), 49152);
  for (const auto& [flow, port] : ports) EXPECT_EQ(port, ports.at(0) + flow);
}

TEST_P(Multipath, AHostThatIsHeldUpBetweenPlanesStillStartsOnBoth) {
  Pair pair(with_planes(2));
  Endpoint& sender = pair.a.add_qp();
  pair.connect(sender, pair.b.add_qp());
  sender.write(pair.a.add_buffer(1 << 20).whole(), pair.b.add_buffer(1 << 20).whole());
  for (const uint8_t plane : {0, 1}) {
    EXPECT_THAT(pair.a.transmit(plane, 32), SizeIs(32));
    pair.skip(1ms);
  }
}

TEST_P(Multipath, AFirstFlightThatFitsOnePlaneDoesNotKeepTheQpThere) {
  Pair::Options options = with_planes(2);
  options.profile.average_window = 64;
  Pair pair(options);
  Endpoint& sender = pair.a.add_qp();
  pair.connect(sender, pair.b.add_qp());
  const Buffer& from = pair.a.add_buffer(4 << 20);
  const Buffer& to = pair.b.add_buffer(4 << 20);
  sender.write(from.sge(0, 16 * 4096), to.whole());
  ASSERT_THAT(pair.a.transmit(0, 32), SizeIs(16));
  ASSERT_TRUE(pair.await_sends(sender, 1));

  sender.write(from.whole(), to.whole());
  ASSERT_TRUE(pair.await_sends(sender, 2));
  const auto is_used_on_plane_one = [](const TxFlow* flow) {
    return flow->lane->path.plane == 1 && flow->events.delivered > 0;
  };
  EXPECT_GE(std::ranges::count_if(sender.qp->sender()->flows(), is_used_on_plane_one), 3);
}

TEST_P(Multipath, LoadLeavesAMarkedPath) {
  EXPECT_LT(share_of_bad_path([](Flight& flight) { flight.envelope.ecn = Ecn::kCongested; }), 0.05);
}

TEST_P(Multipath, LoadLeavesALossyPath) {
  std::mt19937 random(1);
  EXPECT_LT(share_of_bad_path([&](Flight& flight) { flight.dropped = random() % 10 < 3; }), 0.1);
}

TEST_P(Multipath, LoadLeavesADeadPath) {
  EXPECT_LT(share_of_bad_path([](Flight& flight) { flight.dropped = true; }), 0.02);
}

TEST_P(Multipath, ASenderSettlesOnTheFlowsThatItsPeerSupports) {
  for (const uint32_t supported : {1, 3}) {
    Pair pair(with_planes(1), Pair::kUnconnected);
    pair.profile_of_b.rx_flows = supported;
    pair.connect();
    pair.stream_for(200us);
    EXPECT_TRUE(pair.arrived(Pair::kBufferBytes));
    EXPECT_GT(pair.counted_by_a().rx_nak_flow_unsupported, 0);
    const uint64_t naks = pair.counted_by_b().tx_nak_flow_unsupported;
    EXPECT_EQ(std::ranges::max(column(pair.stream_for(200us), &Sent::flow)), supported - 1);
    EXPECT_EQ(pair.counted_by_b().tx_nak_flow_unsupported, naks);
  }
}

TEST_P(Multipath, FlowZeroCannotBeUnsupported) {
  Pair pair(with_planes(1));
  pair.write_packets(1);
  const Sent sent = pair.take_data().at(0);
  EXPECT_THAT(pair.answer(pair.nak(sent, AckStatus::kFlowUnsupported)), IsEmpty());
  pair.answer(pair.ack_through(sent));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kSuccess));
}

TEST_P(Multipath, QpsTakeTurnsHoweverManyFlowsTheyHave) {
  Profile narrow = with_planes(1).profile;
  narrow.tx_flows = 1;
  Pair pair(with_planes(1));
  Endpoint& other = pair.a.add_qp();
  other.tag->start_sending_at(0);
  other.qp->connect({77, pair.options.mtu, {{0, pair.b.address(0)}}, &narrow});
  pair.write_packets(8);
  other.write(pair.local.sge(0, 8 * pair.options.mtu), pair.remote.whole());
  const std::vector<Sent> sent = pair.take_data();
  ASSERT_THAT(sent, SizeIs(16));
  for (size_t i = 1; i < sent.size(); ++i) {
    EXPECT_NE(sent[i].connection.source_qp, sent[i - 1].connection.source_qp);
    EXPECT_TRUE(sent[i - 1].ack_request) << "each turn is a batch";
  }
}

TEST_P(Multipath, SpreadsEvenlyOverUpToSixteenPlanes) {
  for (const uint8_t planes : {2, 3, 16}) {
    Pair::Options options = with_planes(planes);
    options.gbps = 25;
    Pair pair(options);
    pair.stream_for(1ms);
    const std::vector<Sent> sent = pair.stream_for(1ms);
    for (uint8_t plane = 0; plane < planes; ++plane) {
      EXPECT_NEAR(share(sent, &Sent::plane, plane) * planes, 1, 0.2)
          << int{plane} << " of " << int{planes};
    }
  }
}

TEST_P(Multipath, SinglePacketsStayOnFlowZero) {
  for (uint64_t seed = 1; seed <= 8; ++seed) {
    Pair::Options options = with_planes(4);
    options.seed = seed;
    Pair pair(options);
    for (int i = 0; i < 3; ++i) {
      pair.write_packets(1);
      const std::vector<Sent> sent = pair.take_data();
      ASSERT_THAT(column(sent, &Sent::flow), ElementsAre(0));
      pair.skip(8us);
      pair.answer(pair.ack_through(sent[0]));
    }
  }
}

TEST_P(Multipath, ReturnsWithinASecondAfterALongOutage) {
  Pair pair(with_planes(2));
  size_t on_plane = 0;
  const auto trickle_for = [&](Nanos time) {
    for (const Nanos end = pair.now + time; pair.now < end; pair.run_for(20ms))
      pair.write_packets(32);
  };
  pair.stream_for(200us);
  pair.tamper = [](Flight& flight) { flight.dropped = flight.plane == 1; };
  trickle_for(5s);
  pair.tamper = [&](const Flight& flight) {
    on_plane += flight.plane == 1 && flight.data() ? 1 : 0;
  };
  trickle_for(1s);
  EXPECT_GT(on_plane, 32);
  EXPECT_THAT(pair.requester.send_statuses(), Each(Status::kSuccess));
}

TEST_P(Multipath, LeavesAPlaneWhoseLinkIsDownAtOnceAndReturns) {
  Pair pair(with_planes(4));
  pair.stream_for(200us);
  pair.tamper = [](Flight& flight) { flight.dropped = flight.plane == 2; };
  pair.a.engine.set_link(2, false);
  EXPECT_EQ(use_of(pair, 2, 0us), 0);
  EXPECT_GT(pair.counted_by_a().plane_failovers, 0);

  pair.tamper = nullptr;
  pair.a.engine.set_link(2, true);
  EXPECT_GT(use_of(pair, 2, 300us), 0.15);
}

TEST_P(Multipath, ADrainedPlaneStillReceivesAndLosesNothing) {
  for (const bool at_sender : {true, false}) {
    Pair pair(with_planes(4));
    pair.stream_for(200us);
    Engine& drained = (at_sender ? pair.a : pair.b).engine;
    drained.set_drained(1, true);
    EXPECT_EQ(use_of(pair, 1, at_sender ? 0us : 10us), 0);
    EXPECT_EQ(pair.counted_by_a().tx_timeout_retransmits + pair.counted_by_a().tx_sack_retransmits,
              0);
  }
}

TEST_P(Multipath, BelievesAPeersPortDownAtOnceAndUpAfterTheDebounce) {
  Pair::Options options = with_planes(4);
  options.profile.port_debounce = 1ms;
  Pair pair(options);
  pair.stream_for(200us);
  pair.b.engine.set_link(3, false);
  pair.tamper = [](const Flight& flight) {
    if (const auto ack = flight.ack()) {
      EXPECT_EQ(ack->active_ports, 0b0111);
    }
  };
  EXPECT_EQ(use_of(pair, 3, 10us), 0);

  pair.tamper = nullptr;
  pair.b.engine.set_link(3, true);
  EXPECT_EQ(use_of(pair, 3, 300us), 0);
  EXPECT_GT(use_of(pair, 3, 400us), 0.15);
}

TEST_P(Multipath, LeavesASilentPlaneAndReturnsWhenItRecovers) {
  enum Lost : uint8_t { kData = 1, kAcks = 2, kBoth = 3 };
  for (const Lost lost : {kData, kAcks, kBoth}) {
    SCOPED_TRACE(int{lost});
    Pair pair(with_planes(4));
    pair.stream_for(200us);
    pair.tamper = [&](Flight& flight) {
      flight.dropped = flight.plane == 0 && (lost >> flight.from & 1) != 0;
    };
    EXPECT_EQ(use_of(pair, 0, 500us), 0);
    pair.tamper = nullptr;
    EXPECT_GT(use_of(pair, 0, 2ms), 0.15);
  }
}

TEST_P(Multipath, ThePlaneThatIsServedFirstLeavesTheOthersTheirPartOfFastStart) {
  Pair pair(with_planes(4));
  pair.requester.write(pair.local.whole(), pair.remote.whole());
  const std::vector<Sent> sent = pair.take_data();
  for (int plane = 0; plane < 4; ++plane) EXPECT_EQ(share(sent, &Sent::plane, plane), 0.25);
}

TEST_P(Multipath, APlaneThatLosesThirtyPercentShedsItsLoad) {
  Pair pair(with_planes(4));
  pair.stream_for(200us);
  pair.tamper = [random = std::mt19937(1)](Flight& flight) mutable {
    flight.dropped = flight.plane == 1 && random() % 10 < 3;
  };
  pair.stream_for(1ms);
  EXPECT_LT(share(pair.stream_for(2ms), &Sent::plane, 1), 0.08);
}

TEST_P(Multipath, ASingleMessageFindsTheOnlyPlaneThatWorks) {
  for (uint8_t working = 0; working < 16; ++working) {
    Pair::Options options = with_planes(16);
    options.limits.timeout = 67ms;
    Pair pair(options);
    pair.tamper = [&](Flight& flight) { flight.dropped = flight.plane != working; };
    pair.write_packets(1);
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kSuccess)) << int{working};
  }
}

TEST_P(Multipath, SurvivesEveryPlaneFailingForAWhile) {
  Pair pair(with_planes(4));
  pair.stream_for(200us);
  pair.faults.loss = 1;
  pair.stream_for(20ms);
  pair.faults.loss = 0;
  pair.stream_for(20ms);
  EXPECT_GT(use_of(pair, 0, 0us), 0.1);
}

TEST_P(Multipath, ConnectionsSpreadTheirFirstFlowsAndTheirFailovers) {
  Pair::Options options = with_planes(4);
  options.profile.tx_flows = 1;
  Pair pair(options);
  std::vector<const Sender*> senders;
  for (int i = 0; i < 2000; ++i) {
    Endpoint& endpoint = pair.a.add_qp();
    pair.connect(pair.a, *endpoint.qp, 5000 + i);
    endpoint.send({});
    senders.push_back(endpoint.qp->sender());
  }
  pair.take_data();
  const auto plane_of = [](const Sender* sender) { return sender->flows()[0]->lane->path.plane; };
  for (int plane = 0; plane < 4; ++plane) EXPECT_NEAR(share(senders, plane_of, plane), 0.25, 0.04);

  pair.a.engine.set_link(1, false);
  for (const int plane : {0, 2, 3}) EXPECT_NEAR(share(senders, plane_of, plane), 0.333, 0.04);
}

}  // namespace
}  // namespace braid::test
