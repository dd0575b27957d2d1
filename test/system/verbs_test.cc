// RC through the shim: errors, events, and what happens when one of the parties goes away.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <deque>

#include "drivers/os/system.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

using testing::Each;
using testing::HasSubstr;

constexpr LinkOptions kImpatient{.timeout = 13, .retry_count = 3};

class VerbsTest : public testing::Test, public TwoNodes {
 protected:
  int write(uint32_t bytes) {
    return a.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, bytes), memory_b.whole());
  }
};

TEST_F(VerbsTest, AWrongKeyFailsItsRequestFlushesTheRestAndTellsTheResponder) {
  connect(a, b);
  fill_random(memory_a.bytes, 1);
  ibv_sge wrong = memory_b.piece(4096, 64);
  ++wrong.lkey;
  ASSERT_EQ(b.receive(memory_b.whole()), 0);
  ASSERT_EQ(write(64), 0);
  ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, 64), wrong), 0);
  ASSERT_EQ(write(64), 0);

  EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.next_send().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(a.next_send().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(a.state(), IBV_QPS_ERR);
  const ibv_async_event event = hca_b.next_event();
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(event.element.qp, b.qp.get());
  EXPECT_EQ(b.next_receive().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_THAT(std::span(memory_b.bytes).subspan(64), Each(0));
}

TEST_F(VerbsTest, AWritePastTheRegionTouchesNothing) {
  connect(a, b);
  fill_random(memory_a.bytes, 1);
  ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.whole(), memory_b.piece(1, 0)), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_THAT(memory_b.bytes, Each(0));
}

TEST_F(VerbsTest, AdjacentWritesOfOneListSharePacketsUnlessTheirRegionIsRelaxed) {
  constexpr uint32_t kWrites = 128;
  constexpr uint32_t kEach = 64;
  connect(a, b);
  for (const bool relaxed : {false, true}) {
    const Memory target(hca_b, size_t{kWrites} * kEach,
                        kFullAccess | (relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0));
    std::array<ibv_sge, kWrites> pieces{};
    std::array<ibv_send_wr, kWrites> list{};
    for (size_t at = 0; at < kWrites; ++at) {
      const bool last = at + 1 == kWrites;
      pieces[at] = memory_a.piece(at * kEach, kEach);
      list[at] = {.next = last ? nullptr : &list[at + 1],
                  .sg_list = &pieces[at],
                  .num_sge = 1,
                  .opcode = IBV_WR_RDMA_WRITE,
                  .send_flags = last ? unsigned{IBV_SEND_SIGNALED} : 0U,
                  .wr = {.rdma = {target.address(at * kEach), target.mr->rkey}}};
    }
    const uint64_t before = lab.counter(0, "tx_coalesced_writes");
    for (const int pass : {1, 2}) {  // The first shows what the key covers.
      fill_random(memory_a.bytes, pass);
      ibv_send_wr* bad = nullptr;
      ASSERT_EQ(ibv_post_send(a.qp.get(), list.data(), &bad), 0);
      ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);
      EXPECT_TRUE(same_bytes(target.bytes, Bytes(memory_a.bytes).first(target.bytes.size())));
    }
    const uint64_t joined = lab.counter(0, "tx_coalesced_writes") - before;
    EXPECT_TRUE(relaxed ? joined == 0 : joined > kWrites * 3 / 4) << joined;
  }
}

TEST_F(VerbsTest, AFlushedRequestSaysWhetherItHadArrived) {
  const braid_qp_options one_fixed_flow{.profile = "fixed-window", .max_flows = 1};
  ASSERT_EQ(braid_set_qp_options(a.qp.get(), &one_fixed_flow), 0);
  connect(a, b);
  ASSERT_EQ(write(8), 0);  // Nothing overtakes a QP's first message.
  ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  ibv_sge piece = memory_a.piece(0, 64);
  ibv_send_wr arrives{.sg_list = &piece,
                      .num_sge = 1,
                      .opcode = IBV_WR_RDMA_WRITE,
                      .wr = {.rdma = {memory_b.address(), memory_b.mr->rkey}}};
  ibv_send_wr waits{.next = &arrives, .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
  ASSERT_NO_FATAL_FAILURE(post_ahead_of_any_answer(a, b, waits));
  braid_flow_info flow{};
  ASSERT_TRUE(eventually(
      [&] { return braid_query_flow(a.qp.get(), 0, &flow) == 0 && flow.delivered > 1; }));
  ASSERT_EQ(a.move_to(IBV_QPS_ERR), 0);
  EXPECT_EQ(a.next_send().vendor_err, 0);
  EXPECT_EQ(a.next_send().vendor_err, BRAID_VENDOR_ERR_EXECUTED);
}

TEST_F(VerbsTest, ARegionGivesOnlyTheAccessThatItWasRegisteredWith) {
  connect(a, b);
  const Memory readable(hca_b, 64, IBV_ACCESS_REMOTE_READ);
  ASSERT_EQ(a.post(IBV_WR_RDMA_READ, memory_a.piece(0, 64), readable.whole()), 0);
  ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, 64), readable.whole()), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  EXPECT_EQ(a.next_send().status, IBV_WC_REM_ACCESS_ERR);
}

