// The less common ways to use RC QPs: the extended interfaces, IOVAs, resets, threads and fork.

#include <gmock/gmock.h>
#include <sys/wait.h>

#include <future>
#include <thread>

#include "drivers/os/system.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

class InterfacesTest : public testing::Test, public TwoNodes {
 protected:
  InterfacesTest() { fill_random(memory_a.bytes, 1); }

  testing::AssertionResult arrived(size_t from, size_t to, size_t length) const {
    return same_bytes(Bytes(memory_b.bytes).subspan(to, length),
                      Bytes(memory_a.bytes).subspan(from, length));
  }

  ibv_wc_status write(ibv_sge local, ibv_sge remote) {
    EXPECT_EQ(a.post(IBV_WR_RDMA_WRITE, local, remote), 0);
    return a.next_send().status;
  }

  /// Replaces `a` with a QP that has the ibv_wr_* calls. Null, with errno set, when refused.
  ibv_qp_ex* extend_a(uint64_t operations, ibv_qp_type type = IBV_QPT_RC) {
    ibv_qp_init_attr_ex init{.send_cq = a.send_cq.get(),
                             .recv_cq = a.receive_cq.get(),
                             .cap = {8, 1, 2, 1, 64},
                             .qp_type = type,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = hca_a.pd.get(),
                             .send_ops_flags = operations};
    a.qp.reset(ibv_create_qp_ex(hca_a.context.get(), &init));
    return a.qp != nullptr ? ibv_qp_to_qp_ex(a.qp.get()) : nullptr;
  }
};

TEST_F(InterfacesTest, OneBatchOfBuildersMakesEveryOperation) {
  constexpr uint64_t kAllSeven = (IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD << 1) - 1;
  ibv_qp_ex* qp = extend_a(kAllSeven);
  connect(a, b);
  const uint32_t lkey = memory_a.mr->lkey;
  const uint32_t rkey = memory_b.mr->rkey;
  for (const size_t at : {1000, 2000, 3000}) ASSERT_EQ(b.receive(memory_b.piece(at, 100)), 0);
  const std::array halves{memory_a.piece(0, 10), memory_a.piece(10, 20)};
  const std::array<ibv_data_buf, 2> pieces{{{&memory_a.bytes[50], 5}, {&memory_a.bytes[55], 6}}};

  ibv_wr_start(qp);
  qp->wr_flags = 0;
  ibv_wr_send(qp);
  ibv_wr_set_sge_list(qp, halves.size(), halves.data());
  ibv_wr_send_imm(qp, 1);
  ibv_wr_set_inline_data_list(qp, pieces.size(), pieces.data());
  ibv_wr_rdma_write(qp, rkey, memory_b.address(100));
  ibv_wr_set_inline_data(qp, &memory_a.bytes[100], 64);
  ibv_wr_rdma_write_imm(qp, rkey, memory_b.address(8192), 2);
  ibv_wr_set_sge(qp, lkey, memory_a.address(8192), 9000);
  ibv_wr_atomic_fetch_add(qp, rkey, memory_b.address(), 5);
  ibv_wr_set_sge(qp, lkey, memory_a.address(504), 8);
  ibv_wr_atomic_cmp_swp(qp, rkey, memory_b.address(), 5, 9);
  ibv_wr_set_sge(qp, lkey, memory_a.address(512), 8);
  qp->wr_id = 77;
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_rdma_read(qp, rkey, memory_b.address());
  ibv_wr_set_sge(qp, lkey, memory_a.address(520), 8);
  ASSERT_EQ(ibv_wr_complete(qp), 0);

  const ibv_wc last = a.next_send();
  ASSERT_EQ(last.status, IBV_WC_SUCCESS);
  EXPECT_EQ(last.wr_id, 77);
  EXPECT_THAT((load<std::array<uint64_t, 3>>(&memory_a.bytes[504])), testing::ElementsAre(0, 5, 9));
  EXPECT_EQ(b.next_receive().byte_len, 30);
  EXPECT_EQ(b.next_receive().imm_data, 1);
  EXPECT_EQ(b.next_receive().imm_data, 2);
  EXPECT_TRUE(arrived(0, 1000, 30));
  EXPECT_TRUE(arrived(50, 2000, 11));
  EXPECT_TRUE(arrived(100, 100, 64));
  EXPECT_TRUE(arrived(8192, 8192, 9000));
}

