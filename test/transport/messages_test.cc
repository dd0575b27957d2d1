// How work requests become packets and completions, on one tag and on many.

#include "test/transport/pair.h"

namespace braid::test {
namespace {

std::vector<Sent> packets_of(Operation operation, uint32_t bytes, bool send_last = true) {
  Pair::Options options = baseline(1);
  options.profile.send_last = send_last;
  Pair pair(options);
  pair.requester.access(operation, pair.local.sge(0, bytes), pair.remote.whole());
  return pair.take_data();
}

TEST(Packets, EachOperationHasItsOpcodes) {
  const auto opcodes = [](Operation operation, bool send_last = true) {
    return column(packets_of(operation, is_atomic(operation) ? 8 : kMtu + 1, send_last),
                  &Sent::opcode);
  };
  using enum Opcode;
  EXPECT_THAT(opcodes(Operation::kSend), ElementsAre(kSend, kSendLast));
  EXPECT_THAT(opcodes(Operation::kSend, false), ElementsAre(kSend, kSend));
  EXPECT_THAT(opcodes(Operation::kSendImmediate), ElementsAre(kSend, kSendImmediateLast));
  EXPECT_THAT(opcodes(Operation::kWrite), ElementsAre(kWrite, kWrite));
  EXPECT_THAT(opcodes(Operation::kWriteImmediate),
              ElementsAre(kWriteImmediate, kWriteImmediateLast));
  EXPECT_THAT(opcodes(Operation::kRead), ElementsAre(kRead));
  EXPECT_THAT(opcodes(Operation::kReadImmediate), ElementsAre(kReadImmediate));
  EXPECT_THAT(opcodes(Operation::kFetchAdd), ElementsAre(kFetchAdd));
  EXPECT_THAT(opcodes(Operation::kCompareSwap), ElementsAre(kCompareSwap));
}

TEST(Packets, AreFullButTheLastAndRepeatTheSameReth) {
  for (uint32_t mtu = wire::kMinMtu; mtu <= wire::kMaxMtu; mtu *= 2) {
    Pair pair({.mtu = mtu, .profile = baseline(1).profile});
    pair.requester.write(pair.local.sge(0, 2 * mtu + 5), pair.remote.sge(40, 0));
    const std::vector<Sent> sent = pair.take_data();
    EXPECT_THAT(column(sent, &Sent::payload_bytes), ElementsAre(mtu, mtu, 5));
    EXPECT_THAT(column(sent, &Sent::padding), ElementsAre(0, 0, 3));
    EXPECT_THAT(column(sent, &Sent::posn), ElementsAre(0, 1, 2));
    EXPECT_THAT(column(sent, &Sent::address), Each(pair.remote.address(40)));
    EXPECT_THAT(column(sent, &Sent::rkey), Each(pair.remote.key));
    EXPECT_THAT(column(sent, &Sent::length), Each(2 * mtu + 5));
  }
}

TEST(Packets, AnAlignedSendStillDisclosesPadding) {
  EXPECT_THAT(column(packets_of(Operation::kSend, kMtu + 8), &Sent::padding), ElementsAre(0, 4));
  EXPECT_THAT(column(packets_of(Operation::kSend, 0), &Sent::padding), ElementsAre(0));
}

TEST(Packets, MsnAndCsnStartFromThePsnAndWrap) {
  Pair pair({.profile = baseline(1).profile, .psn = 0xffff'fffe});
  pair.requester.send({});
  pair.write_packets(1);
  pair.requester.access(Operation::kWriteImmediate, {}, {});
  const std::vector<Sent> sent = pair.take_data();
  ASSERT_THAT(column(sent, &Sent::msn), ElementsAre(0xfffe, 0xffff, 0));
  EXPECT_EQ(sent[0].csn, 0xffff);
  EXPECT_EQ(sent[2].csn, 0);
}

TEST(Messages, AnEmptyWriteCompletesInOrderWithoutBeingSent) {
  Pair pair(baseline(1));
  pair.write_packets(1);
  pair.requester.write({}, {.key = 0xbad});
  pair.write_packets(1);
  const std::vector<Sent> sent = pair.take_data();
  ASSERT_THAT(column(sent, &Sent::msn), ElementsAre(0, 1));
  EXPECT_THAT(pair.requester.sends, IsEmpty());
  pair.answer(pair.ack_through(sent[0]));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kSuccess, Status::kSuccess));
}

TEST(Messages, AboveThePosnSpaceAWriteIsSplitAndASendFails) {
  constexpr uint32_t kBytes = 65536 * 256 + 300;
  Pair pair({.mtu = 256, .poll_interval = 2us});
  const Buffer& source = pair.a.add_buffer(kBytes);
  const Buffer& target = pair.b.add_buffer(kBytes);
  pair.requester.write(source.whole(), target.whole());
  pair.requester.send(source.whole());
  ASSERT_TRUE(pair.await_sends(pair.requester, 2));
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kSuccess, Status::kLocalLength));
  EXPECT_EQ(pair.requester.sends[0].length, kBytes);
  EXPECT_EQ(pair.responder.tag->cdmsn(), 1);
  EXPECT_TRUE(same_bytes(target.bytes, source.bytes));
}

