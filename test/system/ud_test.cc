// UD QPs and address handles, on real daemons.

#include <gmock/gmock.h>

#include <numeric>

#include "drivers/os/error.h"
#include "drivers/os/system.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

constexpr uint32_t kQkey = 0x11111111;
constexpr uint32_t kGrh = sizeof(ibv_grh);

Handle<ibv_ah> address_of(const Hca& from, const ibv_gid& to, uint8_t traffic_class = 0) {
  ibv_ah_attr attributes{
      .grh = {.dgid = to, .traffic_class = traffic_class}, .is_global = 1, .port_num = 1};
  return {ibv_create_ah(from.pd.get(), &attributes), ibv_destroy_ah};
}

/// A client with one UD QP in RTS, whose receive CQ has a channel.
struct UdEnd {
  UdEnd(const Lab& lab, int node, bool has_srq = false) : hca(lab.socket(node)) {
    ibv_srq_init_attr shared{.attr = {512, 1}};
    if (has_srq) srq.reset(ibv_create_srq(hca.pd.get(), &shared));
    ibv_qp_init_attr_ex init{.send_cq = send_cq.get(),
                             .recv_cq = receive_cq.get(),
                             .srq = srq.get(),
                             .cap = {512, 512, 2, 2, 64},
                             .qp_type = IBV_QPT_UD,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = hca.pd.get(),
                             .send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM};
    qp.reset(ibv_create_qp_ex(hca.context.get(), &init));
    if (qp == nullptr || start() != 0) throw_errno("a UD QP");
    fill_random(memory.bytes, qp->qp_num);
  }

  int move_to(ibv_qp_state state, int mask = 0, uint32_t qkey = kQkey) const {
    ibv_qp_attr change{.qp_state = state, .qkey = qkey, .port_num = 1};
    return ibv_modify_qp(qp.get(), &change, IBV_QP_STATE | mask);
  }
  int start() const {
    return move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY) != 0 ||
           move_to(IBV_QPS_RTR) != 0 || move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN) != 0;
  }

  int send(ibv_ah* to, uint32_t qp_number, uint32_t length, unsigned flags = 0,
           uint32_t qkey = kQkey, ibv_wr_opcode opcode = IBV_WR_SEND) const {
    ibv_sge from = memory.piece(kSendOffset, length);
    ibv_send_wr request{.sg_list = &from,
                        .num_sge = 1,
                        .opcode = opcode,
                        .send_flags = flags | IBV_SEND_SIGNALED,
                        .wr = {.ud = {to, qp_number, qkey}}};
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(qp.get(), &request, &bad);
  }
  void receive(uint32_t length = 4096) const {
    ibv_sge into = memory.piece(0, kGrh + length);
    ibv_recv_wr request{.sg_list = &into, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    ASSERT_EQ(srq ? ibv_post_srq_recv(srq.get(), &request, &bad)
                  : ibv_post_recv(qp.get(), &request, &bad),
              0);
  }
  ibv_wc next_send() const { return RcQp::next_completion(send_cq.get()); }
  ibv_wc next_receive() const { return RcQp::next_completion(receive_cq.get()); }

  Bytes sent(size_t length) const { return Bytes(memory.bytes).subspan(kSendOffset, length); }
  Bytes received(size_t length) const { return Bytes(memory.bytes).subspan(kGrh, length); }
  ibv_grh* grh() { return reinterpret_cast<ibv_grh*>(memory.bytes.data()); }

  static constexpr size_t kSendOffset = 8192;

  Hca hca;
  Memory memory{hca, 2 * kSendOffset};
  Handle<ibv_comp_channel> channel{ibv_create_comp_channel(hca.context.get()),
                                   ibv_destroy_comp_channel};
  Handle<ibv_cq> send_cq{ibv_create_cq(hca.context.get(), 512, nullptr, nullptr, 0),
                         ibv_destroy_cq};
  Handle<ibv_cq> receive_cq{ibv_create_cq(hca.context.get(), 512, nullptr, channel.get(), 0),
                            ibv_destroy_cq};
  Handle<ibv_srq> srq{nullptr, ibv_destroy_srq};
  Handle<ibv_qp> qp{nullptr, ibv_destroy_qp};
};

