// The two packet trackers of a flow. Each test runs from FSN 0, and again across the wrap.

#include "transport/flow/tracker.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "transport/flow/rx_flow.h"
#include "transport/flow/tx_flow.h"

namespace braid {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using wire::AckStatus;

/// FSNs in the tests count from the parameter.
class FlowTest : public testing::TestWithParam<uint16_t> {
 protected:
  static uint16_t fsn(int offset) { return GetParam() + offset; }
};

class RxTracker : public FlowTest {
 protected:
  using enum RxFlow::Arrival;

  RxTracker() {
    for (uint16_t each = 0; each < GetParam(); ++each) flow.mark_received(each);
  }

  RxFlow::Arrival classify(int offset, int una = 0) const {
    return flow.classify(fsn(offset), fsn(una));
  }
  void receive(std::initializer_list<int> offsets) {
    for (const int offset : offsets) EXPECT_TRUE(flow.mark_received(fsn(offset)));
  }
  void expect_ack(AckStatus status, int cumulative, int max, uint32_t received = 0,
                  uint32_t refused = 0) const {
    wire::Ack ack;
    flow.describe(ack);
    EXPECT_EQ(ack.status, status);
    EXPECT_EQ(ack.cumulative_fsn, fsn(cumulative));
    EXPECT_EQ(ack.max_fsn, fsn(max));
    EXPECT_EQ(ack.received.wire_word(0), received);
    EXPECT_EQ(ack.refused.wire_word(0), refused);
  }

  RxFlow flow;
};

INSTANTIATE_TEST_SUITE_P(From, RxTracker, testing::Values(0, 65533));

TEST_P(RxTracker, SortsStaleDuplicateNewAndFutureFsns) {
  receive({0, 1, 5});
  EXPECT_EQ(classify(-30000, -30000), kDuplicate);
  EXPECT_EQ(classify(1), kDuplicate);
  EXPECT_EQ(classify(2), kNew);
  EXPECT_EQ(classify(5), kDuplicate);
  EXPECT_EQ(classify(2 + 255), kNew);
  EXPECT_EQ(classify(2 + 256), kOutOfWindow);
  EXPECT_FALSE(flow.mark_received(fsn(1)));
  EXPECT_FALSE(flow.mark_received(fsn(5)));
}

TEST_P(RxTracker, ReportsTheAcknowledgmentsOfFigure4_8) {
  expect_ack(AckStatus::kInOrder, -1, -1);
  receive({0, 1});
  expect_ack(AckStatus::kInOrder, 1, 1);
  receive({3});
  expect_ack(AckStatus::kSelective, 1, 3, 0b10);
  receive({4, 7});
  expect_ack(AckStatus::kSelective, 1, 7, 0b100110);
  receive({8, 9, 2});
  expect_ack(AckStatus::kSelective, 4, 9, 0b11100);
  receive({6, 5});
  expect_ack(AckStatus::kInOrder, 9, 9);
}

TEST_P(RxTracker, FreezesAtARefusalUntilUnaPassesItAsInFigure4_12) {
  receive({0, 1, 3, 5, 6});
  for (const int offset : {2, 4, 7}) flow.mark_refused(fsn(offset));
  expect_ack(AckStatus::kBrnr, 1, 7, 0b011010, 0b100101);
  EXPECT_EQ(classify(4), kDuplicate) << "a refusal is not revocable";

  flow.clear_before(fsn(3));
  expect_ack(AckStatus::kBrnr, 3, 7, 0b0110, 0b1001);
  flow.clear_before(fsn(8));
  expect_ack(AckStatus::kInOrder, 7, 7);
  receive({8});
  expect_ack(AckStatus::kInOrder, 8, 8);
}

TEST_P(RxTracker, UnaMovesTheWindowButALaggingOneBoundsNothing) {
  for (int offset = 0; offset < 256; ++offset) flow.mark_refused(fsn(offset));
  EXPECT_EQ(classify(256, 0), kOutOfWindow);
  EXPECT_EQ(classify(256, 256), kNew);
  EXPECT_EQ(classify(20000, 20000), kOutOfWindow) << "from before the wrap";

  flow.clear_before(fsn(256));
  flow.clear_before(fsn(-500));
  EXPECT_EQ(classify(300, -500), kNew);
  expect_ack(AckStatus::kInOrder, 255, 255);
}

class TxTracker : public FlowTest {
 protected:
  using enum Tracker::Validity;

  TxTracker() {
    for (int offset = -GetParam(); offset < 0; ++offset) {
      send(1);
      apply(ack(offset, 0, offset));
    }
  }

  void send(int count) {
    for (; count > 0; --count) tracker.send({}, now += 1us);
  }

  static wire::Ack ack(int cumulative, uint32_t received, int max, uint32_t refused = 0) {
    wire::Ack made{.cumulative_fsn = fsn(cumulative), .max_fsn = fsn(max)};
    made.received.merge_wire_word(0, received);
    made.refused.merge_wire_word(0, refused);
    return made;
  }

  /// Unless told otherwise, it echoes the latest transmission.
  AckOutcome apply(const wire::Ack& made, std::optional<Nanos> echoed = {}) {
    EXPECT_EQ(tracker.check(made), kValid);
    return tracker.apply(made, echoed.value_or(now), policy, [](Fragment, bool) {});
  }

