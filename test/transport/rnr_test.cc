// A receiver that is not ready: BRNR, HRNR and RNR-Cancel.

#include "test/transport/pair.h"

namespace braid::test {
namespace {

std::vector<wire::RnrCancel> take_cancels(Pair& pair) {
  pair.b.engine.settle();
  std::vector<wire::RnrCancel> cancels;
  for (const Flight& flight : pair.take_output(pair.b)) {
    if (flight.kind() == wire::Kind::kRnrCancel) {
      cancels.push_back(wire::decode_rnr_cancel(flight.body()));
    }
  }
  return cancels;
}

std::vector<Sent> cancel(Pair& pair, uint8_t tag) {
  const wire::Connection connection{0, pair.requester.qp->number(), pair.responder.qp->number()};
  pair.inject(pair.a, {encode(wire::RnrCancel{.connection = connection, .tag = tag})});
  return pair.take_data();
}

/// Whether it is the moment that `expected` has passed since `start`.
bool is_just_after(const Pair& pair, Nanos start, Nanos expected) {
  return pair.now - start >= expected && pair.now - start <= expected + 1us;
}

TEST(Brnr, AnswersEveryOperationThatNeedsAReceiveAndAnUnknownTag) {
  Pair pair;
  pair.responder.qp->set_brnr_backoff(80us);
  wire::DataPacket stray = pair.write_packet(0, 0, 8);
  stray.tag = 200;
  const std::vector<wire::Ack> acks =
      pair.offer({stray, pair.send_packet(0, 0, 8), pair.request(Opcode::kWriteImmediateLast, 1),
                  pair.request(Opcode::kReadImmediate, 2), pair.write_packet(3, 0, 8)});
  ASSERT_THAT(statuses(acks), ElementsAre(AckStatus::kBrnr));
  EXPECT_EQ(wire::backoff_time(acks[0].backoff_code), 80us);
  EXPECT_EQ(acks[0].cumulative_fsn, 0xffff);
  EXPECT_EQ(acks[0].refused.wire_word(0), 0b01111);
  EXPECT_EQ(acks[0].received.wire_word(0), 0b10000);
  EXPECT_EQ(pair.counted_by_b().tx_brnr, 1);
  EXPECT_THAT(pair.responder.failures, IsEmpty());
}

TEST(Brnr, RefusesNoMoreOfAMessageOnceItsReceiveIsPosted) {
  Pair pair;
  const auto part = [&](uint16_t posn, uint16_t una) {
    wire::DataPacket packet = pair.send_packet(0, 0, kMtu);
    packet.opcode = posn == 1 ? Opcode::kSendLast : Opcode::kSend;
    packet.posn = posn;
    packet.una = una;
    return packet;
  };
  pair.offer({part(0, 0)});
  pair.responder.receive(pair.remote.whole());
  const wire::Ack both = pair.offer({part(1, 0)}).at(0);
  EXPECT_EQ(both.refused.wire_word(0), 0b01);
  EXPECT_EQ(both.received.wire_word(0), 0b10);

  const wire::Ack cleared = pair.offer({part(0, 2)}).at(0);
  EXPECT_EQ(cleared.status, AckStatus::kInOrder);
  EXPECT_EQ(cleared.cumulative_fsn, 2);
  EXPECT_THAT(column(pair.responder.receives, &Completion::length), ElementsAre(2 * kMtu));
}

TEST(Brnr, AProbeInTheMiddleOfAWideWindowAsksForItsAcknowledgment) {
  Pair pair(baseline(1));
  pair.requester.send(pair.local.sge(0, 32 * kMtu));
  const std::vector<Sent> first = pair.take_data();
  pair.skip(8us);
  pair.requester.send({});
  for (const Sent& each : first) pair.answer(pair.nak(each, AckStatus::kBrnr, 640us));
  EXPECT_THAT(column(pair.await_data(), &Sent::ack_request), ElementsAre(true));
}

TEST(Brnr, HoldsTheTagAndThenProbesUnderANewFsn) {
  Pair pair(baseline(1));
  pair.requester.send(pair.local.sge(0, 3 * kMtu));
  const std::vector<Sent> first = pair.take_data();
  pair.skip(8us);
  for (const Sent& each : first) pair.answer(pair.nak(each, AckStatus::kBrnr, 640us));
  const Nanos held_at = pair.now;
  pair.requester.send({});

  const std::vector<Sent> probe = pair.await_data();
  EXPECT_TRUE(is_just_after(pair, held_at, 640us));
  ASSERT_THAT(fsns(probe), ElementsAre(3));
  EXPECT_EQ(probe[0].una, 3);
  EXPECT_EQ(probe[0].posn, 0);
  EXPECT_FALSE(probe[0].retransmission || probe[0].timeout);
  EXPECT_EQ(pair.counted_by_a().rx_brnr_bits, 3);
  EXPECT_EQ(pair.counted_by_a().tx_brnr_probes, 1);

  pair.skip(8us);
  const std::vector<Sent> rest = pair.answer(pair.ack_through(probe[0]));
  EXPECT_THAT(column(rest, &Sent::posn), ElementsAre(1, 2, 0));
}

TEST(Brnr, ANewBackoffReplacesTheOldOne) {
  for (const Nanos second : {20us, 5120us}) {
    Pair pair(baseline(1));
    pair.requester.send(pair.local.sge(0, 2 * kMtu));
    const std::vector<Sent> sent = pair.take_data();
    pair.answer(pair.nak(sent.at(0), AckStatus::kBrnr, 640us));
    pair.answer(pair.nak(sent.at(1), AckStatus::kBrnr, second));
    pair.await_data();
    EXPECT_TRUE(is_just_after(pair, pair.options.start, second));
  }
}

TEST(Brnr, AnAcceptedPacketOfTheMessageEndsTheHold) {
  Pair pair(baseline(1));
  pair.requester.send(pair.local.sge(0, 2 * kMtu));
  const std::vector<Sent> sent = pair.take_data();
  EXPECT_THAT(pair.answer(pair.nak(sent.at(0), AckStatus::kBrnr, 100ms)), IsEmpty());
  EXPECT_THAT(column(pair.answer(pair.sack(sent.at(1), 0xffff, {1})), &Sent::posn), ElementsAre(0));
}

TEST(Brnr, HoldsNeitherOtherTagsNorResponses) {
  Pair pair({}, Pair::kUnconnected);
  Endpoint& other = pair.a.add_tag(*pair.requester.qp, 1);
  pair.b.add_tag(*pair.responder.qp, 1);
  pair.connect();
  pair.responder.qp->set_brnr_backoff(100ms);
  pair.requester.send(pair.local.whole());
  pair.run_for(100us);

  other.write(pair.local.whole(), pair.remote.whole());
  pair.responder.read(pair.remote.sge(0, 5000), pair.local.whole());
  pair.run_for(1ms);
  EXPECT_THAT(other.send_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_THAT(pair.responder.send_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_THAT(pair.requester.sends, IsEmpty());
}

TEST(Brnr, FailsTheRequestAfterItsRetriesOrNever) {
  for (const uint8_t retries : {0, 3, 7}) {
    Pair pair({.limits = {.timeout = 1ms, .rnr_retry = retries}});
    pair.requester.send(pair.local.sge(0, 20 * kMtu));
    pair.requester.send({});
    pair.run_for(1s);
    if (retries == 7) {
      EXPECT_THAT(pair.requester.sends, IsEmpty());
      continue;
    }
    EXPECT_THAT(pair.requester.send_statuses(),
                ElementsAre(Status::kRnrRetryExceeded, Status::kFlushed));
    EXPECT_EQ(pair.counted_by_a().tx_brnr_probes, retries);
  }
}

TEST(RnrCancel, IsSentForEachTagAsItsReceiveIsPosted) {
  Pair pair({.psn = 0x0070'0000}, Pair::kUnconnected);
  Endpoint& other = pair.b.add_tag(*pair.responder.qp, 4);
  pair.profile_of_b.rx_flows = 32;
  pair.connect();
  wire::DataPacket on_other = pair.send_packet(0, 0x70, 8);
  on_other.tag = 4;
  pair.offer({on_other, pair.send_packet(0, 0x70, 8)});
  EXPECT_TRUE(other.receive_wanted);

  other.receive(pair.remote.whole());
  other.receive(pair.remote.whole());
  const std::vector<wire::RnrCancel> cancels = take_cancels(pair);
  ASSERT_THAT(column(cancels, &wire::RnrCancel::tag), ElementsAre(4));
  EXPECT_EQ(cancels[0].posted_csn, 0x71);
  EXPECT_EQ(cancels[0].flows_available, 32);
  EXPECT_EQ(cancels[0].permitted_gbps, 100);
  EXPECT_FALSE(other.receive_wanted);

  other.receive(pair.remote.whole());
  pair.responder.receive(pair.remote.whole());
  EXPECT_THAT(column(take_cancels(pair), &wire::RnrCancel::tag), ElementsAre(0));
}

TEST(RnrCancel, RestartsOnlyATagThatIsHeld) {
  Pair pair(baseline(1));
  pair.requester.send({});
  const Sent sent = pair.take_data().at(0);
  EXPECT_THAT(cancel(pair, 0), IsEmpty());
  EXPECT_THAT(pair.answer(pair.nak(sent, AckStatus::kBrnr, 100ms)), IsEmpty());
  EXPECT_THAT(cancel(pair, 1), IsEmpty());
  EXPECT_THAT(fsns(cancel(pair, 0)), ElementsAre(1));
  EXPECT_EQ(pair.counted_by_a().rx_rnr_cancels, 1);
}

TEST(RnrCancel, SavesTheBackoffButMayBeLost) {
  for (const bool lost : {false, true}) {
    Pair pair;
    pair.responder.qp->set_brnr_backoff(5120us);
    pair.tamper = [&](Flight& flight) {
      flight.dropped = lost && flight.kind() == wire::Kind::kRnrCancel;
    };
    pair.requester.send(pair.local.sge(0, 5000));
    pair.run_for(120us);
    pair.responder.receive(pair.remote.whole());
    const Nanos posted_at = pair.now;
    ASSERT_TRUE(pair.await_receives(pair.responder, 1));
    EXPECT_LT(pair.now - posted_at, lost ? 5100us : 10us);
    EXPECT_TRUE(pair.arrived(5000));
  }
}

TEST(Hrnr, AnswersDataForAnUnknownQpAtALimitedRate) {
  Pair pair;
  wire::DataPacket packet = pair.write_packet(9, 0, 8);
  packet.connection = {3, 777, 888};
  packet.fsn = 5;
  packet.tag = 2;
  const std::vector<wire::Ack> acks = pair.offer({packet});
  ASSERT_THAT(statuses(acks), ElementsAre(AckStatus::kHrnr));
  EXPECT_EQ(acks[0].connection.destination_qp, 888);
  EXPECT_EQ(acks[0].cumulative_fsn, 5);
  EXPECT_EQ(acks[0].cdmsn, 9);
  EXPECT_EQ(acks[0].tag, 2);
  EXPECT_EQ(acks[0].backoff_code, wire::backoff_code(EngineSettings().hrnr_backoff));

  for (int i = 1; i < 1000; ++i) pair.offer({packet});
  EXPECT_EQ(pair.counted_by_b().tx_hrnr, 256);
  EXPECT_EQ(pair.counted_by_b().tx_replies_suppressed, 1000 - 256);
}

TEST(Hrnr, HoldsRequestsForItsBackoffButNotAcknowledgmentsOrResponses) {
  Pair pair(baseline(1));
  pair.write_packets(2);
  pair.answer(pair.nak(pair.take_data().at(0), AckStatus::kHrnr, 1280us));
  pair.write_packets(1);

  pair.responder.read(pair.remote.sge(0, 8), pair.local.whole());
  pair.run_for(1270us);
  EXPECT_THAT(pair.responder.send_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_EQ(pair.counted_by_b().rx_payload_bytes, 8);
  pair.run_for(100us);
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kSuccess, Status::kSuccess));
  EXPECT_EQ(pair.counted_by_a().rx_hrnr, 1);
}

TEST(Hrnr, ALostResponseBehindAHeldRequestIsResentByItsFirstTimeout) {
  Pair pair(baseline(1));
  pair.write_packets(1);
  pair.answer(pair.nak(pair.take_data().at(0), AckStatus::kHrnr, 20ms));
  pair.drop_once([](const Flight& flight) { return flight.from == 0 && flight.data(); });
  pair.responder.read(pair.remote.sge(0, 8), pair.local.whole());
  pair.run_for(10ms);
  EXPECT_THAT(pair.responder.send_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_EQ(pair.counted_by_a().entropy_changes, 1);
}

TEST(Hrnr, OneCancelRestartsEveryTagWhenTheQpIsConnected) {
  Pair pair({}, Pair::kUnconnected);
  Endpoint& other = pair.a.add_tag(*pair.requester.qp, 1);
  pair.b.add_tag(*pair.responder.qp, 1);
  pair.connect(pair.a, *pair.requester.qp, pair.responder.qp->number());
  pair.write_packets(10);
  other.write(pair.local.sge(0, 8), pair.remote.whole());
  pair.run_for(100us);
  EXPECT_GT(pair.counted_by_a().rx_hrnr, 0);

  pair.connect(pair.b, *pair.responder.qp, pair.requester.qp->number());
  pair.run_for(30us);
  EXPECT_EQ(pair.counted_by_b().tx_rnr_cancels, 1);
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_THAT(other.send_statuses(), ElementsAre(Status::kSuccess));
}

TEST(Hrnr, AnswersReadsBeyondTheRespondersLimit) {
  Pair pair;
  uint16_t msn = 0;
  for (; msn < 1024; ++msn) {
    ASSERT_THAT(statuses(pair.offer({pair.request(Opcode::kRead, msn)})),
                ElementsAre(AckStatus::kInOrder));
  }
  EXPECT_THAT(statuses(pair.offer({pair.request(Opcode::kRead, msn)})),
              ElementsAre(AckStatus::kHrnr));
  EXPECT_THAT(pair.responder.failures, IsEmpty());
}

TEST(Hrnr, IsCancelledOnceTheResponsesHaveDrained) {
  Pair pair({.limits = {.timeout = 10ms, .max_reads = 4096}}, Pair::kUnconnected);
  Endpoint& other = pair.a.add_tag(*pair.requester.qp, 1);
  pair.b.add_tag(*pair.responder.qp, 1);
  pair.connect();
  for (int i = 0; i < 700; ++i) {
    for (Endpoint* each : {&pair.requester, &other}) {
      each->read(pair.local.sge(0, 4 * kMtu), pair.remote.whole());
    }
  }
  ASSERT_TRUE(pair.await_sends(pair.requester, 700) && pair.await_sends(other, 700));
  EXPECT_GT(pair.counted_by_a().rx_hrnr, 0);
  EXPECT_GT(pair.counted_by_a().rx_rnr_cancels, 0);
  EXPECT_LT(pair.now - pair.options.start, EngineSettings().hrnr_backoff);
  EXPECT_EQ(pair.counted_by_a().queue_failures, 0);
}

}  // namespace
}  // namespace braid::test
