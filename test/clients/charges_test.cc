// What QPs and their requests are charged, and what becomes of a client that can afford no more.

#include "test/clients/fixture.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

class Charges : public testing::Test {
 protected:
  static constexpr uint32_t kDepth = 200;

  uint64_t charged(int node) const {
    const Result status = lab.exec(node, {"braid", "status", "--json"});
    return nlohmann::json::parse(status.out)["resources"]["all"]["memory_bytes"]["held"];
  }

  /// Takes all the memory that this open device may have, until it is closed.
  void use_up(const Hca& hca) {
    for (const int depth : {1 << 16, 1 << 10, 1}) {
      while (ibv_cq* cq = ibv_create_cq(hca.context.get(), depth, nullptr, nullptr, 0)) {
        ballast.emplace_back(cq, ibv_destroy_cq);
      }
    }
  }

  /// Sends message `index` of `nodes.memory_a` to the same place in `nodes.memory_b`.
  void send(uint32_t index, bool signaled) {
    ibv_sge piece = nodes.memory_a.piece(index * 64, 64);
    ibv_send_wr request{.wr_id = index,
                        .sg_list = &piece,
                        .num_sge = 1,
                        .opcode = IBV_WR_SEND,
                        .send_flags = signaled ? unsigned{IBV_SEND_SIGNALED} : 0};
    ibv_send_wr* bad = nullptr;
    ASSERT_EQ(ibv_post_send(nodes.a.qp.get(), &request, &bad), 0);
  }

  Lab lab{{"--wire=udp"}, "user_share: 1%"};
  TwoNodes nodes{lab};
  std::vector<Handle<ibv_cq>> ballast;
};

TEST_F(Charges, AQpIsChargedForItsRingsAndThenForTheMostRequestsHeldAtOnce) {
  constexpr uint64_t kQps = 20;
  const uint64_t at_first = charged(0);
  ibv_qp_init_attr init{.send_cq = nodes.a.send_cq.get(),
                        .recv_cq = nodes.a.receive_cq.get(),
                        .cap = {kDepth, kDepth, 1, 1},
                        .qp_type = IBV_QPT_RC};
  std::vector<Handle<ibv_qp>> qps;
  while (qps.size() < kQps)
    qps.emplace_back(ibv_create_qp(nodes.hca_a.pd.get(), &init), ibv_destroy_qp);
  const uint64_t when_idle = charged(0);
  const uint64_t rings = channel::QueueLayout(init.cap).bytes();
  EXPECT_GT(when_idle - at_first, kQps * rings);
  EXPECT_LT(when_idle - at_first, kQps * (rings + (24 << 10) + getpagesize()));

  // Each in turn holds a queue full of sends, since its peer has no receive, until it is reset.
  for (Handle<ibv_qp>& qp : qps) {
    std::swap(qp, nodes.a.qp);
    ASSERT_EQ(nodes.b.move_to(IBV_QPS_RESET), 0);
    connect(nodes.a, nodes.b);
    for (uint32_t index = 0; index < kDepth; ++index) send(index, false);
    ASSERT_EQ(nodes.a.move_to(IBV_QPS_RESET), 0);
    std::swap(qp, nodes.a.qp);
  }
  EXPECT_GT(charged(0) - when_idle, kDepth * kMaxInlineBytes);
  EXPECT_LT(charged(0) - when_idle, kDepth * 2048);
}

TEST_F(Charges, AtTheLimitRequestsWaitInTheirQueuesAndAllComplete) {
  constexpr uint32_t kSignaledEvery = 50;
  connect(nodes.a, nodes.b);
  use_up(nodes.hca_a);
  use_up(nodes.hca_b);
  const std::array at_limit{charged(0), charged(1)};

  for (uint64_t round = 0; round < 3; ++round) {
    fill_random(nodes.memory_a.bytes, round + 1);
    for (uint32_t index = 0; index < kDepth; ++index) {
      ASSERT_EQ(nodes.b.receive(nodes.memory_b.piece(index * 64, 64)), 0);
    }
    for (uint32_t index = 0; index < kDepth; ++index)
      send(index, (index + 1) % kSignaledEvery == 0);
    for (uint32_t index = 0; index < kDepth; ++index) {
      ASSERT_EQ(nodes.b.next_receive().status, IBV_WC_SUCCESS);
    }
    for (uint32_t done = kSignaledEvery; done <= kDepth; done += kSignaledEvery) {
      const ibv_wc completion = nodes.a.next_send();
      ASSERT_EQ(completion.status, IBV_WC_SUCCESS);
      ASSERT_EQ(completion.wr_id, done - 1);
    }
    EXPECT_TRUE(same_bytes(Bytes(nodes.memory_b.bytes).first(kDepth * 64),
                           Bytes(nodes.memory_a.bytes).first(kDepth * 64)));
  }
  EXPECT_EQ((std::array{charged(0), charged(1)}), at_limit);
  EXPECT_THAT(lab.log(0), HasSubstr("raise user_share"));

  // Those that still wait are flushed like any others.
  for (uint32_t index = 0; index < kDepth; ++index) send(index, false);
  ASSERT_EQ(nodes.a.move_to(IBV_QPS_ERR), 0);
  for (uint32_t index = 0; index < kDepth; ++index) {
    const ibv_wc completion = nodes.a.next_send();
    ASSERT_EQ(completion.status, IBV_WC_WR_FLUSH_ERR);
    ASSERT_EQ(completion.wr_id, index);
  }
}

}  // namespace
}  // namespace braid::test
