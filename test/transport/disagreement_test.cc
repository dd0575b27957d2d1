// Two ends that differ in a setting, and peers that end their sends in other ways than Braid.

#include <string>

#include "test/transport/pair.h"

namespace braid::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

/// Ends that have yet to learn anything of each other.
Pair::Options unverified() { return {.limits = {.timeout = 1ms}, .verified = false}; }

std::string logged_by(const Endpoint& end) {
  return end.failures.empty() ? "" : describe(end.failures.front());
}

/// Packet `posn` of the first send, from a peer that has no Send Last.
wire::DataPacket plain_send(Pair& pair, uint32_t bytes, uint16_t posn = 0) {
  wire::DataPacket packet = pair.request(Opcode::kSend, 0);
  packet.posn = posn;
  packet.payload = Bytes(pair.local.bytes).subspan(size_t{posn} * bytes, bytes);
  return packet;
}

bool is_send_last(const Flight& flight) {
  return flight.data() && flight.data()->opcode == Opcode::kSendLast;
}

TEST(Disagreement, ASendUnderAnotherMtuFailsAtBothEndsAndTheLogSaysWhy) {
  for (const uint32_t mtu_of_b : {kMtu / 4, 4 * kMtu}) {
    for (const uint32_t receive_bytes : {4 * kMtu, Pair::kBufferBytes}) {
      for (const bool send_last : {true, false}) {
        Pair::Options options = unverified();
        options.mtu_of_b = mtu_of_b;
        options.profile.send_last = send_last;
        Pair pair(options);
        pair.responder.receive(pair.remote.sge(0, receive_bytes));
        pair.requester.send(pair.local.sge(0, 4 * kMtu));
        pair.run_for(1ms);
        EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kRemoteInvalidRequest));
        EXPECT_THAT(pair.responder.receive_statuses(), ElementsAre(Status::kLocalLength));
        EXPECT_THAT(logged_by(pair.responder), HasSubstr("another path MTU"));
      }
    }
  }
}

TEST(Disagreement, AReadUnderAnotherMtuFailsAtOnce) {
  Pair::Options options = unverified();
  options.mtu_of_b = 2 * kMtu;
  Pair pair(options);
  pair.requester.read(pair.local.sge(0, 4 * kMtu), pair.remote.whole());
  pair.run_for(100us);
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kBadResponse));
  EXPECT_THAT(logged_by(pair.requester), HasSubstr("different path MTUs"));
}

TEST(Disagreement, NothingSucceedsWhenThePsnsDiffer) {
  constexpr uint32_t kPsn = 0x50'0050;
  for (const uint32_t psn_of_b : {kPsn - 1, kPsn + 1, kPsn - 0x1'0000, kPsn + 0x1'0000, 0U}) {
    Pair::Options options = unverified();
    options.psn = kPsn;
    options.psn_of_b = psn_of_b;
    Pair pair(options);
    for (int count = 0; count < 3; ++count) {
      pair.responder.receive(pair.remote.whole());
      pair.requester.send(pair.local.sge(0, 8));
    }
    ASSERT_TRUE(pair.await_sends(pair.requester, 3)) << psn_of_b;
    EXPECT_THAT(pair.requester.send_statuses(), Not(Contains(Status::kSuccess)));
    EXPECT_THAT(pair.responder.receive_statuses(), Not(Contains(Status::kSuccess)));
    EXPECT_THAT(logged_by(pair.requester) + logged_by(pair.responder), HasSubstr("rq_psn"));
  }
}

TEST(Disagreement, OnlyTheFirstMessageAndTheFirstLongSendWaitForAnAcknowledgment) {
  Pair pair(unverified());
  pair.write_packets(2);
  for (int count = 0; count < 2; ++count) pair.requester.send(pair.local.sge(0, 3 * kMtu));
  const std::vector<Sent> write = pair.take_data();
  ASSERT_THAT(column(write, &Sent::msn), ElementsAre(0, 0));
  const auto acknowledge = [&](const Sent& packet) {
    wire::Ack ack = pair.ack_through(packet);
    ack.cdmsn = UINT16_MAX;
    return pair.answer(ack);
  };
  const std::vector<Sent> end_of_send = acknowledge(write.back());
  ASSERT_THAT(column(end_of_send, &Sent::posn), ElementsAre(2));
  std::vector<uint16_t> rest;
  for (std::vector<Sent> sent = acknowledge(end_of_send[0]); !sent.empty();) {
    for (const Sent& packet : sent) rest.push_back(packet.posn);
    sent = acknowledge(sent.back());
  }
  EXPECT_THAT(rest, ElementsAre(0, 1, 0, 1, 2));
}

