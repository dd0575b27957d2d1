// What UCX needs of a device beyond what verbs promises. The `collectives` suite runs UCX itself.

#include <gmock/gmock.h>

#include <csignal>
#include <future>

#include "drivers/os/system.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

/// `a` has one CQ for both of its queues, and that has a channel.
class ArmingTest : public testing::Test, public TwoNodes {
 protected:
  ArmingTest() {
    ibv_qp_init_attr init{
        .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {8, 8, 1, 1}, .qp_type = IBV_QPT_RC};
    a.qp.reset(ibv_create_qp(hca_a.pd.get(), &init));
    connect(a, b);
  }
  ~ArmingTest() override { a.qp.reset(); }

  /// Returns once the completion is in the CQ. An empty write completes without being sent, and a
  /// query returns only when the worker has ended a pass.
  void complete_a_write() {
    ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, {}), 0);
    a.state();
    a.state();
  }

  /// Arms the CQ, and takes the events that this raises at once.
  int events_on_arming(bool solicited_only = false) {
    EXPECT_EQ(ibv_req_notify_cq(cq.get(), solicited_only), 0);
    a.state();  // The daemon serves requests in order.
    return take_events();
  }

  int take_events() {
    int count = 0;
    for (; await_readable(channel->fd, 0s); ++count) {
      ibv_cq* raised = nullptr;
      void* context = nullptr;
      EXPECT_EQ(ibv_get_cq_event(channel.get(), &raised, &context), 0);
      EXPECT_EQ(raised, cq.get());
      ibv_ack_cq_events(cq.get(), 1);
    }
    return count;
  }

  Handle<ibv_comp_channel> channel{ibv_create_comp_channel(hca_a.context.get()),
                                   ibv_destroy_comp_channel};
  Handle<ibv_cq> cq{ibv_create_cq(hca_a.context.get(), 16, nullptr, channel.get(), 0),
                    ibv_destroy_cq};
};

TEST_F(ArmingTest, ACompletionThatCameFirstRaisesOneEventAndDisarms) {
  complete_a_write();
  EXPECT_EQ(events_on_arming(), 1);
  complete_a_write();
  EXPECT_EQ(take_events(), 0);

  RcQp::next_completion(cq.get());
  EXPECT_EQ(events_on_arming(), 1);  // For the one that is left.
  RcQp::next_completion(cq.get());
  EXPECT_EQ(events_on_arming(), 0);
}

TEST_F(ArmingTest, ArmingDoesNotWaitForTheDaemon) {
  complete_a_write();
  ASSERT_EQ(kill(lab.pid(0), SIGSTOP), 0);
  auto armed = std::async(std::launch::async, [&] { return ibv_req_notify_cq(cq.get(), 0); });
  EXPECT_EQ(armed.wait_for(kPatience), std::future_status::ready);
  ASSERT_EQ(kill(lab.pid(0), SIGCONT), 0);
  EXPECT_TRUE(await_readable(channel->fd, kPatience));
  EXPECT_EQ(take_events(), 1);
}

TEST_F(ArmingTest, ArmingBetweenAnEventAndItsPollRaisesNoOther) {
  EXPECT_EQ(events_on_arming(), 0);
  complete_a_write();
  EXPECT_EQ(take_events(), 1);
  EXPECT_EQ(events_on_arming(), 0);
  complete_a_write();
  EXPECT_EQ(take_events(), 1);
}

TEST_F(ArmingTest, OnlyASolicitedCompletionCountsForASolicitedEvent) {
  complete_a_write();
  EXPECT_EQ(events_on_arming(true), 0);
  complete_a_write();
  EXPECT_EQ(events_on_arming(), 1);
  RcQp::next_completion(cq.get());

  // It is behind the second write's.
  ASSERT_EQ(a.receive({}), 0);
  ASSERT_EQ(b.post(IBV_WR_SEND, {}, {}, IBV_SEND_SOLICITED), 0);
  ASSERT_EQ(b.next_send().status, IBV_WC_SUCCESS);
  a.state();
  EXPECT_EQ(events_on_arming(true), 1);
}

class UcxFlushTest : public testing::Test, public TwoNodes {
 protected:
  static constexpr ibv_sge kFlush{.addr = 0, .length = 8, .lkey = 0xff};

  // A region at address 0 is what the read would reach if its key were not checked.
  const Handle<ibv_mr> at_zero{
      ibv_reg_mr_iova(hca_b.pd.get(), memory_b.bytes.data(), 8, 0, kFullAccess), ibv_dereg_mr};
};

TEST_F(UcxFlushTest, ItCompletesAfterEarlierWritesAndReadsNothing) {
  constexpr uint32_t kBytes = 512 << 10;
  lab.set({"--loss=5", "--reorder=20"});
  connect(a, b);
  fill_random(MutableBytes(memory_a.bytes).first(kBytes), 1);
  ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, kBytes), memory_b.whole()), 0);
  ASSERT_EQ(a.post(IBV_WR_RDMA_READ, memory_a.piece(kBytes, 8), kFlush), 0);

  EXPECT_EQ(a.next_send().opcode, IBV_WC_RDMA_WRITE);
  const ibv_wc flushed = a.next_send();
  EXPECT_EQ(flushed.status, IBV_WC_SUCCESS);
  EXPECT_EQ(flushed.opcode, IBV_WC_RDMA_READ);
  EXPECT_EQ(flushed.byte_len, 0);
  EXPECT_TRUE(same_bytes(memory_a.bytes, memory_b.bytes));  // Both are still zero after the data.
}

TEST_F(UcxFlushTest, AnyOtherRequestWithItsKeyOrAddressIsRefused) {
  for (const auto& [opcode, remote] : {std::pair{IBV_WR_RDMA_READ, ibv_sge{0, 16, 0xff}},
                                       {IBV_WR_RDMA_READ, {memory_b.address(), 8, 0xff}},
                                       {IBV_WR_RDMA_READ, {0, 8, 0xfe}},
                                       {IBV_WR_RDMA_WRITE, kFlush},
                                       {IBV_WR_ATOMIC_FETCH_AND_ADD, kFlush}}) {
    RcQp requester(hca_a);
    RcQp responder(hca_b);
    connect(requester, responder);
    ASSERT_EQ(requester.post(opcode, memory_a.piece(0, remote.length), remote), 0);
    EXPECT_EQ(requester.next_send().status, IBV_WC_REM_ACCESS_ERR) << opcode;
  }
}

// UCX would ask the kernel about the device of that index, which is none or some NIC.
TEST(DeviceIndex, ThereIsNoneSinceTheKernelDoesNotKnowTheDevice) {
  EXPECT_EQ(ibv_get_device_index(Hca(Lab::shared().socket(0)).context->device), -1);
}

}  // namespace
}  // namespace braid::test
