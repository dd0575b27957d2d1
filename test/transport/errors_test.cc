// Requests that cannot be carried out: which NAK is sent, and what each program is told.

#include "test/transport/pair.h"

namespace braid::test {
namespace {

using enum Status;

/// Two tags on each end, of which tag 0 is the one that goes wrong.
struct TwoTags : Pair {
  TwoTags() : Pair({}, kUnconnected) { connect(); }

  testing::AssertionResult other_tag_works() {
    other_responder.receive(remote.sge(kBufferBytes - 8, 8));
    other_requester.send(local.sge(0, 8));
    if (await_sends(other_requester, 1) && other_requester.sends[0].status == kSuccess) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure();
  }

  Endpoint& other_requester = a.add_tag(*requester.qp, 1);
  Endpoint& other_responder = b.add_tag(*responder.qp, 1);
};

TEST(Errors, ARequestThatIsPostedWithAnErrorFailsInItsTurnAndIsNotExecuted) {
  TwoTags pair;
  const Sge source = pair.local.sge(0, 8);
  pair.requester.write(source, pair.remote.sge(0, 8));
  pair.requester.tag->post(SendRequest{.operation = Operation::kWrite,
                                       .rkey = pair.remote.key,
                                       .remote_address = pair.remote.address(),
                                       .sges = {&source, 1},
                                       .error = kLocalOperation});
  pair.requester.write(source, pair.remote.sge(0, 8));
  ASSERT_TRUE(pair.await_sends(pair.requester, 3));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kSuccess, kLocalOperation, kFlushed));
  EXPECT_EQ(pair.b.engine.counters().rx_data_packets, 1);
}

TEST(Errors, AWrongKeyRangeOrPermissionIsAnAccessError) {
  using Spoil = std::function<Sge(Pair&, Access needed)>;
  const std::map<std::string, Spoil> spoilers{
      {"unknown key", [](Pair& pair, Access) { return Sge{pair.remote.address(), 8, 0xbad}; }},
      {"before the start",
       [](Pair& pair, Access) { return Sge{pair.remote.address() - 8, 8, pair.remote.key}; }},
      {"past the end", [](Pair& pair, Access) { return pair.b.add_buffer(15).sge(8, 8); }},
      {"address wraps", [](Pair& pair, Access) { return Sge{~uint64_t{7}, 8, pair.remote.key}; }},
      {"region forbids",
       [](Pair& pair, Access needed) {
         return pair.b.add_buffer(8, kAllAccess & ~needed).whole();
       }},
      {"QP forbids",
       [](Pair& pair, Access needed) {
         pair.responder.qp->set_access(kAllAccess & ~needed);
         return pair.remote.whole();
       }},
      {"other domain",
       [](Pair& pair, Access) {
         const uint64_t address = pair.remote.address();
         pair.b.engine.mrs().add(
             7, {&pair.b.memory, FakeHost::kPd + 1, address, address, 8, kAllAccess});
         return Sge{address, 8, 7};
       }},
  };
  for (const auto& [name, spoil] : spoilers) {
    for (const auto& [operation, needed] :
         {std::pair(Operation::kWrite, kRemoteWrite), std::pair(Operation::kRead, kRemoteRead),
          std::pair(Operation::kFetchAdd, kRemoteAtomic)}) {
      SCOPED_TRACE(name + ", access " + std::to_string(needed));
      TwoTags pair;
      pair.requester.access(operation, pair.local.sge(0, 8), spoil(pair, needed));
      ASSERT_TRUE(pair.await_sends(pair.requester, 1));
      EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRemoteAccess));
      EXPECT_EQ(pair.counted_by_b().tx_nak_access_error, 1);
      EXPECT_EQ(pair.counted_by_a().rx_nak_access_error, 1);
      EXPECT_EQ(pair.b.memory.calls, 0);

      ASSERT_THAT(column(pair.responder.failures, &Failure::status), ElementsAre(kRemoteAccess));
      EXPECT_TRUE(pair.responder.failures[0].by_peer_request);
      EXPECT_FALSE(pair.responder.failures[0].completed) << "so it takes an asynchronous event";
      EXPECT_TRUE(pair.other_tag_works());
    }
  }
}

