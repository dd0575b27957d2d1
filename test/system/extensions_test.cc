// <braid/verbs.h>, profiles and <braid/congestion.h>, through real daemons.

#include <gmock/gmock.h>

#include <cmath>
#include <deque>

#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

std::string example(const char* name) {
  return program_directory().parent_path() / "docs/examples" / name;
}

class ExtensionsTest : public testing::Test, public TwoNodes {
 protected:
  int write(RcQp& from, uint32_t bytes) {
    return from.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, bytes), memory_b.whole());
  }
};

TEST_F(ExtensionsTest, AQpCarriesAllOf256Tags) {
  lab.set({"--loss=5", "--reorder=5"});
  std::deque<RcQp> senders;
  std::deque<RcQp> receivers;
  for (int tag = 1; tag < 256; ++tag) {
    senders.emplace_back(a, tag);
    receivers.emplace_back(b, tag);
  }
  EXPECT_THROW(RcQp(a, 7), std::system_error);
  connect(a, b);
  fill_random(memory_a.bytes, 3);

  constexpr size_t kBytes = 4100;
  for (size_t i = 0; i < senders.size(); ++i) {
    ASSERT_EQ(receivers[i].receive(memory_b.piece(i * kBytes, kBytes)), 0);
    ASSERT_EQ(senders[i].post(IBV_WR_SEND, memory_a.piece(i * kBytes, kBytes)), 0);
  }
  for (size_t i = 0; i < senders.size(); ++i) {
    EXPECT_EQ(senders[i].next_send().status, IBV_WC_SUCCESS);
    EXPECT_EQ(receivers[i].next_receive().qp_num, (i + 1) << BRAID_TAG_SHIFT | b.qp->qp_num);
  }
  const size_t moved = senders.size() * kBytes;
  EXPECT_TRUE(same_bytes(Bytes(memory_b.bytes).first(moved), Bytes(memory_a.bytes).first(moved)));
}