TEST_F(InterfacesTest, NothingOfAnAbortedOrRefusedBatchIsPosted) {
  ibv_qp_ex* qp = extend_a(IBV_QP_EX_WITH_SEND);
  connect(a, b);
  const auto build = [&](int sends, size_t last_bytes) {
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    for (int i = 0; i < sends; ++i) ibv_wr_send(qp);
    ibv_wr_set_inline_data(qp, memory_a.bytes.data(), last_bytes);
  };
  build(2, 1);
  ibv_wr_abort(qp);
  build(9, 2);
  EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
  build(2, 1000);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
  build(1, 3);
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  ASSERT_EQ(b.receive(memory_b.whole()), 0);
  EXPECT_EQ(b.next_receive().byte_len, 3);
}

TEST_F(InterfacesTest, AnExtendedCqIsReadEntryByEntry) {
  ibv_cq_init_attr_ex init{.cqe = 4, .wc_flags = IBV_WC_STANDARD_FLAGS};
  ibv_cq_ex* cq = ibv_create_cq_ex(hca_b.context.get(), &init);
  const Handle<ibv_cq> owned(ibv_cq_ex_to_cq(cq), ibv_destroy_cq);
  RcQp user(hca_b);
  ibv_qp_init_attr attributes{
      .send_cq = owned.get(), .recv_cq = owned.get(), .cap = {1, 2, 1, 1}, .qp_type = IBV_QPT_RC};
  user.qp.reset(ibv_create_qp(hca_b.pd.get(), &attributes));
  connect(a, user);
  ibv_poll_cq_attr none{};
  EXPECT_EQ(ibv_start_poll(cq, &none), ENOENT);

  for (const uint32_t length : {10, 20}) {
    ASSERT_EQ(user.receive(memory_b.whole()), 0);
    ASSERT_EQ(a.post(IBV_WR_SEND_WITH_IMM, memory_a.piece(0, length)), 0);
    a.next_send();
  }
  ASSERT_EQ(ibv_start_poll(cq, &none), 0);
  EXPECT_EQ(cq->status, IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_wc_read_opcode(cq), IBV_WC_RECV);
  EXPECT_EQ(ibv_wc_read_byte_len(cq), 10);
  EXPECT_EQ(ibv_wc_read_wc_flags(cq), IBV_WC_WITH_IMM);
  EXPECT_EQ(ibv_wc_read_imm_data(cq), RcQp::kImmediate);
  EXPECT_EQ(ibv_wc_read_qp_num(cq), user.qp->qp_num);
  EXPECT_EQ(ibv_wc_read_src_qp(cq), a.qp->qp_num);
  EXPECT_EQ(ibv_next_poll(cq), 0);
  EXPECT_EQ(cq->wr_id, 1);
  EXPECT_EQ(ibv_next_poll(cq), ENOENT);
  ibv_end_poll(cq);
  EXPECT_EQ(user.receive(memory_b.whole()), 0);  // Its places are free again.
}

TEST_F(InterfacesTest, ASolicitedEventComesForAReceiveOrAnErrorButNotForASend) {
  const Handle<ibv_comp_channel> channel(ibv_create_comp_channel(hca_a.context.get()),
                                         ibv_destroy_comp_channel);
  const Handle<ibv_cq> cq(ibv_create_cq(hca_a.context.get(), 4, nullptr, channel.get(), 0),
                          ibv_destroy_cq);
  RcQp user(hca_a);
  ibv_qp_init_attr attributes{
      .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {2, 2, 1, 1}, .qp_type = IBV_QPT_RC};
  user.qp.reset(ibv_create_qp(hca_a.pd.get(), &attributes));
  connect(user, b);
  const auto raises_event = [&](const auto& cause) {
    EXPECT_EQ(ibv_req_notify_cq(cq.get(), 1), 0);
    EXPECT_EQ(cause(), 0);
    RcQp::next_completion(cq.get());
    user.state();  // Returns only once the worker has ended that pass.
    if (!await_readable(channel->fd, 0s)) return false;
    ibv_cq* raised = nullptr;
    void* context = nullptr;
    EXPECT_EQ(ibv_get_cq_event(channel.get(), &raised, &context), 0);
    ibv_ack_cq_events(cq.get(), 1);
    return raised == cq.get();
  };
  ASSERT_EQ(user.receive({}), 0);
  EXPECT_FALSE(
      raises_event([&] { return user.post(IBV_WR_RDMA_WRITE, {}, {}, IBV_SEND_SOLICITED); }));
  EXPECT_TRUE(raises_event([&] { return b.post(IBV_WR_SEND, {}, {}, IBV_SEND_SOLICITED); }));
  EXPECT_TRUE(raises_event([&] { return user.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, 8)); }));
}