TEST(Errors, ANakNamesTheOffendingPacketAndAcknowledgesNothing) {
  TwoTags pair;
  pair.offer({pair.write_packet(0, 0, 8), pair.write_packet(1, 0, 8)});
  wire::DataPacket bad = pair.write_packet(0, 0, 8);
  bad.tag = 1;
  bad.rkey = 0xbad;
  for (int attempt = 0; attempt < 2; ++attempt) {
    const std::vector<wire::Ack> naks = pair.offer({bad});
    ASSERT_THAT(statuses(naks), ElementsAre(AckStatus::kAccessError));
    EXPECT_EQ(naks[0].tag, 1);
    EXPECT_EQ(naks[0].cumulative_fsn, 2);
    EXPECT_EQ(naks[0].max_fsn, 2);
    EXPECT_EQ(naks[0].cdmsn, 0);
    EXPECT_EQ(naks[0].permitted_gbps, 0);
  }
}

TEST(Errors, ASendTooLongForItsReceiveIsAnInvalidRequest) {
  for (const auto& [sent, room] : {std::pair(8U, 7U), std::pair(kMtu + 1, kMtu),
                                   std::pair(5 * kMtu, 2 * kMtu), std::pair(1U, 0U)}) {
    TwoTags pair;
    const std::vector<uint8_t> before = pair.remote.bytes;
    pair.responder.receive(pair.remote.sge(0, room));
    pair.responder.receive(pair.remote.whole());
    pair.requester.send(pair.local.sge(0, sent));
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRemoteInvalidRequest));
    EXPECT_THAT(pair.responder.receive_statuses(), ElementsAre(kLocalLength, kFlushed));
    EXPECT_TRUE(same_bytes(Bytes(pair.remote.bytes).subspan(room), Bytes(before).subspan(room)));
    EXPECT_TRUE(pair.other_tag_works());
  }
}

TEST(Errors, AReceiveWithAWrongKeyIsAnOperationalError) {
  Pair pair;
  pair.responder.receive(pair.b.add_buffer(8, kRemoteRead).whole());
  pair.requester.send(pair.local.sge(0, 8));
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRemoteOperation));
  EXPECT_THAT(pair.responder.receive_statuses(), ElementsAre(kLocalProtection));
}

TEST(Errors, ARequestThatShouldNeverBeSentFailsTheWholeQp) {
  for (const int opcode : {0xc3, 0xc5, 0xc6, 0xc7, 0xd3, 0xd4, 0xd7, 0xde}) {
    SCOPED_TRACE(opcode);
    TwoTags pair;
    wire::DataPacket packet = pair.request(Opcode::kCompareSwap, 0);
    packet.address += 4;  // Misaligned for the atomic. The writes are empty.
    std::vector<uint8_t> body = encode(packet);
    body[0] = opcode;
    if (opcode == 0xc6 || opcode == 0xc7) body.resize(48);
    pair.inject(pair.b, {body});

    EXPECT_THAT(statuses(pair.offer({})), ElementsAre(AckStatus::kInvalidRequest));
    EXPECT_TRUE(pair.responder.tag->failed());
    EXPECT_TRUE(pair.other_responder.tag->failed());
    EXPECT_EQ(pair.counted_by_b().tx_nak_invalid_request, 1);
    EXPECT_EQ(pair.counted_by_b().rx_forbidden_empty, body.size() == 48 ? 1 : 0);
  }
}

TEST(Errors, APacketThatContradictsItsMessageIsAnInvalidRequest) {
  const std::vector<std::function<void(wire::DataPacket&)>> spoilers{
      [](auto& packet) { packet.address += 8; },
      [](auto& packet) { packet.length += kMtu; },
      [](auto& packet) { packet.posn = 3; },
      [](auto& packet) { packet.payload = packet.payload.first(8); },
      [](auto& packet) { packet.opcode = Opcode::kSend; },
  };
  for (const auto& spoil : spoilers) {
    Pair pair;
    pair.offer({pair.write_packet(0, 0, 3 * kMtu, 0)});
    const std::vector<uint8_t> before = pair.remote.bytes;
    wire::DataPacket packet = pair.write_packet(0, 0, 3 * kMtu, 1);
    spoil(packet);
    EXPECT_THAT(statuses(pair.offer({packet})), ElementsAre(AckStatus::kInvalidRequest));
    EXPECT_TRUE(same_bytes(pair.remote.bytes, before));
  }
}

