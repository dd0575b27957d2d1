// Shared receive queues, on real daemons.

#include <gmock/gmock.h>

#include <deque>

#include "drivers/os/system.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

/// Connections from node 0 to QPs on node 1 that share eight receives.
class SrqTest : public testing::Test {
 protected:
  static constexpr uint32_t kDepth = 8;
  static constexpr uint32_t kSlotBytes = 16384;

  void add_connection() {
    connect(senders.emplace_back(hca_a), receivers.emplace_back(hca_b, RcQp::kCapacity, srq.get()));
  }

  int post(uint64_t slot) {
    ibv_sge into = memory_b.piece(slot * kSlotBytes, kSlotBytes);
    ibv_recv_wr request{.wr_id = slot, .sg_list = &into, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    return ibv_post_srq_recv(srq.get(), &request, &bad);
  }

  uint32_t limit() const {
    ibv_srq_attr attributes{};
    EXPECT_EQ(ibv_query_srq(srq.get(), &attributes), 0);
    return attributes.srq_limit;
  }

  const Lab& lab = Lab::shared();
  Hca hca_a{lab.socket(0)};
  Hca hca_b{lab.socket(1)};
  Memory memory_a{hca_a, 1 << 20};
  Memory memory_b{hca_b, size_t{kDepth} * kSlotBytes};
  ibv_srq_init_attr init{.srq_context = this, .attr = {kDepth, 1}};
  Handle<ibv_srq> srq{ibv_create_srq(hca_b.pd.get(), &init), ibv_destroy_srq};
  std::deque<RcQp> senders;
  std::deque<RcQp> receivers;
};

TEST_F(SrqTest, ManyQpsShareAFewReceivesUnderLossAndReordering) {
  constexpr size_t kQps = 12;
  constexpr uint32_t kMessages = 100;
  const auto piece = [&](size_t qp, uint32_t n) {
    return memory_a.piece(qp * 1000 + n, 1 + (n * 2003 + qp) % kSlotBytes);
  };
  fill_random(memory_a.bytes, 1);
  lab.set({"--loss=2", "--reorder=20", "--duplicate=2"});
  const uint64_t repaired = lab.counter(1, "rx_needed_retransmits");
  for (uint32_t slot = 0; slot < kDepth; ++slot) ASSERT_EQ(post(slot), 0);
  for (size_t qp = 0; qp < kQps; ++qp) {
    add_connection();
    for (uint32_t n = 0; n < kMessages; ++n)
      ASSERT_EQ(senders[qp].post(IBV_WR_SEND, piece(qp, n)), 0);
  }

  std::array<uint32_t, kQps> arrived{};
  const Nanos deadline = monotonic_now() + kPatience;
  for (size_t total = 0, qp = 0; total < kQps * kMessages; qp = (qp + 1) % kQps) {
    ASSERT_LT(monotonic_now(), deadline) << "stuck after " << total;
    ibv_wc completion{};
    if (ibv_poll_cq(receivers[qp].receive_cq.get(), 1, &completion) == 0) continue;
    ASSERT_EQ(completion.status, IBV_WC_SUCCESS);
    ASSERT_EQ(completion.qp_num, receivers[qp].qp->qp_num);
    const ibv_sge sent = piece(qp, arrived[qp]++);
    ASSERT_TRUE(same_bytes(
        Bytes(memory_b.bytes).subspan(completion.wr_id * kSlotBytes, completion.byte_len),
        Bytes(memory_a.bytes).subspan(sent.addr - memory_a.address(), sent.length)));
    ASSERT_EQ(post(completion.wr_id), 0);
    ++total;
  }
  EXPECT_GT(lab.counter(1, "rx_needed_retransmits"), repaired);
}

TEST_F(SrqTest, ARefillCancelsTheRnrHold) {
  add_connection();
  ibv_qp_attr patient{.min_rnr_timer = 0};  // The longest.
  ASSERT_EQ(ibv_modify_qp(receivers[0].qp.get(), &patient, IBV_QP_MIN_RNR_TIMER), 0);
  const uint64_t refusals = lab.counter(1, "tx_brnr");
  const uint64_t cancels = lab.counter(1, "tx_rnr_cancels");
  ASSERT_EQ(senders[0].post(IBV_WR_RDMA_WRITE_WITH_IMM, {}), 0);
  ASSERT_TRUE(eventually([&] { return lab.counter(1, "tx_brnr") > refusals; }));
  ASSERT_EQ(post(3), 0);
  const ibv_wc completion = receivers[0].next_receive();
  EXPECT_EQ(completion.wr_id, 3);
  EXPECT_EQ(completion.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_GT(lab.counter(1, "tx_rnr_cancels"), cancels);
}

TEST_F(SrqTest, TheLimitEventComesOnceAndDisarms) {
  add_connection();
  for (uint32_t slot = 0; slot < 4; ++slot) ASSERT_EQ(post(slot), 0);
  ibv_srq_attr armed{.srq_limit = 3};
  ASSERT_EQ(ibv_modify_srq(srq.get(), &armed, IBV_SRQ_LIMIT), 0);
  for (int taken = 1; taken <= 3; ++taken) {
    ASSERT_EQ(senders[0].post(IBV_WR_SEND, {}), 0);
    receivers[0].next_receive();
    EXPECT_EQ(limit(), taken == 1 ? 3 : 0);
    ASSERT_EQ(await_readable(hca_b.context->async_fd, 0s), taken == 2);
    if (taken != 2) continue;
    const ibv_async_event event = hca_b.next_event();
    EXPECT_EQ(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
    EXPECT_EQ(event.element.srq->srq_context, this);
  }
}

TEST_F(SrqTest, AQpInErrorSaysSoAndLeavesTheReceivesToTheOthers) {
  add_connection();
  add_connection();
  ASSERT_EQ(post(5), 0);
  ASSERT_EQ(receivers[0].move_to(IBV_QPS_ERR), 0);
  const ibv_async_event event = hca_b.next_event();
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_EQ(event.element.qp, receivers[0].qp.get());
  ASSERT_EQ(senders[1].post(IBV_WR_SEND, {}), 0);
  EXPECT_EQ(receivers[1].next_receive().wr_id, 5);

  // It is still on the SRQ after a reset.
  ASSERT_EQ(senders[0].move_to(IBV_QPS_RESET), 0);
  ASSERT_EQ(receivers[0].move_to(IBV_QPS_RESET), 0);
  connect(senders[0], receivers[0]);
  ASSERT_EQ(post(6), 0);
  ASSERT_EQ(senders[0].post(IBV_WR_SEND, {}), 0);
  EXPECT_EQ(receivers[0].next_receive().wr_id, 6);
}

TEST_F(SrqTest, RefusesWhatTheManualForbids) {
  add_connection();
  EXPECT_EQ(receivers[0].receive(memory_b.whole()), EINVAL);
  EXPECT_EQ(ibv_destroy_srq(srq.get()), EBUSY);
  for (uint32_t slot = 0; slot < kDepth; ++slot) ASSERT_EQ(post(slot), 0);
  EXPECT_EQ(post(0), ENOMEM);

  ibv_srq_attr larger{.max_wr = 2 * kDepth, .srq_limit = kDepth + 1};
  EXPECT_EQ(ibv_modify_srq(srq.get(), &larger, IBV_SRQ_LIMIT), EINVAL);
  EXPECT_EQ(ibv_modify_srq(srq.get(), &larger, IBV_SRQ_MAX_WR), EOPNOTSUPP);

  ibv_device_attr device{};
  ASSERT_EQ(ibv_query_device(hca_b.context.get(), &device), 0);
  // Through the table, which newer headers use for every kind of SRQ.
  const auto refusal = [&](ibv_srq_type type, int depth, int sges) {
    ibv_srq_init_attr_ex extended{
        .attr = {static_cast<uint32_t>(depth), static_cast<uint32_t>(sges)},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
        .srq_type = type,
        .pd = hca_b.pd.get()};
    ibv_context* context = hca_b.context.get();
    ibv_srq* made = verbs_get_ctx(context)->create_srq_ex(context, &extended);
    return made != nullptr ? ibv_destroy_srq(made) : errno;
  };
  EXPECT_EQ(refusal(IBV_SRQT_BASIC, device.max_srq_wr, device.max_srq_sge), 0);
  EXPECT_EQ(refusal(IBV_SRQT_BASIC, device.max_srq_wr + 1, 1), EINVAL);
  EXPECT_EQ(refusal(IBV_SRQT_BASIC, 1, device.max_srq_sge + 1), EINVAL);
  EXPECT_EQ(refusal(IBV_SRQT_BASIC, 0, 1), EINVAL);
  EXPECT_EQ(refusal(IBV_SRQT_XRC, 1, 1), EOPNOTSUPP);
}

}  // namespace
}  // namespace braid::test