TEST_F(VerbsTest, AnotherClientsKeyIsOfNoUse) {
  connect(a, b);
  const Hca other(lab.socket(0));
  const Memory foreign(other, 64);
  ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, foreign.whole(), memory_b.whole()), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_LOC_PROT_ERR);
}

TEST_F(VerbsTest, ASendThatIsTooLongFailsBothEnds) {
  connect(a, b);
  ASSERT_EQ(b.receive(memory_b.piece(0, 9999)), 0);
  ASSERT_EQ(a.post(IBV_WR_SEND, memory_a.piece(0, 10000)), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(b.next_receive().status, IBV_WC_LOC_LEN_ERR);
}

TEST_F(VerbsTest, MemoryThatWasUnmappedFailsOnlyItsOwnQp) {
  RcQp other_a(hca_a);
  RcQp other_b(hca_b);
  connect(a, b);
  connect(other_a, other_b);
  constexpr uint32_t kBytes = 1 << 16;
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const Handle<ibv_mr> region(ibv_reg_mr(hca_b.pd.get(), pages, kBytes, kFullAccess), ibv_dereg_mr);
  ASSERT_NE(region, nullptr);
  // Unlike a hole, this cannot be filled by the next allocation.
  ASSERT_EQ(mprotect(pages, kBytes, PROT_NONE), 0);
  EXPECT_EQ(ibv_reg_mr(hca_b.pd.get(), pages, kBytes, kFullAccess), nullptr);

  const ibv_sge gone{reinterpret_cast<uint64_t>(pages), kBytes, region->rkey};
  ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, kBytes), gone), 0);
  ASSERT_EQ(other_a.post(IBV_WR_RDMA_WRITE, memory_a.whole(), memory_b.whole()), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(other_a.next_send().status, IBV_WC_SUCCESS);
  munmap(pages, kBytes);
}

TEST_F(VerbsTest, AShortSendIsInMemoryBeforeItIsAcknowledged) {
  connect(a, b);
  const Memory inbox(hca_b, 1, IBV_ACCESS_LOCAL_WRITE);
  memory_a.bytes[0] = 5;
  ASSERT_EQ(b.receive(inbox.whole()), 0);
  ASSERT_EQ(a.post(IBV_WR_SEND, memory_a.piece(0, 1)), 0);
  ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);
  EXPECT_EQ(inbox.bytes[0], 5);
}

TEST_F(VerbsTest, ASendWaitsForItsReceive) {
  connect(a, b);
  const uint64_t refusals = lab.counter(1, "tx_brnr");
  ASSERT_EQ(a.post(IBV_WR_SEND_WITH_IMM, memory_a.piece(0, 100)), 0);
  ASSERT_TRUE(eventually([&] { return lab.counter(1, "tx_brnr") > refusals; }));
  ASSERT_EQ(b.receive(memory_b.whole()), 0);
  const ibv_wc received = b.next_receive();
  EXPECT_EQ(received.byte_len, 100);
  EXPECT_EQ(received.imm_data, RcQp::kImmediate);
  EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
}