TEST(Errors, AnUnknownNakCodeFailsTheRequestThatItNames) {
  Pair pair(baseline(1));
  pair.write_packets(1);
  std::vector<uint8_t> nak = encode(pair.nak(pair.take_data().at(0), AckStatus::kAccessError));
  nak[18] = 0x66;
  pair.inject(pair.a, {nak});
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRemoteOperation));
  EXPECT_EQ(pair.counted_by_a().rx_nak_operational_error, 1);
}

TEST(Errors, AnInvalidWorkRequestFailsInItsTurnWithoutBeingSent) {
  const auto status_of = [](const std::function<void(Pair&)>& post) {
    Pair pair;
    pair.write_packets(1);
    post(pair);
    pair.write_packets(1);
    EXPECT_TRUE(pair.await_sends(pair.requester, 3));
    EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kSuccess, testing::_, kFlushed));
    EXPECT_EQ(pair.counted_by_a().tx_data_packets, 1);
    return pair.requester.sends.at(1).status;
  };
  EXPECT_EQ(status_of([](Pair& p) { p.requester.send({p.local.address(), 8, 0xbad}); }),
            kLocalProtection);
  EXPECT_EQ(status_of([](Pair& p) { p.requester.send(p.local.sge(1, Pair::kBufferBytes)); }),
            kLocalProtection);
  EXPECT_EQ(status_of([](Pair& p) {
              p.requester.read(p.a.add_buffer(8, kLocalRead).whole(), p.remote.whole());
            }),
            kLocalProtection);
  EXPECT_EQ(status_of([](Pair& p) {
              p.requester.access(Operation::kFetchAdd, p.local.sge(0, 4), p.remote.whole());
            }),
            kLocalLength);
  EXPECT_EQ(status_of([](Pair& p) {
              p.requester.post({.operation = Operation::kRead, .is_inline = true}, {});
            }),
            kLocalOperation);
}

TEST(Flush, ProgramsSeeSuccessesThenOneErrorThenFlushesUnderLoss) {
  for (uint64_t seed = 1; seed <= 40; ++seed) {
    SCOPED_TRACE(seed);
    Pair pair({.seed = seed});
    pair.faults = {.loss = 0.2, .reorder = 0.2};
    for (int i = 0; i < 2; ++i) pair.responder.receive(pair.remote.sge(0, 9 * kMtu));
    pair.requester.send(pair.local.sge(0, 9 * kMtu));
    pair.requester.read(pair.local.sge(9 * kMtu, 5000), pair.remote.sge(9 * kMtu, 5000));
    pair.requester.write(pair.local.sge(0, 3 * kMtu), {pair.remote.address(), 0, 0xbad});
    pair.requester.post({.signaled = false}, pair.local.sge(0, 8));
    ASSERT_TRUE(pair.await_sends(pair.requester, 4));
    ASSERT_TRUE(pair.await_receives(pair.responder, 2));
    EXPECT_THAT(pair.requester.send_statuses(),
                ElementsAre(kSuccess, kSuccess, kRemoteAccess, kFlushed));
    EXPECT_THAT(pair.responder.receive_statuses(), ElementsAre(kSuccess, kFlushed));
    EXPECT_TRUE(pair.arrived(9 * kMtu + 5000));
    EXPECT_EQ(pair.a.engine.messages_in_use() + pair.b.engine.messages_in_use(), 0);
  }
}

TEST(Flush, CoversBothQueuesAndLaterPostsUntilAReset) {
  Pair pair;
  pair.requester.receive(pair.local.whole());
  pair.write_packets(500);
  pair.run_for(5us);
  pair.requester.qp->fail_all_tags({});
  pair.a.engine.settle();
  pair.write_packets(1);
  pair.requester.receive(pair.local.whole());
  pair.a.engine.settle();
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kFlushed, kFlushed));
  EXPECT_THAT(pair.requester.receive_statuses(), ElementsAre(kFlushed, kFlushed));
  EXPECT_THAT(pair.requester.failures, SizeIs(1));
  EXPECT_THAT(pair.take_data(), IsEmpty());

  pair.run_for(1ms);
  for (Endpoint* each : {&pair.requester, &pair.responder}) {
    each->qp->reset();
    each->qp->set_access(kAllAccess);
    each->tag = each->qp->tags().find(0);
  }
  pair.connect();
  pair.write_packets(600);
  ASSERT_TRUE(pair.await_sends(pair.requester, 3));
  EXPECT_TRUE(pair.arrived(600 * kMtu));
}

