// Two planes between real daemons, under a program that knows nothing of them.

#include <gmock/gmock.h>

#include <future>

#include "test/support/verbs.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

class PlanesTest : public testing::Test {
 protected:
  static constexpr uint64_t kPlenty = 20 << 20;

  PlanesTest() { lab().set({"--loss", "0"}); }

  static Lab& lab() {
    static Lab two_planes({"--planes", "2"});
    return two_planes;
  }

  static uint64_t sent_on(int plane) {
    return lab().device(1).at("ports").at(plane).at("counters").at("tx_frame_bytes");
  }

  static bool carries(int plane) {
    const uint64_t before = sent_on(plane);
    return eventually([&] { return sent_on(plane) > before + kPlenty; });
  }

  /// Plane 0 comes to carry nearly everything.
  static bool only_plane_zero_carries() {
    return eventually([] {
      const uint64_t before = sent_on(1);
      return carries(0) && sent_on(1) - before < kPlenty / 100;
    });
  }

  /// Runs ib_write_bw from node 1 through an outage of plane 1. It ends at its first error.
  static void expect_survival(const std::function<void(bool)>& set_outage) {
    const std::string port = free_port();
    const Command program{"ib_write_bw", "-F", "-u", "20", "--run_infinitely"};
    Program server = lab().serve(0, program, port);
    Program client = lab().start(1, program + Command{"-p", port, "127.0.0.1"});
    const uint64_t failures = lab().counter(1, "queue_failures");
    ASSERT_TRUE(carries(0) && carries(1));
    set_outage(true);
    EXPECT_TRUE(only_plane_zero_carries());
    set_outage(false);
    EXPECT_TRUE(carries(1));
    EXPECT_FALSE(client.has_ended()) << client.errors_so_far();
    EXPECT_EQ(lab().counter(1, "queue_failures"), failures);
  }
};

TEST_F(PlanesTest, ABlackHoleIsLeftAndUsedAgain) {
  expect_survival([](bool out) { lab().set({"--plane=1", out ? "--loss=100" : "--loss=0"}); });
}

TEST_F(PlanesTest, LosingOnlyTheAcknowledgmentsIsSurvived) {
  expect_survival(
      [](bool out) { lab().set({"--node=1", "--plane=1", out ? "--loss=100" : "--loss=0"}); });
}

TEST_F(PlanesTest, EitherEndCanDrainAPlane) {
  for (const int node : {1, 0}) {
    expect_survival([node](bool out) {
      EXPECT_TRUE(succeeded(lab().exec(node, {"braid", out ? "drain" : "undrain", "braid0:1"})));
      EXPECT_EQ(lab().device(node).at("ports").at(1).at("drained"), out);
    });
  }
}

TEST_F(PlanesTest, AProgramRunsToItsEndWhenAPlaneDiesUnderIt) {
  auto outage = std::async(std::launch::async, [before = sent_on(1)] {
    eventually([&] { return sent_on(1) > before + kPlenty; });
    lab().set({"--plane=1", "--loss=100"});
  });
  const uint64_t failovers = lab().counter(1, "plane_failovers");
  EXPECT_TRUE(
      succeeded(lab().run_pair({"ib_write_bw", "-F", "-u", "20", "-s", "1048576", "-n", "3000"})));
  outage.get();
  EXPECT_GT(lab().counter(1, "plane_failovers"), failovers);
}

TEST_F(PlanesTest, AProgramRunsToItsEndWithAPlaneDeadFromTheStart) {
  lab().set({"--plane=0", "--loss=100"});
  EXPECT_TRUE(succeeded(lab().run_pair({"ib_write_bw", "-F", "-u", "20", "-n", "2000"})));
}

TEST_F(PlanesTest, TheLastWorkingPortIsNotDrained) {
  const Result last = Lab::shared().exec(0, {"braid", "drain", "0"});
  EXPECT_EQ(last.status, 1);
  EXPECT_THAT(last.err, HasSubstr("no other working port"));
  EXPECT_EQ(lab().exec(0, {"braid", "drain", "eth7"}).status, 2);
}

TEST_F(PlanesTest, PingNamesThePlaneThatIsSilent) {
  const Command ping{"braid", "ping", lab().address(0), "--count", "1"};
  const Result healthy = lab().exec(1, ping + Command{"--timeout", "100s"});
  EXPECT_TRUE(succeeded(healthy));
  EXPECT_THAT(healthy.out, HasSubstr("braid0:1 to "));
  EXPECT_THAT(healthy.out, HasSubstr("active ports 0b11"));

  lab().set({"--plane=1", "--loss=100"});
  const Result sick = lab().exec(1, ping + Command{"--timeout", "200ms"});
  EXPECT_EQ(sick.status, 1);
  EXPECT_THAT(sick.err, HasSubstr("braid0:1\n"));
}

TEST_F(PlanesTest, AProgramMayChooseItsOwnPaths) {
  TwoNodes nodes(lab());
  braid_plane_info far{};
  ASSERT_EQ(braid_query_plane(nodes.hca_b.context.get(), 1, &far), 0);
  EXPECT_EQ(braid_query_plane(nodes.hca_b.context.get(), 2, &far), ENOENT);
  ASSERT_EQ(nodes.a.to_init(), 0);
  EXPECT_EQ(braid_add_path(nodes.a.qp.get(), 0, &far.gid), ENETUNREACH);
  ASSERT_EQ(braid_add_path(nodes.a.qp.get(), 1, &far.gid), 0);
  ibv_qp_attr ready{.qp_state = IBV_QPS_RTR,
                    .path_mtu = IBV_MTU_4096,
                    .rq_psn = LinkOptions().psn,
                    .dest_qp_num = nodes.b.qp->qp_num};
  ASSERT_EQ(ibv_modify_qp(nodes.a.qp.get(), &ready,
                          IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
            0);
  ASSERT_EQ(nodes.a.to_rts(), 0);
  nodes.b.connect(nodes.hca_a.gid, nodes.a.qp->qp_num);

  ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.whole(), nodes.memory_b.whole()), 0);
  ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
  braid_flow_info flow{};
  uint32_t flows = 0;
  for (; braid_query_flow(nodes.a.qp.get(), flows, &flow) == 0; ++flows) EXPECT_EQ(flow.plane, 1);
  EXPECT_GT(flows, 1);
}

}  // namespace
}  // namespace braid::test