  std::vector<int> resend() {
    std::vector<int> offsets;
    while (SentPacket* packet = tracker.next_due([](const SentPacket&) { return true; })) {
      tracker.resend(*packet, now += 1us);
      offsets.push_back(static_cast<uint16_t>(packet->fsn - GetParam()));
    }
    return offsets;
  }

  Pool<SentPacket> pool;
  Tracker tracker{pool};
  LossPolicy policy;
  Nanos now{};
};

INSTANTIATE_TEST_SUITE_P(From, TxTracker, testing::Values(0, 65533));

TEST_P(TxTracker, SortsStaleValidFutureAndInvertedAcknowledgments) {
  send(10);
  apply(ack(4, 0, 4));
  EXPECT_EQ(tracker.check(ack(2, 0, 2)), kStale);
  EXPECT_EQ(tracker.check(ack(4, 0, 4)), kStale);
  EXPECT_EQ(tracker.check(ack(2, 0b1000, 6)), kValid);
  EXPECT_EQ(tracker.check(ack(9, 0, 9)), kValid);
  EXPECT_EQ(tracker.check(ack(10, 0, 10)), kUnsent);
  EXPECT_EQ(tracker.check(ack(6, 0, 10)), kUnsent);
  EXPECT_EQ(tracker.check(ack(8, 0, 6)), kInverted);
}

TEST_P(TxTracker, ResendsEachHoleOnceAsInFigure4_8) {
  struct Row {
    wire::Ack ack;
    int una;
    std::vector<int> resent;
    int new_packets;
  };
  send(10);
  for (const Row& row : {Row{ack(1, 0, 1), 2, {}, 2}, Row{ack(1, 0b10, 3), 2, {2}, 0},
                         Row{ack(1, 0b110, 4), 2, {}, 1}, Row{ack(1, 0b100110, 7), 2, {5, 6}, 1},
                         Row{ack(1, 0b1100110, 8), 2, {}, 0}, Row{ack(4, 0b11100, 9), 5, {}, 2}}) {
    apply(row.ack);
    EXPECT_EQ(tracker.una(), fsn(row.una));
    EXPECT_EQ(resend(), row.resent);
    send(row.new_packets);
  }
  EXPECT_EQ(tracker.outstanding(), 16 - 5 - 3) << "snd.nxt - snd.una - snd.inflate";
}

TEST_P(TxTracker, ADuplicateAcknowledgmentSettlesNothing) {
  send(4);
  EXPECT_EQ(apply(ack(0, 0b110, 3)).delivered, 3);
  const AckOutcome again = apply(ack(0, 0b110, 3));
  EXPECT_EQ(again.delivered + again.lost, 0);
}

TEST_P(TxTracker, GoesOnFromTheEndOfAPartialTimeoutAsInFigure4_10) {
  send(16);
  tracker.time_out(5);
  EXPECT_THAT(resend(), ElementsAre(0, 1, 2, 3, 4));
  apply(ack(0, 0b111'0000'0000, 11));
  EXPECT_THAT(resend(), ElementsAre(5, 6, 7, 8, 12, 13, 14, 15));
}

TEST_P(TxTracker, AFalseTimeoutCostsOnlyItsOwnPackets) {
  send(16);
  const Nanos last_original = now;
  tracker.time_out(1);
  EXPECT_THAT(resend(), ElementsAre(0));
  apply(ack(7, 0, 7), last_original - 8us);
  EXPECT_THAT(resend(), IsEmpty());
}

TEST_P(TxTracker, UnaPassesRefusedFsnsAsInFigure4_13) {
  send(8);
  const AckOutcome outcome = apply(ack(1, 0b011010, 7, 0b100101));
  EXPECT_EQ(outcome.delivered, 5);
  EXPECT_EQ(outcome.refused, 3);
  EXPECT_EQ(tracker.una(), fsn(8));
  EXPECT_EQ(pool.in_use(), 0);
}

TEST_P(TxTracker, ALaterTimestampCondemnsARetransmissionOnlyIfAllowed) {
  send(3);
  apply(ack(-1, 0b10, 1));
  EXPECT_THAT(resend(), ElementsAre(0));
  policy.again = true;
  apply(ack(-1, 0b110, 2), now - 1us);
  EXPECT_THAT(resend(), IsEmpty());

  send(1);
  policy.again = false;
  apply(ack(-1, 0b1110, 3));
  EXPECT_THAT(resend(), IsEmpty());
  policy.again = true;
  apply(ack(-1, 0b1110, 3));
  EXPECT_THAT(resend(), ElementsAre(0));
}

TEST_P(TxTracker, StopsAtTheSpanOfTheBitVector) {
  send(255);
  apply(ack(-1, 0xfffffffe, 31));
  EXPECT_TRUE(tracker.has_room());
  send(1);
  EXPECT_FALSE(tracker.has_room());
  apply(ack(31, 0, 31));
  EXPECT_TRUE(tracker.has_room());
}

TEST(Rtt, StartsFromTheFirstSampleAndThenFilters) {
  RttEstimate rtt;
  EXPECT_FALSE(rtt.known());
  rtt.add(8us, 3);
  EXPECT_EQ(rtt.smoothed(), 8us);
  EXPECT_EQ(rtt.deviation(), 4us);
  rtt.add(16us, 3);
  EXPECT_EQ(rtt.smoothed(), 9us);
  EXPECT_EQ(rtt.deviation(), 5us);
  EXPECT_EQ(rtt.overdue_after(), 29us);
}

}  // namespace
}  // namespace braid