TEST(Flush, TellsWhichRequestsWereFullyExecuted) {
  Pair pair;
  pair.tamper = [](Flight& flight) { flight.dropped = flight.data() && flight.data()->msn != 1; };
  for (int i = 0; i < 3; ++i) {
    pair.responder.receive(pair.remote.whole());
    pair.requester.send(pair.local.sge(0, 8));
  }
  pair.run_for(100us);
  for (Endpoint* each : {&pair.requester, &pair.responder}) each->qp->fail_all_tags({});
  pair.run_for(1us);
  for (const std::vector<Completion>& flushed : {pair.requester.sends, pair.responder.receives}) {
    EXPECT_THAT(column(flushed, &Completion::status), Each(kFlushed));
    EXPECT_THAT(column(flushed, &Completion::fully_executed), ElementsAre(false, true, false));
  }
}

TEST(Flush, OneTagCanBeResetWhileTheOthersGoOn) {
  TwoTags pair;
  pair.requester.write(pair.local.whole(), {pair.remote.address(), 0, 0xbad});
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_TRUE(pair.other_tag_works());
  pair.run_for(100us);

  for (Endpoint* each : {&pair.requester, &pair.responder}) {
    each->tag = &each->qp->reset_tag(*each->tag);
    each->tag->start_sending_at(5000);
    each->tag->start_receiving_at(5000);
  }
  pair.write_packets(600);
  ASSERT_TRUE(pair.await_sends(pair.requester, 2));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRemoteAccess, kSuccess));
  EXPECT_TRUE(pair.arrived(600 * kMtu));
}

TEST(Flush, APeerInErrorAnswersWithAnOperationalError) {
  Pair pair;
  pair.responder.qp->fail_all_tags({});
  pair.write_packets(1);
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRemoteOperation));
  EXPECT_EQ(pair.counted_by_b().tx_nak_operational_error, 1);
  EXPECT_FALSE(pair.arrived(8));
}

TEST(FailedCopy, IsNeverAcknowledgedAndSparesTheRestOfItsBurst) {
  TwoTags pair;
  pair.b.memory.unmapped = Bytes(pair.remote.bytes).subspan(5 * kMtu, 1);
  wire::DataPacket before = pair.write_packet(0, 0, kMtu);
  const wire::DataPacket faulty = pair.write_packet(0, 5 * kMtu, kMtu);
  wire::DataPacket after = pair.write_packet(1, kMtu, kMtu);
  before.tag = after.tag = 1;
  const std::vector<wire::Ack> acks = pair.offer({before, faulty, after});
  ASSERT_THAT(statuses(acks), ElementsAre(AckStatus::kAccessError, AckStatus::kSelective));
  EXPECT_EQ(acks[0].cumulative_fsn, faulty.fsn);
  EXPECT_EQ(acks[1].cumulative_fsn, before.fsn);
  EXPECT_EQ(acks[1].received.wire_word(0), 0b10);
  EXPECT_TRUE(pair.arrived(2 * kMtu));
  EXPECT_TRUE(pair.responder.tag->failed());
  EXPECT_FALSE(pair.other_responder.tag->failed());
}