TEST(Messages, AShortSendReportsItsOwnLength) {
  Pair pair;
  for (const uint32_t bytes : {0U, 1U, kMtu, 2 * kMtu + 3}) {
    pair.responder.receive(pair.remote.whole());
    pair.requester.send(pair.local.sge(0, bytes));
  }
  ASSERT_TRUE(pair.await_receives(pair.responder, 4));
  EXPECT_THAT(column(pair.responder.receives, &Completion::length),
              ElementsAre(0, 1, kMtu, 2 * kMtu + 3));
}

TEST(Messages, WithoutSendLastAShortPacketOrAFullBufferEndsASend) {
  Pair::Options options;
  options.profile.send_last = false;
  Pair pair(options);
  pair.responder.receive(pair.remote.whole());
  pair.responder.receive(pair.remote.sge(0, 2 * kMtu));
  pair.requester.send(pair.local.sge(0, kMtu + 4));
  pair.requester.send(pair.local.sge(0, 2 * kMtu));
  ASSERT_TRUE(pair.await_receives(pair.responder, 2));
  EXPECT_THAT(column(pair.responder.receives, &Completion::length),
              ElementsAre(kMtu + 4, 2 * kMtu));
}

TEST(Messages, AtomicsReturnWhatTheyFound) {
  Pair pair;
  store(pair.remote.bytes.data(), uint64_t{10});
  const auto atomic = [&](Operation operation, size_t slot, uint64_t operand, uint64_t compare) {
    pair.requester.post({.operation = operation,
                         .rkey = pair.remote.key,
                         .remote_address = pair.remote.address(),
                         .operand = operand,
                         .compare = compare},
                        pair.local.sge(8 * slot, 8));
  };
  pair.tamper = [](const Flight& flight) {
    EXPECT_TRUE(!flight.data() || flight.data()->opcode != Opcode::kFetchAdd ||
                flight.data()->compare == 0);
  };
  atomic(Operation::kFetchAdd, 0, 5, 99);
  atomic(Operation::kCompareSwap, 1, 70, 14);
  atomic(Operation::kCompareSwap, 2, 80, 15);
  ASSERT_TRUE(pair.await_sends(pair.requester, 3));
  EXPECT_THAT((load<std::array<uint64_t, 3>>(pair.local.bytes.data())), ElementsAre(10, 15, 15));
  EXPECT_EQ(load<uint64_t>(pair.remote.bytes.data()), 80);
}

