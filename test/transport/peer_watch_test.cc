// When a QP without progress fails, and when it must not.

#include "test/transport/pair.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

constexpr Nanos kTimeout = 10ms;
constexpr Nanos kGiveUpAfter = 8 * kTimeout;

bool is_data(const Flight& flight) { return flight.kind() == wire::Kind::kData; }

TEST(QpTimeout, OutlastsALongRunOfLostPacketsInEitherDirection) {
  for (const int from : {0, 1}) {
    Pair pair;
    pair.write_packets(1);
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    int left = 300;
    pair.tamper = [&](Flight& flight) { flight.dropped = flight.from == from && left-- > 0; };
    const Nanos began = pair.now;
    pair.write_packets(1);
    ASSERT_TRUE(pair.await_sends(pair.requester, 2));
    EXPECT_THAT(pair.requester.send_statuses(), Each(Status::kSuccess));
    EXPECT_LT(pair.now - began, kGiveUpAfter / 2);
  }
}

TEST(QpTimeout, DataFollowsTheEndOfAnOutageAtOnce) {
  Pair pair;
  pair.write_packets(1);
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  pair.faults.loss = 1;
  pair.write_packets(1);
  pair.run_for(kGiveUpAfter / 2);
  pair.faults.loss = 0;
  pair.run_for(kGiveUpAfter / 100);
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kSuccess, Status::kSuccess));
}

TEST(QpTimeout, ADeadHostGetsTheEchoesOfOneQpAndFailsAllInTime) {
  Pair pair;
  std::vector<Endpoint*> ends;
  for (int count = 0; count < 100; ++count) {
    ends.push_back(&pair.a.add_qp());
    pair.connect(*ends.back(), pair.b.add_qp());
    ends.back()->write(pair.local.sge(0, 8), pair.remote.whole());
  }
  pair.faults.loss = 1;
  pair.run_for(kGiveUpAfter + 1ms);
  for (const Endpoint* end : ends) {
    ASSERT_THAT(end->send_statuses(), ElementsAre(Status::kRetryExceeded));
    EXPECT_THAT(describe(end->failures[0]), HasSubstr("never answered"));
  }
  EXPECT_LT(pair.counted_by_a().tx_peer_probes, 25 * ends.size());
}

TEST(QpTimeout, APathThatPassesOnlySmallPacketsFailsTheQpAndIsNamed) {
  Pair pair;
  pair.tamper = [](Flight& flight) { flight.dropped = is_data(flight); };
  pair.write_packets(1);
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kRetryExceeded));
  EXPECT_THAT(describe(pair.requester.failures[0]), HasSubstr("too small an MTU"));
}

TEST(QpTimeout, AShortMessageDoesNotWaitBehindAThrottledCrowd) {
  constexpr Nanos kPacketTime = 10us;
  Pair pair({.limits = {.timeout = 1s}});
  Nanos free_at{};  // Of a slow link with room for 50 packets.
  pair.tamper = [&](Flight& flight) {
    if (!is_data(flight)) return;
    flight.delay = std::max(free_at - pair.now, 0ns);
    flight.dropped = flight.delay > 50 * kPacketTime;
    if (!flight.dropped) free_at = pair.now + flight.delay + kPacketTime;
  };
  for (int count = 0; count < 1000; ++count) {
    Endpoint& end = pair.a.add_qp();
    pair.connect(end, pair.b.add_qp());
    end.write(pair.local.sge(0, 16 * kMtu), pair.remote.whole());
  }
  pair.run_for(3000 * kPacketTime);
  ASSERT_GT(pair.counted_by_a().tx_throttled_packets, 1000);
  const Nanos began = pair.now;
  for (size_t count = 1; count <= 5; ++count) {
    pair.requester.write(pair.local.sge(0, 8), pair.remote.whole());
    ASSERT_TRUE(pair.await_sends(pair.requester, count));
  }
  EXPECT_LT(pair.now - began, 1000 * kPacketTime);
}

TEST(QpTimeout, AReadWaitsForAResponderThatIsWellAndNotForOneThatHasFailed) {
  for (const bool fails : {false, true}) {
    Pair pair;
    pair.responder.qp->set_retry_limits({});
    pair.tamper = [](Flight& flight) { flight.dropped = flight.from == 1 && is_data(flight); };
    pair.requester.read(pair.local.sge(0, 8), pair.remote.whole());
    pair.run_for(1ms);
    if (fails) pair.responder.tag->fail_soon({});
    pair.run_for(2 * kGiveUpAfter);
    EXPECT_THAT(pair.requester.sends, SizeIs(fails ? 1 : 0));
    pair.tamper = {};
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    EXPECT_EQ(pair.requester.sends[0].status, fails ? Status::kRemoteOperation : Status::kSuccess);
  }
}

}  // namespace
}  // namespace braid::test
