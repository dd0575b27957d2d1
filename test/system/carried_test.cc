// Short payloads that reach the program in the completion ring.

#include <gmock/gmock.h>

#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

constexpr uint32_t kBytes = 120;

/// The variable is read when a device is opened.
struct AskingToCarry {
  AskingToCarry() { setenv("BRAID_CARRY", "1", 1); }
  ~AskingToCarry() { unsetenv("BRAID_CARRY"); }
};

class CarriedTest : public testing::Test, AskingToCarry, public TwoNodes {
 protected:
  CarriedTest() {
    connect(a, b);
    fill_random(memory_a.bytes, 1);
  }

  void send_to_inbox() {
    ASSERT_EQ(b.receive(inbox.whole()), 0);
    ASSERT_EQ(a.post(IBV_WR_SEND, memory_a.piece(0, kBytes)), 0);
    ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  }

  testing::AssertionResult has_arrived(const Memory& memory) const {
    return same_bytes(Bytes(memory.bytes).first(kBytes), Bytes(memory_a.bytes).first(kBytes));
  }

  Memory inbox{hca_b, 4096, IBV_ACCESS_LOCAL_WRITE};
};

TEST_F(CarriedTest, AShortSendIsStoredWhenItIsPolled) {
  send_to_inbox();
  EXPECT_FALSE(has_arrived(inbox));
  ASSERT_EQ(ibv_resize_cq(b.receive_cq.get(), 1000), 0);
  EXPECT_EQ(b.next_receive().byte_len, kBytes);
  EXPECT_TRUE(has_arrived(inbox));
  EXPECT_EQ(inbox.bytes[kBytes], 0);
}

TEST_F(CarriedTest, DeregistrationStoresItAndThePollThenLeavesTheMemoryAlone) {
  send_to_inbox();
  inbox.mr.reset();
  EXPECT_TRUE(has_arrived(inbox));
  std::ranges::fill(inbox.bytes, 9);
  EXPECT_EQ(b.next_receive().status, IBV_WC_SUCCESS);
  EXPECT_THAT(inbox.bytes, testing::Each(9));
}

TEST_F(CarriedTest, AFencedRequestSendsWhatAnUnpolledReadFetched) {
  const uint64_t before = lab.counter(1, "rx_data_packets");
  ASSERT_EQ(b.post(IBV_WR_RDMA_READ, inbox.piece(0, kBytes), memory_a.whole()), 0);
  ASSERT_TRUE(eventually([&] { return lab.counter(1, "rx_data_packets") > before; }));
  const Memory echo(hca_a, kBytes);
  ASSERT_EQ(b.post(IBV_WR_RDMA_WRITE, inbox.piece(0, kBytes), echo.whole(), IBV_SEND_FENCE), 0);
  ASSERT_TRUE(eventually([&] { return static_cast<bool>(has_arrived(echo)); }));
  for (int request = 0; request < 2; ++request) EXPECT_EQ(b.next_send().status, IBV_WC_SUCCESS);
}

TEST_F(CarriedTest, DestroyingTheQpStoresWhatItsCompletionsCarried) {
  send_to_inbox();
  b.qp.reset();
  EXPECT_TRUE(has_arrived(inbox));
}

TEST(Carried, UnlessAProgramAsksAShortSendIsInMemoryBeforeItIsAcknowledged) {
  TwoNodes nodes;
  connect(nodes.a, nodes.b);
  const Memory inbox(nodes.hca_b, 1, IBV_ACCESS_LOCAL_WRITE);
  nodes.memory_a.bytes[0] = 5;
  ASSERT_EQ(nodes.b.receive(inbox.whole()), 0);
  ASSERT_EQ(nodes.a.post(IBV_WR_SEND, nodes.memory_a.piece(0, 1)), 0);
  ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
  EXPECT_EQ(inbox.bytes[0], 5);
}

}  // namespace
}  // namespace braid::test
