// Payloads that are not copied: lent to the port on the way out, or carried by a completion.

#include "test/transport/pair.h"

namespace braid::test {
namespace {

class Lending : public testing::Test, public Pair {
 protected:
  Lending() : Pair(Options{.mtu = 4096}) {}

  size_t lent_by(const std::function<void()>& post) {
    const size_t before = lent_payloads;
    post();
    EXPECT_TRUE(await_sends(requester, requester.sends.size() + 1));
    return lent_payloads - before;
  }
};

TEST_F(Lending, LongPayloadsInMappedMemoryAreLentAndArriveIntact) {
  a.map(local);
  constexpr uint32_t kBytes = 5 * 4096 + 1027;
  EXPECT_EQ(lent_by([&] { requester.write(local.sge(0, kBytes), remote.whole()); }), 6);
  EXPECT_TRUE(arrived(kBytes));
  EXPECT_EQ(counted_by_b().rx_bad_mcrc, 0);
  EXPECT_EQ(lent_by([&] { requester.write(local.sge(0, 1023), remote.whole()); }), 0);
}

TEST_F(Lending, AReadResponseIsCopiedSinceItsOwnerMayChangeIt) {
  b.map(remote);
  EXPECT_EQ(lent_by([&] { requester.read(local.sge(0, 8192), remote.whole()); }), 0);
  EXPECT_TRUE(arrived(8192));
}

TEST_F(Lending, ARetransmissionIsCopied) {
  a.map(local);
  drop_once([](const Flight& flight) { return flight.data().has_value(); });
  EXPECT_EQ(lent_by([&] { requester.write(local.sge(0, 4096), remote.whole()); }), 1);
  EXPECT_EQ(counted_by_b().rx_needed_retransmits, 1);
  EXPECT_TRUE(arrived(4096));
}

TEST_F(Lending, NothingIsSentFromAViewThatHasBroken) {
  a.map(local).broken = true;
  EXPECT_EQ(lent_by([&] { requester.write(local.sge(0, 8192), remote.whole()); }), 0);
  EXPECT_THAT(requester.send_statuses(), ElementsAre(Status::kLocalProtection));
  EXPECT_EQ(counted_by_b().rx_data_packets, 0);
}

class Carrying : public testing::Test, public Pair {
 protected:
  Carrying() {
    requester.on_send = responder.on_receive = [this](const Completion& completion) {
      const Bytes payload = completion.carried.payload;
      carried.emplace_back(payload.begin(), payload.end());
      addresses.push_back(completion.carried.address);
    };
  }

  void receive(const Buffer& buffer, uint32_t offset) {
    const Sge into = buffer.sge(offset, 2 * kMtu);
    responder.tag->post(ReceiveRequest{.sges = {&into, 1}, .may_carry = true});
  }

  void read(uint32_t bytes) {
    requester.post({.operation = Operation::kRead,
                    .may_carry = true,
                    .rkey = remote.key,
                    .remote_address = remote.address()},
                   private_to_a.sge(0, bytes));
  }

  static std::vector<uint8_t> start_of(const Buffer& buffer, size_t bytes) {
    return {buffer.bytes.data(), buffer.bytes.data() + bytes};
  }

  Buffer& private_to_a = a.add_buffer(kBufferBytes, kLocalWrite);
  Buffer& private_to_b = b.add_buffer(kBufferBytes, kLocalWrite);
  std::vector<std::vector<uint8_t>> carried;
  std::vector<uint64_t> addresses;
};

TEST_F(Carrying, ABurstOfShortSendsMakesNoCopy) {
  for (const uint32_t offset : {0, 5000}) receive(private_to_b, offset);
  offer({send_packet(0, 0, 1), send_packet(1, 1, kMaxCarriedBytes)});
  EXPECT_THAT(carried, ElementsAre(start_of(local, 1), start_of(local, kMaxCarriedBytes)));
  EXPECT_THAT(addresses, ElementsAre(private_to_b.address(), private_to_b.address(5000)));
  EXPECT_EQ(b.memory.calls, 0);
}

TEST_F(Carrying, ASendThatMustWaitGoesToMemory) {
  for (const uint32_t offset : {0, 5000}) receive(private_to_b, offset);
  offer({send_packet(1, 1, 20)});
  offer({send_packet(0, 0, 10)});
  EXPECT_THAT(carried, ElementsAre(start_of(local, 10), IsEmpty()));
  EXPECT_TRUE(same_bytes(Bytes(private_to_b.bytes).subspan(5000, 20), start_of(local, 20)));
}

TEST_F(Carrying, ASendThatSkipsAReceiveGoesToMemory) {
  for (const uint32_t offset : {0, 5000}) receive(private_to_b, offset);
  offer({send_packet(0, 1, 20)});
  EXPECT_EQ(b.memory.calls, 1);
}

TEST_F(Carrying, NotWhenLongOrWhereAPeerCouldLook) {
  receive(private_to_b, 0);
  offer({send_packet(0, 0, kMaxCarriedBytes + 1)});
  receive(remote, 0);
  offer({send_packet(1, 1, 8)});
  EXPECT_THAT(carried, ElementsAre(IsEmpty(), IsEmpty()));
  EXPECT_TRUE(arrived(8));
}

TEST_F(Carrying, AReadResponseIsCarriedUntilThatIsStopped) {
  read(64);
  ASSERT_TRUE(await_sends(requester, 1));
  EXPECT_EQ(a.memory.calls, 0);
  read(64);
  requester.tag->stop_carrying();
  ASSERT_TRUE(await_sends(requester, 2));
  EXPECT_THAT(carried, ElementsAre(start_of(remote, 64), IsEmpty()));
  EXPECT_EQ(start_of(private_to_a, 64), start_of(remote, 64));
}

}  // namespace
}  // namespace braid::test