TEST_F(ExtensionsTest, FaultsTouchOnlyTheirQp) {
  RcQp other_a(hca_a), other_b(hca_b);
  connect(a, b);
  connect(other_a, other_b);
  braid_fault_counts counts{};
  EXPECT_EQ(braid_query_qp_faults(b.qp.get(), &counts), ENOENT);
  for (const braid_qp_faults wrong : {braid_qp_faults{.loss = 1.5},
                                      {.loss = NAN},
                                      {.reorder = 2},
                                      {.mean_burst = 1e9},
                                      {.delay_ns = ~0UL}}) {
    EXPECT_EQ(braid_set_qp_faults(b.qp.get(), &wrong), EINVAL);
  }

  braid_qp_faults faults{.loss = 1};
  ASSERT_EQ(braid_set_qp_faults(b.qp.get(), &faults), 0);
  ASSERT_EQ(write(a, 4096), 0);
  ASSERT_EQ(write(other_a, 1 << 20), 0);
  EXPECT_EQ(other_a.next_send().status, IBV_WC_SUCCESS);
  ASSERT_TRUE(eventually(
      [&] { return braid_query_qp_faults(b.qp.get(), &counts) == 0 && counts.packets > 0; }));
  EXPECT_EQ(counts.dropped, counts.packets);

  faults = {.delay_ns = 2'000'000};
  ASSERT_EQ(braid_set_qp_faults(b.qp.get(), &faults), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  braid_qp_info info{};
  ASSERT_EQ(braid_query_qp(b.qp.get(), &info), 0);
  EXPECT_EQ(info.received_packets, 1);
  EXPECT_EQ(info.needed_retransmits, 1);
  ASSERT_EQ(write(a, 4096), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  ASSERT_EQ(braid_query_qp(a.qp.get(), &info), 0);
  EXPECT_GE(info.min_rtt_ns, faults.delay_ns);
}

TEST_F(ExtensionsTest, AQpCanBeKeptToAFewFlows) {
  const braid_qp_options options{.max_flows = 2};
  ASSERT_EQ(braid_set_qp_options(a.qp.get(), &options), 0);
  connect(a, b);
  ASSERT_EQ(write(a, 1 << 20), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  braid_qp_info info{};
  ASSERT_EQ(braid_query_qp(a.qp.get(), &info), 0);
  EXPECT_EQ(info.flow_count, 2);
}

TEST_F(ExtensionsTest, TagsAreAddedOnlyInReset) {
  ASSERT_EQ(a.to_init(), 0);
  EXPECT_THROW(RcQp(a, 1), std::system_error);
}

TEST_F(ExtensionsTest, RnrAndErrorsStayInTheirTag) {
  RcQp waiting_a(a, 1), waiting_b(b, 1), failing_a(a, 2), failing_b(b, 2);
  connect(a, b);
  ASSERT_EQ(waiting_a.post(IBV_WR_SEND, memory_a.piece(0, 100)), 0);
  ASSERT_EQ(failing_a.post(IBV_WR_RDMA_WRITE, memory_a.whole(), memory_b.piece(1, 0)), 0);
  EXPECT_EQ(failing_a.next_send().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(hca_b.next_event().element.qp, failing_b.qp.get());

  ASSERT_EQ(write(a, 100'000), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.state(), IBV_QPS_RTS);
  ASSERT_EQ(waiting_b.receive(memory_b.whole()), 0);
  EXPECT_EQ(waiting_a.next_send().status, IBV_WC_SUCCESS);

  for (RcQp* tag : {&failing_a, &failing_b}) ASSERT_EQ(tag->move_to(IBV_QPS_RESET), 0);
  connect(failing_a, failing_b, {.psn = 77});
  ASSERT_EQ(write(failing_a, 100'000), 0);
  EXPECT_EQ(failing_a.next_send().status, IBV_WC_SUCCESS);
}

TEST_F(ExtensionsTest, AnUnorderedQueueLetsAWriteOvertakeUnlessItIsFenced) {
  const braid_qp_options unordered{BRAID_QP_UNORDERED_SENDS | BRAID_QP_UNORDERED_RECEIVES,
                                   "fixed-window"};
  ASSERT_EQ(braid_set_qp_options(a.qp.get(), &unordered), 0);
  ASSERT_EQ(braid_set_qp_options(b.qp.get(), &unordered), 0);
  connect(a, b);
  EXPECT_EQ(braid_set_qp_options(a.qp.get(), &unordered), EINVAL);
  // Nothing overtakes a QP's first message.
  ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, 8), memory_b.whole()), 0);
  ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);

  ibv_sge piece = memory_a.piece(0, 64);
  std::array<ibv_send_wr, 3> requests{};
  for (size_t id = 0; id < requests.size(); ++id) {
    requests[id] = {.wr_id = id,
                    .next = id < 2 ? &requests[id + 1] : nullptr,
                    .sg_list = &piece,
                    .num_sge = 1,
                    .opcode = id == 0 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE,
                    .send_flags = IBV_SEND_SIGNALED | (id == 1 ? BRAID_SEND_COMPLETION_FENCE : 0),
                    .wr = {.rdma = {memory_b.address(), memory_b.mr->rkey}}};
  }
  ASSERT_NO_FATAL_FAILURE(post_ahead_of_any_answer(a, b, requests.front()));
  EXPECT_EQ(a.next_send().wr_id, 2);
  piece = memory_b.piece(4096, 64);
  ibv_recv_wr receive{.sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* bad_receive = nullptr;
  ASSERT_EQ(braid_post_recv_fenced(b.qp.get(), &receive, &bad_receive), 0);
  EXPECT_EQ(a.next_send().wr_id, 0);
  EXPECT_EQ(a.next_send().wr_id, 1);
}

TEST_F(ExtensionsTest, TelemetryAccountsForEveryPacket) {
  braid_qp_info qp{};
  EXPECT_EQ(braid_query_qp(a.qp.get(), &qp), ENOTCONN);
  lab.set({"--node=1", "--loss=10"});
  connect(a, b);
  ASSERT_EQ(write(a, 1 << 20), 0);
  ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);

  ASSERT_EQ(braid_query_qp(a.qp.get(), &qp), 0);
  braid_flow_info total{};
  braid_flow_info flow{};
  for (uint32_t id = 0; id < qp.flow_count; ++id) {
    ASSERT_EQ(braid_query_flow(a.qp.get(), id, &flow), 0);
    total.delivered += flow.delivered;
    total.retransmitted += flow.retransmitted;
    total.fwnd += flow.fwnd;
  }
  EXPECT_EQ(braid_query_flow(a.qp.get(), qp.flow_count, &flow), ENOENT);
  EXPECT_EQ(total.delivered, 256);
  EXPECT_GT(total.retransmitted, 0);
  EXPECT_EQ(total.fwnd, qp.qwnd);
  EXPECT_GE(qp.sent_bytes, (256 + total.retransmitted) * 4096);
  EXPECT_GT(qp.min_rtt_ns, 0);
}

TEST(Extensions, TheExampleRuns) {
  const Result result = Lab::shared().exec(0, {example("tags")});
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, HasSubstr("tag 1 went ahead"));
  EXPECT_THAT(result.out, HasSubstr("flow 1:"));
}

TEST(Profiles, AreChosenByPrefixOrByNameAndMayLoadTheirAlgorithm) {
  Lab lab({}, format("profiles:\n"
                     "  - {{name: anywhere, destinations: [0.0.0.0/0]}}\n"
                     "  - {{name: narrow, destinations: [127.0.0.0/8], rx_flows: 3}}\n"
                     "  - {{name: plugged, algorithm: {}}}\n",
                     example("libqueue_limit.so")));
  TwoNodes nodes(lab);
  const braid_qp_options unknown{0, "unheard-of"};
  EXPECT_EQ(braid_set_qp_options(nodes.a.qp.get(), &unknown), ENOENT);
  const braid_qp_options plugged{0, "plugged"};
  ASSERT_EQ(braid_set_qp_options(nodes.a.qp.get(), &plugged), 0);
  connect(nodes.a, nodes.b);
  for (int i = 0; i < 8; ++i) {
    ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.whole(), nodes.memory_b.whole()), 0);
    ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
  }

  const nlohmann::json sender = lab.device(0);
  const nlohmann::json qp = sender.at("clients").at(0).at("qps").at(0);
  EXPECT_EQ(qp.at("profile"), "plugged");
  EXPECT_EQ(lab.device(1).at("clients").at(0).at("qps").at(0).at("profile"), "narrow");
  EXPECT_GT(sender.at("algorithm_counters").at(8), 0);
  // The receiver's limit was negotiated.
  EXPECT_GT(sender.at("counters").at("rx_nak_flow_unsupported"), 0);
  for (size_t id = 3; id < qp.at("flows").size(); ++id)
    EXPECT_EQ(qp["flows"][id].at("delivered"), 0);
}

}  // namespace
}  // namespace braid::test