TEST_F(VerbsTest, RnrRetriesRunOut) {
  connect(a, b, {.rnr_retry = 2});
  ASSERT_EQ(a.post(IBV_WR_SEND, memory_a.piece(0, 100)), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_F(VerbsTest, AWriteWaitsForAPeerThatIsNotReadyYet) {
  a.connect(hca_b.gid, b.qp->qp_num);
  const uint64_t refusals = lab.counter(1, "tx_hrnr");
  ASSERT_EQ(write(100'000), 0);
  ASSERT_TRUE(eventually([&] { return lab.counter(1, "tx_hrnr") > refusals; }));
  b.connect(hca_a.gid, a.qp->qp_num);
  EXPECT_EQ(a.next_send().status, IBV_WC_SUCCESS);
}

TEST_F(VerbsTest, TheErrorStateFlushesWhatWasPostedAndWhatComesLater) {
  connect(a, b);
  ASSERT_EQ(a.receive(memory_a.whole()), 0);
  ASSERT_EQ(a.move_to(IBV_QPS_ERR), 0);
  EXPECT_EQ(a.next_receive().status, IBV_WC_WR_FLUSH_ERR);
  ASSERT_EQ(a.receive(memory_a.whole()), 0);
  ASSERT_EQ(write(8), 0);
  EXPECT_EQ(a.next_receive().wr_id, 1);
  EXPECT_EQ(a.next_send().status, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(VerbsTest, ADestroyedPeerBecomesRetryExceededAndIsLogged) {
  connect(a, b, kImpatient);
  b.qp.reset();
  ASSERT_EQ(write(8), 0);
  EXPECT_EQ(a.next_send().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(eventually([&] { return lab.log(0).find("its QP is gone") != std::string::npos; }));
}

TEST_F(VerbsTest, AKilledProgramBecomesRetryExceededAndLeavesNothingInItsDaemon) {
  const size_t clients = lab.device(1).at("clients").size();
  const std::string port = free_port();
  Program server = lab.serve(1, {"ib_write_bw", "-F", "-D", "100"}, port);
  Program client = lab.start(0, {"ib_write_bw", "-F", "-D", "100", "-p", port, "127.0.0.1"});
  const uint64_t packets = lab.counter(1, "rx_data_packets");
  ASSERT_TRUE(eventually([&] { return lab.counter(1, "rx_data_packets") > packets + 1000; }));
  ASSERT_EQ(lab.device(1).at("clients").size(), clients + 1);

  server.process().signal(SIGKILL);
  const Result result = client.finish();
  EXPECT_THAT(result.err, HasSubstr("Failed status " + std::to_string(IBV_WC_RETRY_EXC_ERR)));
  EXPECT_EQ(lab.device(1).at("clients").size(), clients);
}

TEST_F(VerbsTest, AChannelGetsOneEventForEachArming) {
  const Handle<ibv_comp_channel> channel(ibv_create_comp_channel(hca_a.context.get()),
                                         ibv_destroy_comp_channel);
  ASSERT_EQ(fcntl(channel->fd, F_SETFL, O_NONBLOCK), 0);
  RcQp notified(hca_a);
  notified.qp.reset();
  notified.send_cq.reset(ibv_create_cq(hca_a.context.get(), 8, this, channel.get(), 0));
  ibv_qp_init_attr init{.send_cq = notified.send_cq.get(),
                        .recv_cq = notified.receive_cq.get(),
                        .cap = {8, 8, 1, 1},
                        .qp_type = IBV_QPT_RC};
  notified.qp.reset(ibv_create_qp(hca_a.pd.get(), &init));
  connect(notified, b);

  ibv_cq* cq = nullptr;
  void* context = nullptr;
  for (const bool armed : {false, true, false}) {
    if (armed) ibv_req_notify_cq(notified.send_cq.get(), 0);
    ASSERT_EQ(notified.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, 8), memory_b.whole()), 0);
    ASSERT_EQ(notified.next_send().status, IBV_WC_SUCCESS);
    notified.state();  // The worker has then finished with that completion.
    EXPECT_EQ(ibv_get_cq_event(channel.get(), &cq, &context), armed ? 0 : -1);
  }
  EXPECT_EQ(errno, EAGAIN);
  EXPECT_EQ(context, this);
  ibv_ack_cq_events(cq, 1);
  EXPECT_EQ(ibv_destroy_comp_channel(channel.get()), EBUSY);
}

TEST_F(VerbsTest, ACqThatOverflowsRaisesAnEventAndFailsItsQp) {
  a.qp.reset();
  a.send_cq.reset(ibv_create_cq(hca_a.context.get(), 2, nullptr, nullptr, 0));
  ibv_qp_init_attr init{.send_cq = a.send_cq.get(),
                        .recv_cq = a.receive_cq.get(),
                        .cap = {8, 8, 1, 1},
                        .qp_type = IBV_QPT_RC};
  a.qp.reset(ibv_create_qp(hca_a.pd.get(), &init));
  connect(a, b);
  for (int i = 0; i <= a.send_cq->cqe; ++i) ASSERT_EQ(write(8), 0);
  const ibv_async_event event = hca_a.next_event();
  EXPECT_EQ(event.event_type, IBV_EVENT_CQ_ERR);
  EXPECT_EQ(event.element.cq, a.send_cq.get());
  EXPECT_EQ(hca_a.next_event().event_type, IBV_EVENT_QP_FATAL);
}

TEST_F(VerbsTest, AFullQueueHasRoomAgainOnceACompletionIsPolled) {
  connect(a, b);
  for (uint32_t i = 0; i < RcQp::kCapacity.max_send_wr; ++i) ASSERT_EQ(write(8), 0);
  EXPECT_EQ(write(8), ENOMEM);
  a.next_send();
  EXPECT_EQ(write(8), 0);
}

TEST_F(VerbsTest, ManyClientProcessesShareTheDaemons) {
  constexpr int kPairs = 12;
  lab.set({"--loss", "1"});
  const Command pingpong{"ibv_rc_pingpong", "-g", "0", "-c", "-e", "-n", "100"};
  std::deque<Program> programs;
  std::vector<std::string> ports;
  for (int pair = 0; pair < kPairs; ++pair) {
    ports.push_back(free_port());
    programs.push_back(lab.serve(pair % 2, pingpong, ports.back()));
  }
  for (int pair = 0; pair < kPairs; ++pair) {
    programs.push_back(lab.start(pair / 2 % 2, pingpong + Command{"-p", ports[pair], "127.0.0.1"}));
  }
  for (Program& program : programs) EXPECT_TRUE(succeeded(program.finish()));
}

// The shim makes this call only if the worker has not run for half a second.
#ifdef SYS_poll
constexpr uint32_t kCheckOnStalledWorker = SYS_poll;
#else
constexpr uint32_t kCheckOnStalledWorker = SYS_ppoll;
#endif

/// A connected pair with memory that the daemons map. A poll may help to copy any other memory,
/// which takes a system call.
struct MappedPair : TwoNodes {
  explicit MappedPair(Lab& used) : TwoNodes(used) { connect(a, b); }

  ibv_sge registered(const Hca& hca) {
    const Mapping& pages = files.emplace_back("test", 8192).mapping;
    mrs.emplace_back(ibv_reg_mr(hca.pd.get(), pages.data(), 8192, kFullAccess), ibv_dereg_mr);
    return {reinterpret_cast<uint64_t>(pages.data()), 5000, mrs.back()->lkey};
  }

  std::vector<SharedMemory> files;
  std::vector<Handle<ibv_mr>> mrs;
  const ibv_sge source = registered(hca_a);
  const ibv_sge target = registered(hca_b);
};

// Runs in a child that the kernel kills at any other system call but the one to exit.
void write_without_system_calls(MappedPair& nodes) {
  std::array<sock_filter, 5> rules{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kCheckOnStalledWorker, 1, 0),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
  const sock_fprog filter{rules.size(), rules.data()};
  alarm(kPatience / 1s);
  if (prctl(PR_SET_DUMPABLE, 0) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
    _exit(2);
  }
  for (int round = 0; round < 20; ++round) {
    nodes.b.receive(nodes.target);
    nodes.a.post(IBV_WR_SEND, nodes.source);
    for (ibv_cq* cq : {nodes.a.send_cq.get(), nodes.b.receive_cq.get()}) {
      ibv_wc completion{};
      while (ibv_poll_cq(cq, 1, &completion) == 0) continue;
      if (completion.status != IBV_WC_SUCCESS) syscall(SYS_exit_group, 1);
    }
  }
  syscall(SYS_exit_group, 0);  // AddressSanitizer would make a call of its own before _exit.
}

TEST(Verbs, PostingAndPollingMakeNoSystemCallWhileTheWorkerSpins) {
  MappedPair sleeping(Lab::shared());
  EXPECT_EXIT(write_without_system_calls(sleeping), testing::KilledBySignal(SIGSYS), "");

  Lab lab({}, "idle: spin");
  MappedPair spinning(lab);
  EXPECT_EXIT(write_without_system_calls(spinning), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace braid::test