TEST(FailedCopy, FailsTheRequestAtWhicheverEndItHappens) {
  struct Case {
    Operation operation;
    bool at_requester;
    Status expected;
  };
  for (const Case& each :
       {Case{Operation::kWrite, true, kLocalProtection},
        Case{Operation::kRead, true, kLocalProtection},
        Case{Operation::kFetchAdd, true, kLocalProtection},
        Case{Operation::kWrite, false, kRemoteAccess}, Case{Operation::kRead, false, kRemoteAccess},
        Case{Operation::kSend, false, kRemoteOperation},
        Case{Operation::kFetchAdd, false, kRemoteAccess}}) {
    SCOPED_TRACE(testing::Message()
                 << static_cast<int>(each.operation) << " " << each.at_requester);
    TwoTags pair;
    const uint32_t bytes = is_atomic(each.operation) ? 8 : 20 * kMtu;
    FakeHost& host = each.at_requester ? pair.a : pair.b;
    const Buffer& buffer = each.at_requester ? pair.local : pair.remote;
    host.memory.unmapped = Bytes(buffer.bytes).subspan(64 * kMtu + bytes / 2, 1);
    pair.responder.receive(pair.remote.sge(64 * kMtu, bytes));
    pair.requester.read(pair.local.sge(0, 30 * kMtu), pair.remote.whole());
    pair.requester.access(each.operation, pair.local.sge(64 * kMtu, bytes),
                          pair.remote.sge(64 * kMtu, bytes));
    pair.requester.write(pair.local.sge(0, 8), pair.remote.sge(200 * kMtu, 8));
    ASSERT_TRUE(pair.await_sends(pair.requester, 3));
    EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kSuccess, each.expected, kFlushed));
    EXPECT_GE(host.engine.counters().memory_faults, 1);
    EXPECT_TRUE(pair.other_tag_works());
  }
}

TEST(FailedCopy, TheNakForAnUnreadableReadNamesAStaleFsn) {
  Pair pair;
  pair.b.memory.unmapped = pair.remote.bytes;
  wire::DataPacket read = pair.request(Opcode::kRead, 0);
  read.length = 8;
  read.fsn = read.una = 40;
  const std::vector<wire::Ack> acks = pair.offer({read});
  ASSERT_THAT(statuses(acks), ElementsAre(AckStatus::kInOrder, AckStatus::kAccessError));
  EXPECT_EQ(acks[1].max_fsn, 39);
  EXPECT_EQ(acks[1].cdmsn, 0);
  EXPECT_THAT(column(pair.responder.failures, &Failure::status), ElementsAre(kRemoteAccess));
}

// UCX frees a rendezvous buffer as soon as the reader says that it is done.
TEST(FailedCopy, MemoryThatGoesAfterItWasReadFailsOnlyAReadThatLacksData) {
  for (const bool deregistered : {true, false}) {
    for (const bool data_lost : {false, true}) {
      SCOPED_TRACE(testing::Message() << deregistered << " " << data_lost);
      Pair pair;
      bool dropped = false;
      pair.drop_once([&](const Flight& flight) {
        return dropped =
                   data_lost ? flight.from == 1 && flight.data() : flight.from == 0 && flight.ack();
      });
      pair.requester.read(pair.local.sge(0, 1001), pair.remote.whole());
      while (!dropped) pair.run_for(1us);
      if (deregistered) pair.b.engine.mrs().remove(pair.remote.key);
      pair.b.memory.unmapped = pair.remote.bytes;
      pair.run_for(1s);

      EXPECT_GE(pair.counted_by_b().tx_retransmits, 1);
      EXPECT_LE(pair.counted_by_b().tx_retransmits, 2);
      EXPECT_THAT(pair.requester.send_statuses(),
                  ElementsAre(data_lost ? kRemoteAccess : kSuccess));
      EXPECT_THAT(pair.responder.failures, SizeIs(data_lost ? 1 : 0));
    }
  }
}

TEST(FailedCopy, AHeldTailThatFailsLetsNoSuccessThrough) {
  Pair pair;
  pair.b.memory.unmapped = Bytes(pair.remote.bytes).subspan(9 * kMtu, 1);
  pair.drop_once([](const Flight& flight) { return flight.data().has_value(); });
  pair.write_packets(1);
  pair.requester.write(pair.local.sge(0, 8), pair.remote.sge(9 * kMtu, 8));
  ASSERT_TRUE(pair.await_sends(pair.requester, 2));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRemoteAccess, kFlushed));
}

TEST(FailedCopy, MemoryIsLeftAloneOnceItsRegionIsRemoved) {
  Pair pair;
  pair.write_packets(1000);
  pair.run_for(20us);
  pair.b.engine.mrs().remove(pair.remote.key);
  const std::vector<uint8_t> before = pair.remote.bytes;
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRemoteAccess));
  EXPECT_TRUE(same_bytes(pair.remote.bytes, before));
}