TEST(Disagreement, TheWaitForTheFirstMessageDoesNotEndFastStart) {
  Pair pair(unverified());
  for (int count = 0; count < 65; ++count) pair.write_packets(1);
  const std::vector<Sent> first = pair.take_data();
  ASSERT_THAT(first, SizeIs(1));
  pair.skip(8us);
  wire::Ack ack = pair.ack_through(first[0]);
  ack.cdmsn = 0;
  EXPECT_THAT(pair.answer(ack), SizeIs(64));
}

TEST(SendEnd, FullPacketsThatFillTheReceiveEndASendFromAPeerWithoutSendLast) {
  Pair pair(unverified());
  pair.responder.receive(pair.remote.sge(0, 2 * kMtu));
  pair.offer({plain_send(pair, kMtu, 0), plain_send(pair, kMtu, 1)});
  ASSERT_THAT(pair.responder.receive_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_EQ(pair.responder.receives[0].length, 2 * kMtu);
  EXPECT_TRUE(pair.arrived(2 * kMtu));

  // Braid still marks its own.
  pair.responder.send(pair.remote.sge(0, 8));
  EXPECT_THAT(pair.take_output(pair.b), Contains(testing::Truly(is_send_last)));
}

TEST(SendEnd, APacketThatMayBeOfASmallerMtuEndsItsSendOnlyIfNoOtherFollows) {
  for (const bool another_follows : {false, true}) {
    Pair pair(unverified());
    pair.responder.receive(pair.remote.whole());
    const wire::DataPacket first = plain_send(pair, kMtu / 2);
    EXPECT_THAT(statuses(pair.offer({first})), ElementsAre(AckStatus::kHrnr));
    EXPECT_EQ(pair.counted_by_b().tx_rnr_cancels, 1);
    if (another_follows) pair.offer({plain_send(pair, kMtu / 2, 1)});
    pair.offer({first});
    EXPECT_THAT(pair.responder.receive_statuses(),
                ElementsAre(another_follows ? Status::kLocalLength : Status::kSuccess));
  }
}

TEST(SendEnd, ASendThatIsTooLongIsNeverCutShortAtAFullReceive) {
  for (const Operation operation : {Operation::kSend, Operation::kSendImmediate}) {
    for (const bool send_last : {true, false}) {
      Pair::Options options = unverified();
      options.profile.send_last = send_last;
      Pair pair(options);
      pair.drop_once(
          [](const Flight& flight) { return flight.data() && flight.data()->posn == 2; });
      pair.responder.receive(pair.remote.sge(0, 2 * kMtu));
      pair.requester.post({.operation = operation}, pair.local.sge(0, 2 * kMtu + 1));
      ASSERT_TRUE(pair.await_sends(pair.requester, 1));
      EXPECT_THAT(pair.responder.receive_statuses(), ElementsAre(Status::kLocalLength));
      EXPECT_THAT(logged_by(pair.responder), HasSubstr("longer than its receive"));
    }
  }
}

TEST(SendEnd, WithoutSendLastWholePacketsStillEndASendIntoALargerReceive) {
  Pair::Options options = unverified();
  options.profile.send_last = false;
  Pair pair(options);
  pair.tamper = [](const Flight& flight) { EXPECT_FALSE(is_send_last(flight)); };
  for (const uint32_t packets : {1, 2, 3}) {
    pair.responder.receive(pair.remote.whole());
    pair.requester.send(pair.local.sge(0, packets * kMtu));
  }
  ASSERT_TRUE(pair.await_receives(pair.responder, 3));
  EXPECT_THAT(column(pair.responder.receives, &Completion::length),
              ElementsAre(kMtu, 2 * kMtu, 3 * kMtu));
}

}  // namespace
}  // namespace braid::test