TEST_F(InterfacesTest, BothKeysOfARegionUseItsIova) {
  constexpr uint64_t kIova = 0x7000'0000'0003;
  connect(a, b);
  const Handle<ibv_mr> from(ibv_reg_mr_iova(hca_a.pd.get(), &memory_a.bytes[5], 9000, kIova, 0),
                            ibv_dereg_mr);
  const Handle<ibv_mr> to(
      ibv_reg_mr(hca_b.pd.get(), &memory_b.bytes[64], 9000, kFullAccess | IBV_ACCESS_ZERO_BASED),
      ibv_dereg_mr);
  EXPECT_EQ(write({kIova + 10, 8990, from->lkey}, {0, 8990, to->rkey}), IBV_WC_SUCCESS);
  EXPECT_TRUE(arrived(15, 64, 8990));
  EXPECT_EQ(write({kIova, 8, from->lkey}, {memory_b.address(64), 8, to->rkey}),
            IBV_WC_REM_ACCESS_ERR);
}

TEST_F(InterfacesTest, AReregisteredRegionKeepsItsKeyAndARefusalChangesNothing) {
  connect(a, b);
  ibv_mr* mr = memory_b.mr.get();
  const ibv_sge inside = memory_b.piece(100, 50);
  ASSERT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, &memory_b.bytes[100], 50, 0),
            0);
  EXPECT_EQ(
      ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_REMOTE_WRITE),
      IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(write(memory_a.piece(0, 50), inside), IBV_WC_SUCCESS);
  EXPECT_EQ(write(memory_a.piece(0, 50), memory_b.piece(0, 50)), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(InterfacesTest, ACqIsResizedUnderTrafficAndLosesNothing) {
  connect(a, b);
  uint64_t polled = 0;
  for (int round = 0; round < 50; ++round) {
    for (int i = 0; i < 8; ++i) {
      ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, 8), memory_b.piece(0, 8)), 0);
    }
    const int size = 8 << round % 5;
    ASSERT_EQ(ibv_resize_cq(a.send_cq.get(), size), 0);
    EXPECT_EQ(a.send_cq->cqe, size);
    for (int i = 0; i < 8; ++i) ASSERT_EQ(a.next_send().wr_id, polled++);
  }
}

// The peer has no receives yet, so the CQ is empty at each resize.
TEST_F(InterfacesTest, ACqKeepsRoomForTheSignaledSendsThatAreUnderWay) {
  connect(a, b);
  RcQp on_other_cq(hca_a);
  RcQp its_peer(hca_b);
  connect(on_other_cq, its_peer);
  ASSERT_EQ(on_other_cq.post(IBV_WR_SEND, {}), 0);
  ibv_send_wr unsignaled{.opcode = IBV_WR_SEND};
  ibv_send_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_send(a.qp.get(), &unsignaled, &bad), 0);
  for (int count = 0; count < 3; ++count) ASSERT_EQ(a.post(IBV_WR_SEND, {}), 0);

  EXPECT_EQ(ibv_resize_cq(a.send_cq.get(), 2), EINVAL);
  ASSERT_EQ(ibv_resize_cq(a.send_cq.get(), 3), 0);
  for (int count = 0; count < 4; ++count) ASSERT_EQ(b.receive({}), 0);
  for (uint64_t id = 0; id < 3; ++id) ASSERT_EQ(a.next_send().wr_id, id);
  EXPECT_EQ(ibv_resize_cq(a.send_cq.get(), 1), 0);
}

TEST_F(InterfacesTest, ACqKeepsRoomForSuchSendsBesideTheReceivesThatItHolds) {
  ibv_cq* const cq = a.send_cq.get();
  ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = {2, 2, 1, 1}, .qp_type = IBV_QPT_RC};
  a.qp.reset(ibv_create_qp(hca_a.pd.get(), &init));
  connect(a, b);
  for (int count = 0; count < 2; ++count) {
    ASSERT_EQ(a.receive({}), 0);
    ASSERT_EQ(b.post(IBV_WR_SEND, {}), 0);
    ASSERT_EQ(b.next_send().status, IBV_WC_SUCCESS);
    ASSERT_EQ(a.post(IBV_WR_SEND, {}), 0);
  }
  a.state();  // Returns only once the worker has ended the pass that completed the receives.
  EXPECT_EQ(ibv_resize_cq(cq, 3), EINVAL);
  EXPECT_EQ(ibv_resize_cq(cq, 4), 0);
}