TEST(DeadPeer, FailsEveryTagAfterTimeoutTimesOneMoreThanTheRetries) {
  for (const RetryLimits& limits : {RetryLimits{.timeout = 2ms, .retry_count = 0},
                                    RetryLimits{.timeout = 2ms, .retry_count = 7},
                                    RetryLimits{.timeout = 4096ns * (1 << 20), .retry_count = 1}}) {
    TwoTags pair;
    pair.requester.qp->set_retry_limits(limits);
    pair.faults.loss = 1;
    pair.write_packets(20);
    pair.write_packets(1);
    pair.other_requester.receive(pair.local.whole());
    ASSERT_TRUE(pair.await_sends(pair.requester, 2));
    const Nanos late = pair.now - pair.options.start - limits.timeout * (limits.retry_count + 1);
    EXPECT_GE(late, 0ns);
    EXPECT_LT(late, 100us);
    EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRetryExceeded, kFlushed));
    EXPECT_THAT(pair.other_requester.receive_statuses(), ElementsAre(kFlushed));
    EXPECT_EQ(pair.a.engine.messages_in_use(), 0);
  }
}

TEST(DeadPeer, IsNoticedBehindALiveEngine) {
  Pair pair;
  pair.b.engine.destroy_qp(*pair.responder.qp);
  pair.write_packets(1);
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRetryExceeded));
  EXPECT_GT(pair.counted_by_a().rx_hrnr, 10);
}

TEST(DeadPeer, IsNoticedInTheMiddleOfAReadByBothEnds) {
  Pair pair;
  pair.requester.read(pair.local.whole(), pair.remote.whole());
  pair.run_for(20us);
  pair.faults.loss = 1;
  pair.run_for(100ms);
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kRetryExceeded));
  ASSERT_THAT(column(pair.responder.failures, &Failure::status), ElementsAre(kRetryExceeded));
  EXPECT_FALSE(pair.responder.failures[0].completed);
}

TEST(DeadPeer, IsNotInferredFromAStallOfThisHostOrWithNoTimeout) {
  for (const Nanos timeout : {10ms, 0ms}) {
    Pair pair({.limits = {.timeout = timeout}});
    pair.faults.loss = 1;
    pair.write_packets(1);
    pair.run_for(timeout == 0ns ? 100s : 10us);
    pair.skip(1s);
    pair.faults.loss = 0;
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kSuccess));
  }
}

TEST(Errors, ARequestThatOutlastsItsTimeLimitFails) {
  Pair::Options options;
  options.profile.request_timeout = 5ms;
  Pair pair(options);
  pair.requester.send({});
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(kResponseTimeout));
  EXPECT_EQ((pair.now - pair.options.start) / 1ms, 5);
}

TEST(Errors, AWriteWithImmediateAndAWrongKeyFailsItsReceive) {
  Pair pair;
  for (int count = 0; count < 2; ++count) pair.responder.receive(pair.remote.whole());
  pair.requester.access(Operation::kWriteImmediate, pair.local.sge(0, 3 * kMtu),
                        {pair.remote.address(), 0, pair.remote.key + 1});
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kRemoteAccess));
  EXPECT_THAT(pair.responder.receive_statuses(),
              ElementsAre(Status::kLocalAccess, Status::kFlushed));
}

TEST(Errors, OrdinaryDuplicatesAreCountedAsNothingWorse) {
  Pair pair({.poll_interval = 3us});
  pair.faults.duplicate = 1;
  for (int count = 0; count < 20; ++count) {
    pair.write_packets(2);
    pair.requester.read(pair.local.sge(8 * kMtu, 2 * kMtu), pair.remote.whole());
  }
  ASSERT_TRUE(pair.await_sends(pair.requester, 40));
  for (const Counters& counted : {pair.counted_by_a(), pair.counted_by_b()}) {
    EXPECT_GE(counted.rx_duplicates, 30);
    EXPECT_EQ(counted.rx_repeated_posns, 0);
    EXPECT_EQ(counted.rx_unmatched_responses, 0);
  }
}

}  // namespace
}  // namespace braid::test