TEST(Messages, OutstandingReadsStayWithinTheirLimit) {
  Pair pair({.limits = {.max_reads = 3}});
  size_t requested = 0;
  size_t most = 0;
  pair.tamper = [&](const Flight& flight) {
    if (flight.from == 0 && flight.data() && !flight.data()->retransmission) ++requested;
    most = std::max(most, requested - pair.requester.sends.size());
  };
  for (int i = 0; i < 20; ++i) pair.requester.read(pair.local.sge(0, 100), pair.remote.whole());
  ASSERT_TRUE(pair.await_sends(pair.requester, 20));
  EXPECT_EQ(most, 3);
  EXPECT_TRUE(pair.arrived(100));
}

TEST(Messages, AReadWithImmediateCompletesAtTheResponderOnceItsDataIsAcknowledged) {
  Pair pair;
  pair.responder.receive({});
  pair.tamper = [](Flight& flight) { flight.dropped = flight.from == 0 && flight.ack(); };
  pair.requester.post({.operation = Operation::kReadImmediate,
                       .immediate = 77,
                       .rkey = pair.remote.key,
                       .remote_address = pair.remote.address()},
                      pair.local.sge(0, 3000));
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  pair.run_for(1ms);
  EXPECT_TRUE(pair.arrived(3000));
  EXPECT_THAT(pair.responder.receives, IsEmpty());

  pair.tamper = nullptr;
  ASSERT_TRUE(pair.await_receives(pair.responder, 1));
  const Completion& completion = pair.responder.receives[0];
  EXPECT_EQ(completion.operation, Operation::kReadImmediate);
  EXPECT_EQ(completion.immediate, 77);
  EXPECT_EQ(completion.length, 3000);
}

TEST(Tags, All256HaveTheirOwnQueuesAndSequenceNumbers) {
  constexpr uint32_t kBytes = 2000;
  Pair pair({}, Pair::kUnconnected);
  std::vector<std::pair<Endpoint*, Endpoint*>> tags{{&pair.requester, &pair.responder}};
  for (int tag = 1; tag < 256; ++tag) {
    tags.emplace_back(&pair.a.add_tag(*pair.requester.qp, tag),
                      &pair.b.add_tag(*pair.responder.qp, tag));
  }
  EXPECT_EQ(pair.requester.qp->add_tag(255, pair.requester), nullptr);
  pair.connect();
  pair.faults = {.loss = 0.05, .reorder = 0.05};
  pair.tamper = [](const Flight& flight) {
    if (const auto data = flight.data()) {
      EXPECT_LE(static_cast<uint16_t>(data->msn - 0x0101 * data->tag), 1);
    }
  };
  uint32_t offset = 0;
  for (auto [from, to] : tags) {
    from->tag->start_sending_at(0x01010101U * from->tag->number());
    to->tag->start_receiving_at(0x01010101U * to->tag->number());
    for (int i = 0; i < 2; ++i, offset += kBytes) {
      to->receive(pair.remote.sge(offset, kBytes));
      from->send(pair.local.sge(offset, kBytes));
    }
  }
  for (auto [from, to] : tags) {
    ASSERT_TRUE(pair.await_sends(*from, 2));
    ASSERT_THAT(column(to->receives, &Completion::id), ElementsAre(0, 1));
  }
  EXPECT_TRUE(pair.arrived(offset));
}

TEST(Tags, ShareOneWindowInTurnAndDoNotWaitForEachOther) {
  Pair pair({}, Pair::kUnconnected);
  Endpoint& other = pair.a.add_tag(*pair.requester.qp, 9);
  pair.b.add_tag(*pair.responder.qp, 9);
  pair.connect();
  pair.write_packets(1000);
  other.write(pair.local.sge(0, 8), pair.remote.whole());
  ASSERT_TRUE(pair.await_sends(other, 1));
  EXPECT_LT(pair.now - pair.options.start, 10us);
  EXPECT_THAT(pair.requester.sends, IsEmpty());
}

}  // namespace
}  // namespace braid::test