// In a child, which the alarm ends if its threads wait for each other.
TEST_F(InterfacesTest, AResizeThatWaitsForAnExtendedPollLetsThatThreadMakeQps) {
  const auto make_qps_in_a_poll = [&] {
    alarm(kPatience / 1s);
    const Hca hca(lab.socket(0));
    ibv_cq_init_attr_ex init{.cqe = 8};
    ibv_cq_ex* const extended = ibv_create_cq_ex(hca.context.get(), &init);
    ibv_cq* const cq = ibv_cq_ex_to_cq(extended);
    ibv_qp_init_attr both{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    RcQp looped(hca);
    looped.qp.reset(ibv_create_qp(hca.pd.get(), &both));
    looped.connect(hca.gid, looped.qp->qp_num);
    looped.post(IBV_WR_RDMA_WRITE, {});
    for (ibv_poll_cq_attr none{}; ibv_start_poll(extended, &none) != 0;) continue;

    std::future<int> resized = std::async(std::launch::async, ibv_resize_cq, cq, 4);
    int made = 0;
    while (made < 100 && ibv_create_qp(hca.pd.get(), &both) != nullptr) ++made;
    ibv_end_poll(extended);
    _exit(made == 100 && resized.get() == 0 ? 0 : 1);
  };
  EXPECT_EXIT(make_qps_in_a_poll(), testing::ExitedWithCode(0), "");
}

TEST_F(InterfacesTest, AQpIsReusedAfterEachErrorAndReset) {
  lab.set({"--loss=1", "--reorder=5"});
  for (uint32_t round = 0; round < 10; ++round) {
    SCOPED_TRACE(round);
    connect(a, b, {.psn = round << 12});
    ASSERT_EQ(b.receive(memory_b.whole()), 0);
    ASSERT_EQ(a.post(IBV_WR_SEND, memory_a.piece(round, 100'000)), 0);
    ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);
    ASSERT_EQ(b.next_receive().status, IBV_WC_SUCCESS);
    ASSERT_TRUE(arrived(round, 0, 100'000));

    // Its flushes fill the CQ, and are never polled.
    for (uint32_t i = 0; i < RcQp::kCapacity.max_recv_wr; ++i) ASSERT_EQ(a.receive({}), 0);
    ASSERT_EQ(write(memory_a.piece(0, 8), {}), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(a.to_init(), EINVAL);
    ASSERT_EQ(a.move_to(IBV_QPS_RESET), 0);
    ASSERT_EQ(b.move_to(IBV_QPS_RESET), 0);
    EXPECT_EQ(a.receive({}), EINVAL);
  }
  EXPECT_FALSE(await_readable(hca_a.context->async_fd, 0s)) << "the CQ overflowed";
}

TEST_F(InterfacesTest, ThreadsShareAQpAndItsCqWhileOthersMakeAndDestroyThem) {
  constexpr uint64_t kThreads = 4;
  constexpr uint64_t kEach = 1000;
  connect(a, b);
  std::vector<std::atomic<int>> completions(kThreads * kEach);
  std::atomic<uint64_t> completed = 0;
  const Nanos deadline = monotonic_now() + kPatience;
  const auto add = [&](uint64_t id) {
    for (const uint64_t end = id + kEach;
         completed < completions.size() && monotonic_now() < deadline;) {
      ibv_sge into = memory_a.piece(8 * id, 8);
      ibv_send_wr request{.wr_id = id,
                          .sg_list = &into,
                          .num_sge = 1,
                          .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                          .send_flags = IBV_SEND_SIGNALED,
                          .wr = {.atomic = {memory_b.address(), 1, 0, memory_b.mr->rkey}}};
      ibv_send_wr* bad = nullptr;
      if (id < end && ibv_post_send(a.qp.get(), &request, &bad) == 0) ++id;
      if (ibv_wc done{}; ibv_poll_cq(a.send_cq.get(), 1, &done) == 1) {
        ++completions.at(done.wr_id);
        ++completed;
      }
    }
  };
  const auto churn = [&] {
    for (int round = 0; round < 20; ++round) {
      const Memory memory(hca_a, 4096);
      RcQp looped(hca_a);
      looped.connect(hca_a.gid, looped.qp->qp_num);
      EXPECT_EQ(looped.post(IBV_WR_RDMA_READ, memory.piece(0, 8), memory.piece(8, 8)), 0);
      EXPECT_EQ(looped.next_send().status, IBV_WC_SUCCESS);
    }
  };
  std::vector<std::jthread> threads;
  for (uint64_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back(add, thread * kEach);
    threads.emplace_back(churn);
  }
  threads.clear();
  EXPECT_TRUE(std::ranges::all_of(completions, [](const auto& count) { return count == 1; }));
  EXPECT_EQ(load<uint64_t>(memory_b.bytes.data()), completions.size());
}

TEST_F(InterfacesTest, AForkedChildCleansUpAndOpensItsOwnDeviceWithoutDisturbingItsParent) {
  connect(a, b);
  ASSERT_EQ(b.receive({}), 0);
  ASSERT_EQ(a.post(IBV_WR_SEND, {}), 0);
  a.next_send();  // So b's completion is waiting.

  EventPipe go;
  // An exception must not carry the child on into the other tests.
  const auto in_child = [&]() noexcept {  // NOLINT(bugprone-exception-escape)
    await_readable(go.reader.get(), kPatience);
    const bool untouched = memory_b.bytes[0] == 0 && memory_b.bytes.back() == 0;
    const bool cleaned =
        ibv_destroy_qp(b.qp.get()) == 0 && ibv_destroy_cq(b.receive_cq.get()) == 0 &&
        ibv_dereg_mr(memory_b.mr.get()) == 0 && ibv_close_device(hca_b.context.get()) == 0;
    TwoNodes own(lab);
    connect(own.a, own.b);
    own.memory_a.bytes[7] = 42;
    own.a.post(IBV_WR_RDMA_WRITE, own.memory_a.whole(), own.memory_b.whole());
    own.a.next_send();
    return (untouched ? 0 : 1) | (cleaned ? 0 : 2) | (own.memory_b.bytes[7] == 42 ? 0 : 4);
  };
  const pid_t child = fork();
  if (child == 0) _exit(in_child());

  // The program's own stores copy the source's pages, and the daemon's the target's.
  fill_random(memory_a.bytes, 2);
  memory_a.bytes[0] = memory_a.bytes.back() = 1;
  EXPECT_EQ(write(memory_a.whole(), memory_b.whole()), IBV_WC_SUCCESS);
  EXPECT_TRUE(arrived(0, 0, memory_a.bytes.size()));
  write_all(go.writer.get(), "!");
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);

  ibv_wc waiting{};
  EXPECT_EQ(ibv_poll_cq(b.receive_cq.get(), 1, &waiting), 1);
  EXPECT_EQ(write(memory_a.piece(9, 100), memory_b.piece(0, 100)), IBV_WC_SUCCESS);
  EXPECT_TRUE(arrived(9, 0, 100));
}

TEST_F(InterfacesTest, WhatIsNotOfferedIsNotAdvertisedAndSaysSo) {
  ibv_context* context = hca_a.context.get();
  ibv_device_attr_ex device{};
  ASSERT_EQ(ibv_query_device_ex(context, nullptr, &device), 0);
  EXPECT_EQ(device.device_cap_flags_ex, IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN);
  EXPECT_EQ(device.orig_attr.max_mw + device.orig_attr.max_mcast_grp, 0);
  EXPECT_EQ(device.odp_caps.general_caps | device.max_dm_size | device.completion_timestamp_mask,
            0);

  EXPECT_EQ(a.move_to(IBV_QPS_SQD), EOPNOTSUPP);
  EXPECT_EQ(a.post(IBV_WR_SEND_WITH_INV, {}), EOPNOTSUPP);
  const auto refusal = [](const void* made) {
    return made == nullptr ? std::exchange(errno, 0) : 0;
  };
  ibv_cq_init_attr_ex stamped{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
  EXPECT_EQ(refusal(ibv_create_cq_ex(context, &stamped)), EOPNOTSUPP);
  EXPECT_EQ(refusal(ibv_alloc_mw(hca_a.pd.get(), IBV_MW_TYPE_1)), EOPNOTSUPP);
  EXPECT_EQ(refusal(ibv_reg_mr(hca_a.pd.get(), &device, 1, int{IBV_ACCESS_ON_DEMAND})), EOPNOTSUPP);
  EXPECT_EQ(refusal(ibv_reg_dmabuf_mr(hca_a.pd.get(), 0, 1, 0, -1, 0)), EOPNOTSUPP);
  EXPECT_EQ(refusal(extend_a(IBV_QP_EX_WITH_LOCAL_INV)), EOPNOTSUPP);
  EXPECT_EQ(refusal(extend_a(IBV_QP_EX_WITH_RDMA_READ, IBV_QPT_UD)), EOPNOTSUPP);
  EXPECT_EQ(refusal(extend_a(IBV_QP_EX_WITH_SEND, IBV_QPT_UC)), EOPNOTSUPP);
}

}  // namespace
}  // namespace braid::test
