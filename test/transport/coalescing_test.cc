// Adjacent short writes share a packet, and a program cannot tell.

#include <random>

#include "test/transport/pair.h"

namespace braid::test {
namespace {

constexpr uint32_t kPage = 4096;
constexpr uint32_t kCovered = 2 * kPage + 100;  // The key's length, which ends inside a page.

/// Offsets count from a page's start at both ends, and a write has the same offset at each.
class Coalescing : public Pair, public testing::Test {
 protected:
  explicit Coalescing(Options bed_options = {}) : Pair(std::move(bed_options)) {
    b.engine.mrs().add(key, {&b.memory, FakeHost::kPd, target(0), target(0), kCovered, kAllAccess});
  }

  uint64_t target(uint32_t offset) const { return remote.address(start_of(remote) + offset); }
  Sge source(uint32_t offset, uint32_t bytes) const {
    return local.sge(start_of(local) + offset, bytes);
  }
  Bytes sent(uint32_t offset, uint32_t bytes) const {
    return Bytes(local.bytes).subspan(start_of(local) + offset, bytes);
  }
  bool has_arrived(uint32_t offset, uint32_t bytes) const {
    return same_bytes(Bytes(remote.bytes).subspan(start_of(remote) + offset, bytes),
                      sent(offset, bytes));
  }

  SendRequest write_to(uint32_t offset) const {
    return {.operation = Operation::kWrite, .rkey = key, .remote_address = target(offset)};
  }
  void write(uint32_t offset, uint32_t bytes) {
    requester.post(write_to(offset), source(offset, bytes));
  }

  /// Shows the requester that the key covers its whole range, and then changes the local bytes.
  void use_whole_key() {
    write(0, 8);
    write(8, 8);
    write(kCovered - 8, 8);
    ASSERT_TRUE(await_sends(requester, 3));
    requester.sends.clear();
    fill_random(local.bytes, 99);
  }

  std::vector<size_t> payloads() { return column(take_data(), &Sent::payload_bytes); }

  uint32_t key = kAscendingKey | 7;