class UdTest : public testing::Test {
 protected:
  const Lab& lab = Lab::shared();
  UdEnd a{lab, 0};
  UdEnd b{lab, 1};
  Handle<ibv_ah> to_b = address_of(a.hca, b.hca.gid);
};

TEST_F(UdTest, AReceiverCanAnswerFromTheCompletionAlone) {
  for (const int node : {0, 1}) {  // The first is on the sender's own device.
    UdEnd server(lab, node, node == 1);
    const Handle<ibv_ah> there = address_of(a.hca, server.hca.gid, 0x28);
    server.receive();
    a.receive();
    ASSERT_EQ(a.send(there.get(), server.qp->qp_num, 4096), 0);
    ibv_wc request = server.next_receive();
    ASSERT_EQ(request.status, IBV_WC_SUCCESS);
    EXPECT_EQ(request.byte_len, kGrh + 4096);
    EXPECT_EQ(request.wc_flags, IBV_WC_GRH);
    EXPECT_EQ(request.qp_num, server.qp->qp_num);
    EXPECT_EQ(request.sl, 2);  // UCX's sign that the GRH ends with an IPv4 header.
    EXPECT_TRUE(same_bytes(server.received(4096), a.sent(4096)));

    ibv_ah_attr back{};
    ASSERT_EQ(ibv_init_ah_from_wc(server.hca.context.get(), 1, &request, server.grh(), &back), 0);
    EXPECT_EQ(back.grh.traffic_class, 0x28);
    const Handle<ibv_ah> reply(
        ibv_create_ah_from_wc(server.hca.pd.get(), &request, server.grh(), 1), ibv_destroy_ah);
    ASSERT_EQ(server.send(reply.get(), request.src_qp, 61, IBV_SEND_INLINE), 0);
    EXPECT_EQ(a.next_receive().src_qp, server.qp->qp_num);
    EXPECT_TRUE(same_bytes(a.received(61), server.sent(61)));
    EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  }
}

TEST_F(UdTest, TheExtendedInterfaceSendsAnImmediate) {
  b.receive();
  ibv_qp_ex* extended = ibv_qp_to_qp_ex(a.qp.get());
  ibv_wr_start(extended);
  ibv_wr_send_imm(extended, RcQp::kImmediate);
  ibv_wr_set_ud_addr(extended, to_b.get(), b.qp->qp_num, kQkey);
  ibv_wr_set_sge(extended, a.memory.mr->lkey, a.memory.address(UdEnd::kSendOffset), 7);
  ASSERT_EQ(ibv_wr_complete(extended), 0);
  const ibv_wc arrived = b.next_receive();
  EXPECT_EQ(arrived.wc_flags, IBV_WC_GRH | IBV_WC_WITH_IMM);
  EXPECT_EQ(arrived.imm_data, RcQp::kImmediate);
  EXPECT_TRUE(same_bytes(b.received(7), a.sent(7)));
}

TEST_F(UdTest, OnlyASolicitedSendRaisesASolicitedEvent) {
  ASSERT_EQ(ibv_req_notify_cq(b.receive_cq.get(), 1), 0);
  for (const unsigned flags : {0U, unsigned{IBV_SEND_SOLICITED}}) {
    b.receive();
    ASSERT_EQ(a.send(to_b.get(), b.qp->qp_num, 8, flags), 0);
    b.next_receive();
    ASSERT_EQ(b.move_to(IBV_QPS_RTS), 0);  // Returns only once the worker has ended that pass.
    EXPECT_EQ(await_readable(b.channel->fd, 0s), flags != 0);
  }
}

