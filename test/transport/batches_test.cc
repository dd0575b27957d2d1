// Movers that finish late: nothing is acknowledged, completed or freed before its batch retires.

#include "test/transport/pair.h"

namespace braid::test {
namespace {

class LateMover : public testing::Test, public Pair {
 protected:
  static constexpr uint32_t kLimit = 8;

  LateMover() : Pair(Options{.batch_buffers = kLimit}) {}

  /// Lets b's mover go on, and returns the acknowledgments that b then sends.
  std::vector<wire::Ack> resume_b() {
    b.memory.stalled = false;
    return offer({});
  }
};

TEST_F(LateMover, APacketIsAcknowledgedAndItsReceiveCompletesOnlyOnceItIsInMemory) {
  responder.receive(remote.whole());
  b.memory.stalled = true;
  EXPECT_THAT(offer({send_packet(0, 0, 100)}), IsEmpty());
  EXPECT_THAT(responder.receives, IsEmpty());
  EXPECT_THAT(statuses(resume_b()), ElementsAre(AckStatus::kInOrder));
  EXPECT_THAT(responder.receive_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_TRUE(arrived(100));
}

TEST_F(LateMover, ARepeatOfAPacketInFlightIsNeitherPlacedNorAcknowledgedEarly) {
  uint32_t stored = 0;
  b.memory.after_store = [&](const Copy& copy) { stored += copy.length; };
  b.memory.stalled = true;
  const wire::DataPacket packet = write_packet(0, 0, kMtu);
  EXPECT_THAT(offer({packet}), IsEmpty());
  EXPECT_THAT(offer({packet}), IsEmpty());
  EXPECT_THAT(resume_b(), SizeIs(1));
  EXPECT_EQ(stored, kMtu);
  EXPECT_EQ(counted_by_b().rx_duplicates, 1);
}

TEST_F(LateMover, APacketLeavesOnlyOnceItsPayloadIsLoaded) {
  a.memory.stalled = true;
  write_packets(2);
  EXPECT_THAT(take_data(), IsEmpty());
  a.memory.stalled = false;
  ASSERT_TRUE(await_sends(requester, 1));
  EXPECT_TRUE(arrived(2 * kMtu));
}

TEST_F(LateMover, AnAcknowledgedRequestWaitsForTheLoadOfItsRetransmission) {
  write_packets(1);
  const Sent first = take_data().at(0);
  a.memory.stalled = true;
  while (counted_by_a().tx_retransmits == 0) {
    skip(100us);
    EXPECT_THAT(take_data(), IsEmpty());
  }
  answer(ack_through(first));
  EXPECT_THAT(requester.sends, IsEmpty());
  a.memory.stalled = false;
  a.poll();
  EXPECT_THAT(requester.send_statuses(), ElementsAre(Status::kSuccess));
}

TEST_F(LateMover, AFlushWaitsForTheStoresIntoItsReceives) {
  responder.receive(remote.whole());
  b.memory.stalled = true;
  offer({send_packet(0, 0, 100)});
  responder.tag->fail_soon({});
  b.poll();
  EXPECT_TRUE(responder.tag->failed());
  EXPECT_THAT(responder.receives, IsEmpty());
  EXPECT_THAT(statuses(resume_b()), ElementsAre(AckStatus::kOperationalError));
  EXPECT_THAT(responder.receive_statuses(), ElementsAre(Status::kFlushed));
}

TEST_F(LateMover, AFailedStoreCancelsAFlagInALaterBatchButNotAnEarlierWrite) {
  const std::vector<uint8_t> before = remote.bytes;
  b.memory.stalled = true;
  b.memory.unmapped = Bytes(remote.bytes).subspan(kMtu, 1);
  offer({write_packet(1, kMtu, kMtu)});
  offer({write_packet(0, 0, 8), write_packet(2, 3 * kMtu, 8)});
  EXPECT_THAT(statuses(resume_b()), testing::Contains(AckStatus::kAccessError));
  EXPECT_TRUE(arrived(8));
  EXPECT_TRUE(same_bytes(Bytes(remote.bytes).subspan(8), Bytes(before).subspan(8)));
}

TEST_F(LateMover, AFlagWaitsForItsDataInAnotherKindOfMemory) {
  Buffer& flag = b.add_buffer(8);
  b.set_mover(flag, b.clients.front().movers[1]);
  const std::vector<uint8_t> before = flag.bytes;
  b.memory.stalled = true;
  write_packets(2);
  requester.write(local.sge(0, 8), flag.whole());
  run_for(50us);
  EXPECT_EQ(flag.bytes, before);
  b.memory.stalled = false;
  ASSERT_TRUE(await_sends(requester, 2));
  EXPECT_TRUE(same_bytes(flag.bytes, Bytes(local.bytes).first(8)));
}

TEST_F(LateMover, AFullQueueHoldsItsPeerBackAndThenLetsItGoOn) {
  b.memory.stalled = true;
  write_packets(100);
  run_for(300us);
  EXPECT_EQ(b.engine.batch_pool().buffers, kLimit);
  EXPECT_GT(counted_by_a().rx_hrnr, 0);
  b.memory.stalled = false;
  ASSERT_TRUE(await_sends(requester, 1));
  EXPECT_GT(counted_by_a().rx_rnr_cancels, 0);
  EXPECT_TRUE(arrived(100 * kMtu));
}

TEST_F(LateMover, ResponsesThatAFullQueueRefusedComeAgainWithoutWaitingForATimer) {
  BatchQueue& batches = a.clients.front().batches;
  requester.read(local.sge(0, 4 * kMtu), remote.whole());
  ASSERT_TRUE(run_until([&] { return counted_by_b().tx_data_packets == 4; }));
  batches.set_paused(true);
  ASSERT_TRUE(run_until([&] { return counted_by_b().rx_hrnr == 4; }));
  batches.set_paused(false);
  ASSERT_TRUE(await_sends(requester, 1));
  EXPECT_TRUE(arrived(4 * kMtu));
  EXPECT_EQ(counted_by_b().tx_timeout_retransmits + counted_by_b().tx_tail_probes, 0);
}

TEST_F(LateMover, APacketOnAFlowBeyondTheLimitLeavesNoHoldToCancel) {
  BatchQueue& batches = b.clients.front().batches;
  wire::DataPacket packet = write_packet(0, 0, 8);
  packet.connection.flow = options.profile.rx_flows;
  batches.set_paused(true);
  EXPECT_THAT(statuses(offer({packet})), ElementsAre(AckStatus::kFlowUnsupported));
  batches.set_paused(false);
  EXPECT_THAT(take_output(b), IsEmpty());
}

TEST_F(LateMover, AFullQueueTakesNoMoreTransmitBuffers) {
  a.memory.stalled = true;
  write_packets(100);
  run_for(20ms);
  EXPECT_EQ(a.engine.batch_pool().buffers, kLimit);
  a.memory.stalled = false;
  ASSERT_TRUE(await_sends(requester, 1));
  EXPECT_THAT(requester.send_statuses(), ElementsAre(Status::kSuccess));
}

TEST_F(LateMover, StalledClientsShareALimitAndDelayNobodyElse) {
  constexpr uint32_t kStalled = 10;
  const auto write_to_new_client = [&]() -> Endpoint& {
    Endpoint& from = a.add_qp();
    connect(from, b.add_qp());
    from.write(local.sge(0, 100 * kMtu), b.add_buffer(100 * kMtu).whole());
    return from;
  };
  for (uint32_t count = 0; count < kStalled; ++count) {
    b.add_client().movers[0].stalled = true;
    write_to_new_client();
  }
  run_for(300us);
  EXPECT_LE(b.engine.batch_pool().buffers, BatchPool::kFullQueues * kLimit);

  b.add_client();
  const Nanos posted_at = now;
  Endpoint& bystander = write_to_new_client();
  ASSERT_TRUE(await_sends(bystander, 1));
  EXPECT_THAT(bystander.send_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_LT(now - posted_at, 200us);
}

TEST_F(LateMover, TheManyBatchesOfAStallAreFreedAfterIt) {
  std::vector<Endpoint*> writers;
  std::vector<FakeClient*> stalled;
  while (writers.size() < 2 * BatchPool::kMaxSpares) {
    stalled.push_back(&b.add_client());
    stalled.back()->movers[0].stalled = true;
    writers.push_back(&a.add_qp());
    connect(*writers.back(), b.add_qp());
    writers.back()->write(local.sge(0, kMtu), b.add_buffer(kMtu).whole());
  }
  ASSERT_TRUE(run_until([&] { return b.engine.batch_pool().size() >= writers.size(); }));
  for (FakeClient* client : stalled) client->movers[0].stalled = false;
  for (Endpoint* writer : writers) ASSERT_TRUE(await_sends(*writer, 1));
  EXPECT_EQ(b.engine.batch_pool().size(), BatchPool::kMaxSpares);
}

TEST_F(LateMover, APausedQueueBecomesIdleUnderLoadAndResumes) {
  BatchQueue& batches = b.clients.front().batches;
  b.memory.delay = [] { return 20us; };
  write_packets(500);
  ASSERT_TRUE(run_until([&] { return !batches.is_idle(); }));
  batches.set_paused(true);
  run_for(21us);
  EXPECT_FALSE(run_until([&] { return !batches.is_idle(); }, 2ms));
  EXPECT_THAT(requester.sends, IsEmpty());
  batches.set_paused(false);
  ASSERT_TRUE(await_sends(requester, 1));
  EXPECT_TRUE(arrived(500 * kMtu));
}

// A transmit buffer last held some other packet, perhaps of another user.
TEST(TransmitBuffer, NoneOfItsOldBytesLeaveAsPadding) {
  Pair pair(Pair::Options{.verified = false});
  pair.requester.send(pair.local.sge(0, kMtu + 1));
  const Flight flight = pair.take_output(pair.a).at(0);
  ASSERT_GT(flight.data()->padding, 4);
  EXPECT_THAT(flight.body().last(flight.data()->padding), Each(0));
}

}  // namespace
}  // namespace braid::test
