// QPs whose ends disagree, or whose path is crowded or loses packets in bursts.

#include <gmock/gmock.h>

#include <deque>

#include "test/support/verbs.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

// What perftest, UCX and most examples use: a QP fails after 0.54 s without progress.
constexpr LinkOptions kUsual{.timeout = 14};

bool logs(const Lab& lab, int node, const std::string& words) {
  return eventually([&] { return lab.log(node).find(words) != std::string::npos; });
}

TEST(Paths, ASendUnderAnotherMtuIsNeverCutShort) {
  TwoNodes nodes;
  nodes.a.connect(nodes.hca_b.gid, nodes.b.qp->qp_num, {.mtu = IBV_MTU_1024});
  nodes.b.connect(nodes.hca_a.gid, nodes.a.qp->qp_num, {.mtu = IBV_MTU_4096});
  ASSERT_EQ(nodes.b.receive(nodes.memory_b.whole()), 0);
  ASSERT_EQ(nodes.a.post(IBV_WR_SEND, nodes.memory_a.piece(0, 4096)), 0);
  EXPECT_EQ(nodes.a.next_send().status, IBV_WC_REM_INV_REQ_ERR);
  ASSERT_EQ(nodes.b.next_receive().status, IBV_WC_LOC_LEN_ERR);
  EXPECT_TRUE(logs(nodes.lab, 1, "the peer's QP has another path MTU"));
}

TEST(Paths, AWriteUnderAnotherPsnIsNeverReportedAsDone) {
  TwoNodes nodes;
  nodes.a.connect(nodes.hca_b.gid, nodes.b.qp->qp_num, {.timeout = 14, .psn = 1});
  nodes.b.connect(nodes.hca_a.gid, nodes.a.qp->qp_num, {.timeout = 14, .psn = 0});
  ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.piece(0, 8), nodes.memory_b.whole()), 0);
  ASSERT_EQ(nodes.a.next_send().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(logs(nodes.lab, 0, "its rq_psn is not this QP's sq_psn"));
}

TEST(Paths, AWriteWithImmediateAndAWrongKeyFailsItsReceive) {
  TwoNodes nodes;
  connect(nodes.a, nodes.b);
  ASSERT_EQ(nodes.b.receive({}), 0);
  ibv_sge target = nodes.memory_b.whole();
  ++target.lkey;
  ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE_WITH_IMM, nodes.memory_a.piece(0, 8), target), 0);
  EXPECT_EQ(nodes.a.next_send().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(nodes.b.next_receive().status, IBV_WC_LOC_ACCESS_ERR);
}

TEST(Paths, TheReadDepthMayBe255) {
  TwoNodes nodes;
  connect(nodes.a, nodes.b, {.read_depth = 255});
  for (int count = 0; count < 255; ++count) {
    ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_READ, nodes.memory_a.piece(0, 8), nodes.memory_b.whole()),
              0);
  }
  for (int count = 0; count < 255; ++count) ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
}

TEST(Paths, ThousandsOfQpsAllGetThroughABottleneck) {
  constexpr int kQps = 2000;
  constexpr ibv_qp_cap kOneRequest{1, 1, 1, 1, 0};
  Lab lab;
  const TwoNodes nodes(lab);
  std::deque<RcQp> senders;
  std::deque<RcQp> receivers;
  for (int count = 0; count < kQps; ++count) {
    connect(senders.emplace_back(nodes.hca_a, kOneRequest),
            receivers.emplace_back(nodes.hca_b, kOneRequest), kUsual);
  }
  lab.set({"--rate=1G"});
  for (RcQp& sender : senders) {
    ASSERT_EQ(
        sender.post(IBV_WR_RDMA_WRITE, nodes.memory_a.piece(0, 64 << 10), nodes.memory_b.whole()),
        0);
  }
  for (const RcQp& sender : senders) ASSERT_EQ(sender.next_send().status, IBV_WC_SUCCESS);
}

TEST(Paths, BurstsOfLossFailNoQp) {
  TwoNodes nodes;
  connect(nodes.a, nodes.b, kUsual);
  const braid_qp_faults faults{.loss = 0.1, .mean_burst = 20, .seed = 1};
  for (const RcQp* end : {&nodes.a, &nodes.b})
    ASSERT_EQ(braid_set_qp_faults(end->qp.get(), &faults), 0);
  for (int count = 0; count < 3000; ++count) {
    ASSERT_EQ(
        nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.piece(0, 4096), nodes.memory_b.whole()), 0);
    ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
  }
  braid_fault_counts counts{};
  ASSERT_EQ(braid_query_qp_faults(nodes.b.qp.get(), &counts), 0);
  EXPECT_GT(counts.bursts, 5);
}

TEST(Paths, DuplicatesAreCountedAsNothingWorse) {
  Lab lab;
  TwoNodes nodes(lab);
  connect(nodes.a, nodes.b);
  lab.set({"--duplicate=100"});
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    for (int count = 0; count < 50; ++count) {
      ASSERT_EQ(nodes.a.post(opcode, nodes.memory_a.piece(0, 8), nodes.memory_b.whole()), 0);
      ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
    }
  }
  EXPECT_GT(lab.counter(1, "rx_duplicates"), 0);
  EXPECT_EQ(lab.counter(1, "rx_repeated_posns"), 0);
  EXPECT_EQ(lab.counter(0, "rx_unmatched_responses"), 0);
}

TEST(Paths, ALabTakesBurstsInPacketsOrInTime) {
  const Lab lab;
  lab.set({"--loss=1", "--burst=20"});
  EXPECT_EQ(lab.device(0).at("ports").at(0).at("faults").at("burst"), 20);
  lab.set({"--burst=50us"});
  EXPECT_THAT(lab.exec(0, {"braid", "status"}).out, HasSubstr("loss 1% burst 50us"));
  EXPECT_THAT(lab.command({"set", "--burst=2s"}).err, HasSubstr("a time of up to 1s"));
}

}  // namespace
}  // namespace braid::test