TEST_F(UdTest, AWrongQkeyIsDroppedAndCounted) {
  const uint64_t before = lab.counter(1, "rx_ud_wrong_key");
  b.receive();
  ASSERT_EQ(a.send(to_b.get(), b.qp->qp_num, 1, 0, kQkey + 1), 0);
  ASSERT_EQ(a.send(to_b.get(), 1, 2, 0, 0x80010000), 0);  // The connection manager's.
  ASSERT_EQ(a.send(to_b.get(), b.qp->qp_num, 3), 0);
  EXPECT_EQ(b.next_receive().byte_len, kGrh + 3);
  EXPECT_EQ(lab.counter(1, "rx_ud_wrong_key"), before + 2);
}

TEST_F(UdTest, InjectedFaultsLoseDatagramsButNeverSpoilOne) {
  constexpr uint64_t kCount = 400;
  const auto fates = [&] {
    const nlohmann::json counters = lab.device(1).at("counters");
    const auto read = [&](const char* name) -> uint64_t { return counters.at(name); };
    return std::array{read("rx_ud_packets"), read("injected_losses"),
                      read("rx_ud_bad_icrc") + read("rx_ud_malformed")};
  };
  const auto total = [](const auto& counts) { return std::reduce(counts.begin(), counts.end()); };
  const auto before = fates();
  lab.set({"--loss=20", "--corrupt=20"});
  for (uint64_t i = 0; i < kCount; ++i) b.receive();
  for (uint64_t i = 0; i < kCount; ++i) ASSERT_EQ(a.send(to_b.get(), b.qp->qp_num, 1000), 0);
  ASSERT_TRUE(eventually([&] { return total(fates()) >= total(before) + kCount; }));
  const auto after = fates();
  for (size_t fate = 0; fate < after.size(); ++fate) EXPECT_GT(after[fate], before[fate]);
  EXPECT_TRUE(same_bytes(b.received(1000), a.sent(1000)));
}

TEST_F(UdTest, WorksAgainAfterAnErrorAndAReset) {
  a.receive();
  ASSERT_EQ(a.send(to_b.get(), b.qp->qp_num, 4097), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(a.next_receive().status, IBV_WC_WR_FLUSH_ERR);
  ASSERT_EQ(a.send(to_b.get(), b.qp->qp_num, 1), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_WR_FLUSH_ERR);

  ASSERT_EQ(a.move_to(IBV_QPS_RESET), 0);
  ASSERT_EQ(a.start(), 0);
  b.receive();
  ASSERT_EQ(a.send(to_b.get(), b.qp->qp_num, 2), 0);
  EXPECT_EQ(b.next_receive().byte_len, kGrh + 2);
}

TEST_F(UdTest, RefusesWhatTheManualForbids) {
  EXPECT_EQ(a.send(nullptr, 2, 1), EINVAL);
  EXPECT_EQ(a.send(address_of(b.hca, a.hca.gid).get(), 2, 1), EINVAL);
  EXPECT_EQ(a.send(to_b.get(), 2, 1, 0, kQkey, IBV_WR_RDMA_WRITE), EINVAL);
  EXPECT_EQ(a.move_to(IBV_QPS_RTS, IBV_QP_QKEY, 0x80010000), EPERM);
  EXPECT_EQ(a.move_to(IBV_QPS_RTS, IBV_QP_TIMEOUT), EINVAL);
  EXPECT_EQ(ibv_attach_mcast(a.qp.get(), &a.hca.gid, 0), EOPNOTSUPP);

  const auto refusal = [&](uint8_t first_byte) {
    ibv_gid gid = b.hca.gid;
    gid.raw[12] = first_byte;
    return address_of(a.hca, gid) == nullptr ? errno : 0;
  };
  EXPECT_EQ(refusal(224), EOPNOTSUPP);
  EXPECT_EQ(refusal(192), ENETUNREACH);

  const Hca bare(lab.socket(0));
  const Handle<ibv_ah> held = address_of(bare, b.hca.gid);
  EXPECT_EQ(ibv_dealloc_pd(bare.pd.get()), EBUSY);
}

}  // namespace
}  // namespace braid::test
