// The order in which data becomes visible, and in which work completes.

#include "test/transport/pair.h"

namespace braid::test {
namespace {

bool holds(const Pair& pair, const Buffer& target, size_t offset, size_t bytes) {
  return same_bytes(Bytes(target.bytes).subspan(offset, bytes),
                    Bytes(pair.local.bytes).subspan(offset, bytes));
}

wire::DataPacket aimed_at(const Buffer& target, const Pair& pair, wire::DataPacket packet) {
  packet.address += target.address() - pair.remote.address();
  packet.rkey = target.key;
  return packet;
}

std::vector<uint64_t> ids(const std::vector<Completion>& completions) {
  return column(completions, &Completion::id);
}

void lose_start_of_first_message(Pair& pair) {
  pair.drop_once([](const Flight& flight) { return flight.data() && flight.data()->msn == 0; });
}

TEST(Completions, ASendEndsBeforeAReplyThatComesWithItsAcknowledgment) {
  Pair pair({.poll_interval = 20us});
  std::string order;
  pair.requester.on_send = [&](const Completion&) { order += "send "; };
  pair.requester.on_receive = [&](const Completion&) { order += "reply "; };
  pair.responder.on_receive = [&](const Completion&) {
    pair.responder.send(pair.remote.sge(0, 8));
  };
  pair.requester.receive(pair.local.sge(8, 8));
  pair.responder.receive(pair.remote.sge(0, 8));
  pair.requester.send(pair.local.sge(0, 8));
  ASSERT_TRUE(pair.await_receives(pair.requester, 1));
  EXPECT_EQ(order, "send reply ");
}

TEST(Placement, TheTailOfAWriteAppearsAfterTheRestInAnyArrivalOrder) {
  constexpr uint32_t kLength = 3 * kMtu + 20;  // The tail spans two packets.
  for (const bool relaxed : {false, true}) {
    std::array<int, 4> order{0, 1, 2, 3};
    do {
      Pair pair;
      Buffer& target = pair.b.add_buffer(kLength, kAllAccess, relaxed);
      pair.b.memory.after_store = [&](const Copy&) {
        if (holds(pair, target, kLength - 8, 8)) {
          EXPECT_TRUE(holds(pair, target, 0, kLength));
        }
      };
      for (const int posn : order) {
        const wire::DataPacket packet = pair.write_packet(0, 0, kLength, posn);
        EXPECT_EQ(pair.offer({aimed_at(target, pair, packet)}).at(0).max_fsn, packet.fsn);
        EXPECT_TRUE(posn == 3 || holds(pair, target, posn * kMtu, kMtu - 64)) << "placed at once";
      }
      EXPECT_TRUE(holds(pair, target, 0, kLength));
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST(Placement, NoAlignedWordOfOnePacketIsCutBetweenTwoStores) {
  for (const bool relaxed : {false, true}) {
    for (const uint32_t length : {5, 12, 65, 100, 515, 519, 520}) {
      for (const uint32_t offset : {0, 3}) {
        Pair pair;
        Buffer& target = pair.b.add_buffer(kMtu, kAllAccess, relaxed);
        const uint64_t first = target.address() + offset;
        pair.b.memory.after_store = [&](const Copy& copy) {
          EXPECT_TRUE(copy.address == first || copy.address % 8 == 0) << length << " bytes";
        };
        pair.offer({aimed_at(target, pair, pair.write_packet(0, offset, length))});
        EXPECT_TRUE(holds(pair, target, offset, length));
      }
    }
  }
}

TEST(Placement, AFlagWaitsForEarlierDataUnlessItsRegionIsRelaxed) {
  for (const bool relaxed : {false, true}) {
    Pair pair;
    Buffer& flags = pair.b.add_buffer(8, kAllAccess, relaxed);
    const wire::DataPacket data = pair.write_packet(0, 0, kMtu);
    const std::vector<wire::Ack> acks =
        pair.offer({aimed_at(flags, pair, pair.write_packet(1, 0, 8))});
    EXPECT_TRUE(acks.at(0).received.test(1)) << "acknowledged even when held";
    EXPECT_EQ(holds(pair, flags, 0, 8), relaxed);

    pair.b.memory.after_store = [&](const Copy&) {
      EXPECT_TRUE(relaxed || !holds(pair, flags, 0, 8) || pair.arrived(kMtu));
    };
    pair.inject(pair.b, {encode(data)});
    EXPECT_TRUE(holds(pair, flags, 0, 8)) << "stored before the acknowledgment leaves";
  }
}

TEST(Placement, ALatePacketNeverOverwritesANewerWrite) {
  Pair pair;
  const Buffer& fresher = pair.a.add_buffer(kMtu);
  const wire::DataPacket late = pair.write_packet(0, 0, 2 * kMtu, 0);
  wire::DataPacket newer = pair.write_packet(1, 100, 700);
  newer.payload = Bytes(fresher.bytes).first(700);
  pair.offer({pair.write_packet(0, 0, 2 * kMtu, 1), newer});

  const auto shows_newer = [&] {
    return same_bytes(Bytes(pair.remote.bytes).subspan(100, 600), newer.payload.first(600));
  };
  ASSERT_TRUE(shows_newer());
  pair.b.memory.after_store = [&](const Copy&) { EXPECT_TRUE(shows_newer()); };
  pair.offer({late});
  std::ranges::copy(newer.payload, pair.local.bytes.begin() + 100);
  EXPECT_TRUE(pair.arrived(2 * kMtu));
}

// UCX registers a buffer both ways, and makes a fence by writing to the strict key.
TEST(Placement, NoRelaxedWriteOutlastsANewerStrictOne) {
  std::array<int, 3> order{0, 1, 2};
  do {
    Pair pair;
    const Buffer& stale = pair.a.add_buffer(kMtu);
    std::array writes{pair.write_packet(0, 0, kMtu), pair.write_packet(1, 0, kMtu),
                      pair.write_packet(2, 0, kMtu)};
    writes[0].payload = stale.bytes;
    writes[0].rkey = writes[2].rkey = pair.b.add_relaxed_key(pair.remote);
    for (const int msn : order) pair.offer({writes.at(msn)});
    EXPECT_TRUE(pair.arrived(kMtu)) << testing::PrintToString(order);
  } while (std::ranges::next_permutation(order).found);
}

TEST(Placement, AShortWriteIsOneAscendingStore) {
  Pair pair({.mtu = 256});
  std::vector<Copy> stores;
  pair.b.memory.after_store = [&](const Copy& copy) { stores.push_back(copy); };
  pair.offer({pair.write_packet(0, 0, 512, 1)});
  pair.offer({pair.write_packet(0, 0, 512, 0)});
  EXPECT_THAT(column(stores, &Copy::kind), ElementsAre(Copy::Kind::kStoreAscending));
  EXPECT_TRUE(pair.arrived(512));
}

TEST(Placement, ADuplicateIsNeverPlacedTwice) {
  Pair pair;
  const wire::DataPacket first = pair.write_packet(0, 0, 2 * kMtu, 0);
  wire::DataPacket under_another_fsn = pair.write_packet(0, 0, 2 * kMtu, 0);
  const wire::DataPacket second = pair.write_packet(0, 0, 2 * kMtu, 1);
  wire::DataPacket add = pair.request(Opcode::kFetchAdd, 1);
  add.operand = 1;
  size_t stored = 0;
  pair.b.memory.after_store = [&](const Copy& copy) { stored += copy.length; };

  pair.offer({first, first, add, add});
  pair.offer({first, under_another_fsn, add});
  EXPECT_EQ(stored, kMtu);
  pair.offer({second, second});
  pair.offer({first, second, add});
  EXPECT_EQ(stored, 2 * kMtu + kAtomicBytes);
}

TEST(Placement, ABurstTakesOneCall) {
  Pair pair;
  std::vector<wire::DataPacket> burst;
  burst.reserve(64);
  for (uint16_t i = 0; i < 64; ++i) {
    burst.push_back(pair.write_packet(i / 2, i / 2 * 2 * kMtu, 2 * kMtu, i % 2));
  }
  pair.offer(burst);
  EXPECT_TRUE(pair.arrived(64 * kMtu));
  EXPECT_EQ(pair.b.memory.calls, 1);
}

TEST(Ordering, AReadAndAnAtomicSeeEarlierWrites) {
  for (const Operation operation : {Operation::kRead, Operation::kFetchAdd}) {
    Pair pair;
    Buffer& target = pair.b.add_buffer(kMtu, kAllAccess, /*relaxed_ordering=*/true);
    const Buffer& result = pair.a.add_buffer(8);
    lose_start_of_first_message(pair);
    pair.requester.write(pair.local.sge(0, kMtu), target.whole());
    pair.requester.access(operation, result.whole(), target.whole(), 5);
    ASSERT_TRUE(pair.await_sends(pair.requester, 2));

    const auto written = load<uint64_t>(pair.local.bytes.data());
    EXPECT_EQ(load<uint64_t>(result.bytes.data()), written);
    EXPECT_EQ(load<uint64_t>(target.bytes.data()), written + (is_atomic(operation) ? 5 : 0));
  }
}

TEST(Ordering, AWriteWithImmediateCompletesAfterEarlierWrites) {
  Pair pair;
  lose_start_of_first_message(pair);
  pair.responder.receive({});
  pair.responder.on_receive = [&](const Completion&) { EXPECT_TRUE(pair.arrived(8 * kMtu)); };
  pair.write_packets(8);
  pair.requester.post({.operation = Operation::kWriteImmediate, .immediate = 77}, {});
  ASSERT_TRUE(pair.await_sends(pair.requester, 2));
  EXPECT_THAT(ids(pair.requester.sends), ElementsAre(0, 1));
  EXPECT_THAT(column(pair.responder.receives, &Completion::immediate), ElementsAre(77));
}

TEST(Ordering, ReorderedSendsMatchTheirOwnReceivesAndCompleteInOrder) {
  Pair pair;
  pair.responder.receive(pair.remote.sge(0, 100));
  pair.responder.receive(pair.remote.sge(100, 100));
  const wire::DataPacket first = pair.send_packet(0, 0, 10);
  wire::DataPacket write = pair.write_packet(1, 500, 8);
  write.csn = 1;  // Means nothing on a plain write.
  pair.offer({pair.send_packet(2, 1, 20), write});
  EXPECT_THAT(pair.responder.receives, IsEmpty());
  pair.offer({first});
  EXPECT_THAT(ids(pair.responder.receives), ElementsAre(0, 1));
  EXPECT_THAT(column(pair.responder.receives, &Completion::length), ElementsAre(10, 20));
}

TEST(Ordering, AFenceHoldsItsRequestAndThoseAfterIt) {
  Pair pair(baseline(1));
  pair.write_packets(1);
  pair.requester.post({.operation = Operation::kSend, .fenced = true}, {});
  pair.write_packets(1);
  const std::vector<Sent> before = pair.take_data();
  ASSERT_THAT(column(before, &Sent::msn), ElementsAre(0));
  pair.skip(8us);
  EXPECT_EQ(pair.answer(pair.ack_through(before[0])).at(0).msn, 1);
}

/// Three sends, of which the first is late. Returns the ids in the order that each end saw them.
auto completion_orders(bool unordered_sends, bool unordered_receives, bool fence_second) {
  Pair pair({}, Pair::kUnconnected);
  pair.requester.tag->set_unordered(unordered_sends, false);
  pair.responder.tag->set_unordered(false, unordered_receives);
  pair.connect();
  lose_start_of_first_message(pair);
  for (uint64_t id = 0; id < 3; ++id) {
    const bool fenced = fence_second && id == 1;
    const Sge into = pair.remote.sge(100 * id, 100);
    pair.responder.tag->post(ReceiveRequest{id, {&into, 1}, fenced});
    pair.requester.post({.completion_fenced = fenced}, pair.local.sge(100 * id, 100));
  }
  EXPECT_TRUE(pair.await_sends(pair.requester, 3));
  EXPECT_TRUE(pair.arrived(300));
  return std::pair(ids(pair.requester.sends), ids(pair.responder.receives));
}

TEST(Unordered, IsChosenForEachQueueByItself) {
  const std::vector<uint64_t> posted{0, 1, 2};
  const std::vector<uint64_t> arrived{1, 2, 0};
  EXPECT_EQ(completion_orders(false, false, false), std::pair(posted, posted));
  EXPECT_EQ(completion_orders(true, false, false), std::pair(arrived, posted));
  EXPECT_EQ(completion_orders(false, true, false), std::pair(posted, arrived));
}

TEST(Unordered, ACompletionFenceHoldsOnlyItsOwnRequest) {
  const std::vector<uint64_t> expected{2, 0, 1};
  EXPECT_EQ(completion_orders(true, true, true), std::pair(expected, expected));
}

TEST(Unordered, EverySendCompletesOnceUnderFaults) {
  constexpr uint32_t kCount = 300;
  constexpr uint32_t kBytes = 3000;
  Pair pair({}, Pair::kUnconnected);
  for (Endpoint* each : {&pair.requester, &pair.responder}) each->tag->set_unordered(true, true);
  pair.connect();
  pair.faults = {.loss = 0.1, .reorder = 0.1, .duplicate = 0.05};
  pair.responder.on_receive = [&](const Completion& completion) {
    EXPECT_TRUE(holds(pair, pair.remote, completion.id * kBytes, kBytes));
  };
  std::vector<uint64_t> all;
  for (uint32_t i = 0; i < kCount; ++i) {
    pair.responder.receive(pair.remote.sge(i * kBytes, kBytes));
    all.push_back(pair.requester.send(pair.local.sge(i * kBytes, kBytes)));
  }
  ASSERT_TRUE(pair.await_sends(pair.requester, kCount));
  pair.run_for(1ms);
  for (std::vector<uint64_t> seen : {ids(pair.requester.sends), ids(pair.responder.receives)}) {
    EXPECT_NE(seen, all);
    std::ranges::sort(seen);
    EXPECT_EQ(seen, all);
  }
  EXPECT_EQ(pair.a.engine.messages_in_use() + pair.b.engine.messages_in_use(), 0);
}

}  // namespace
}  // namespace braid::test