 private:
  static uint64_t start_of(const Buffer& buffer) { return -buffer.address() % kPage; }
};

TEST_F(Coalescing, AdjacentWritesFillAPacketUpToWhatAscendsAndCompleteOneByOne) {
  use_whole_key();
  b.memory.after_store = [](const Copy& copy) {
    EXPECT_EQ(copy.kind, Copy::Kind::kStoreAscending);
  };
  const uint64_t packets_before = counted_by_a().tx_data_packets;
  for (uint32_t index = 0; index < 20; ++index) write(60 * index, 60);
  ASSERT_TRUE(await_sends(requester, 20));
  EXPECT_TRUE(has_arrived(0, 1200));
  EXPECT_EQ(counted_by_a().tx_data_packets - packets_before, 3);
  EXPECT_EQ(counted_by_a().tx_coalesced_writes, 17);
  EXPECT_THAT(requester.send_statuses(), Each(Status::kSuccess));
  EXPECT_THAT(requester.sends, Each(Field(&Completion::length, 60)));
  EXPECT_TRUE(std::ranges::is_sorted(requester.sends, {}, &Completion::id));
}

TEST_F(Coalescing, InlineWritesJoinEachOther) {
  use_whole_key();
  for (const uint32_t offset : {0, 5, 10}) {
    SendRequest request = write_to(offset);
    request.is_inline = true;
    request.inline_data = sent(offset, 5);
    requester.tag->post(request);
  }
  write(15, 5);
  ASSERT_TRUE(await_sends(requester, 4));
  EXPECT_TRUE(has_arrived(0, 20));
  EXPECT_EQ(counted_by_a().tx_coalesced_writes, 2);
}

TEST_F(Coalescing, StopsAtAGapAPageAnotherKeyAndAnyOtherRequest) {
  use_whole_key();
  write(0, 8);
  write(9, 9);
  requester.post(write_to(18), source(100, 10));
  write(kPage - 11, 11);
  write(kPage, 12);
  requester.send(source(0, 13));
  write(kPage + 12, 14);
  requester.write(source(kPage + 26, 15), {target(kPage + 26), 15, remote.key});
  EXPECT_THAT(payloads(), ElementsAre(8, 9, 10, 11, 12, 13, 14, 15));
}

TEST_F(Coalescing, AFencedWriteWaitsAndASentOneIsLeftAlone) {
  use_whole_key();
  write(0, 8);
  EXPECT_THAT(payloads(), ElementsAre(8));
  write(8, 16);
  SendRequest fenced = write_to(24);
  fenced.fenced = true;
  requester.post(fenced, source(24, 32));
  EXPECT_THAT(payloads(), ElementsAre(16));
}

TEST_F(Coalescing, NeedsTheKeysPromise) {
  key = remote.key;
  use_whole_key();
  write(0, 8);
  write(8, 8);
  EXPECT_THAT(payloads(), ElementsAre(8, 8));
}

TEST_F(Coalescing, TheKeysPromiseHoldsForARelaxedRegionToo) {
  b.engine.mrs().remove(key);
  b.engine.mrs().add(key,
                     {&b.memory, FakeHost::kPd, target(0), target(0), kCovered, kAllAccess, true});
  b.memory.after_store = [](const Copy& copy) {
    EXPECT_EQ(copy.kind, Copy::Kind::kStoreAscending);
  };
  write(0, kMaxTailBytes);
  ASSERT_TRUE(await_sends(requester, 1));
  EXPECT_TRUE(has_arrived(0, kMaxTailBytes));
}

TEST_F(Coalescing, AWriteBeyondTheRegionFailsAloneAfterThoseBeforeIt) {
  use_whole_key();
  for (uint32_t offset = kCovered - 20; offset < kCovered + 10; offset += 8) write(offset, 8);
  ASSERT_TRUE(await_sends(requester, 4));
  EXPECT_THAT(requester.send_statuses(), ElementsAre(Status::kSuccess, Status::kSuccess,
                                                     Status::kRemoteAccess, Status::kFlushed));
  EXPECT_TRUE(has_arrived(kCovered - 20, 16));
  EXPECT_EQ(counted_by_a().tx_coalesced_writes, 1);
}

TEST_F(Coalescing, WhenTheKeyHasGoneTheFirstFailsAndNoOtherCountsAsExecuted) {
  use_whole_key();
  b.engine.mrs().remove(key);
  for (const uint32_t offset : {0, 8, 16}) write(offset, 8);
  ASSERT_TRUE(await_sends(requester, 3));
  EXPECT_EQ(counted_by_a().tx_coalesced_writes, 2);
  EXPECT_THAT(requester.send_statuses(),
              ElementsAre(Status::kRemoteAccess, Status::kFlushed, Status::kFlushed));
  EXPECT_THAT(requester.sends, Each(Field(&Completion::fully_executed, false)));
}

class CoalescingAtTheLeastMtu : public Coalescing {
 protected:
  CoalescingAtTheLeastMtu() : Coalescing({.mtu = wire::kMinMtu}) {}
};

// Each pass over the range overwrites the last with other bytes, while that is still in flight.
TEST_F(CoalescingAtTheLeastMtu, UnderFaultsEachWriteIsInPlaceAtItsCompletionAndTheLastWins) {
  use_whole_key();
  faults = {.loss = 0.1, .reorder = 0.3, .duplicate = 0.05};
  std::mt19937 random(1);
  size_t posted = 0;
  for (const uint32_t shift : {2 * kPage, kPage, 0U}) {
    std::vector<uint32_t> ends;
    const size_t first = posted;
    for (uint32_t offset = 0; offset < kCovered; offset = ends.back(), ++posted) {
      ends.push_back(std::min<uint32_t>(offset + 1 + random() % 150, kCovered));
      requester.post(write_to(offset), source(offset + shift, ends.back() - offset));
    }
    if (shift > 0) continue;
    requester.on_send = [this, ends, first](const Completion& /*completion*/) {
      const size_t count = requester.sends.size();
      EXPECT_TRUE(count <= first || has_arrived(0, ends[count - first - 1]));
    };
  }
  ASSERT_TRUE(await_sends(requester, posted));
  EXPECT_THAT(requester.send_statuses(), Each(Status::kSuccess));
  EXPECT_TRUE(has_arrived(0, kCovered));
  EXPECT_GT(counted_by_a().tx_coalesced_writes, posted / 2);
}

}  // namespace
}  // namespace braid::test
