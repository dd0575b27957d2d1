// Random work through the shim and real daemons on a bad network, against an in-order model of RC.

#include <array>
#include <deque>

#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

struct Codes {
  Operation operation;
  ibv_wr_opcode request;
  ibv_wc_opcode completion;
};

constexpr auto kCodes = std::to_array<Codes>({
    {Operation::kSend, IBV_WR_SEND, IBV_WC_SEND},
    {Operation::kSendImmediate, IBV_WR_SEND_WITH_IMM, IBV_WC_SEND},
    {Operation::kWrite, IBV_WR_RDMA_WRITE, IBV_WC_RDMA_WRITE},
    {Operation::kWriteImmediate, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RDMA_WRITE},
    {Operation::kRead, IBV_WR_RDMA_READ, IBV_WC_RDMA_READ},
    {Operation::kReadImmediate, BRAID_WR_RDMA_READ_WITH_IMM, IBV_WC_RDMA_READ},
    {Operation::kFetchAdd, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WC_FETCH_ADD},
    {Operation::kCompareSwap, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WC_COMP_SWAP},
});

const Codes& codes_of(Operation operation) {
  return *std::ranges::find(kCodes, operation, &Codes::operation);
}

Operation received_operation(const ibv_wc& completion) {
  if (completion.opcode == IBV_WC_RECV) {
    return completion.wc_flags == IBV_WC_WITH_IMM ? Operation::kSendImmediate : Operation::kSend;
  }
  EXPECT_EQ(completion.wc_flags, IBV_WC_WITH_IMM);
  if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) return Operation::kWriteImmediate;
  EXPECT_EQ(completion.opcode, BRAID_WC_RECV_RDMA_READ_WITH_IMM);
  return Operation::kReadImmediate;
}

std::vector<ibv_sge> pieces_of(const std::vector<Extent>& extents, const Memory& memory) {
  std::vector<ibv_sge> pieces;
  pieces.reserve(extents.size());
  for (const Extent& extent : extents) pieces.push_back(memory.piece(extent.offset, extent.length));
  return pieces;
}

/// Drives one Workload from one QP to another, keeping both queues as full as they go.
class Stream {
 public:
  Stream(uint64_t seed, const Workload::Shape& shape, RcQp& requester, RcQp& responder)
      : workload_(seed, shape),
        requester_(requester),
        responder_(responder),
        local_(requester.hca, workload_.local_bytes()),
        remote_(responder.hca, workload_.remote_bytes()) {
    workload_.prepare(local_.bytes, remote_.bytes);
  }

  /// Returns whether it has finished.
  bool advance() {
    const std::vector<Step>& steps = workload_.steps();
    while (received_ < steps.size() && was_posted(post_receive(steps[received_]))) ++received_;
    while (sent_ < steps.size() && was_posted(post_send(steps[sent_]))) ++sent_;
    ibv_wc completion{};
    while (ibv_poll_cq(requester_.send_cq.get(), 1, &completion) == 1) on_send(completion);
    while (ibv_poll_cq(responder_.receive_cq.get(), 1, &completion) == 1) on_receive(completion);
    return workload_.finished();
  }

  testing::AssertionResult check() const {
    return workload_.check_memory(local_.bytes, remote_.bytes);
  }

 private:
  static bool was_posted(int error) {
    EXPECT_TRUE(error == 0 || error == ENOMEM) << std::strerror(error);
    return error == 0;
  }

  int post_send(const Step& step) {
    std::vector<ibv_sge> pieces = pieces_of(step.local, local_);
    ibv_send_wr request{.wr_id = sent_,
                        .sg_list = pieces.data(),
                        .num_sge = static_cast<int>(pieces.size()),
                        .opcode = codes_of(step.operation).request,
                        .imm_data = step.immediate};
    if (step.signaled) request.send_flags |= IBV_SEND_SIGNALED;
    if (step.fenced) request.send_flags |= IBV_SEND_FENCE;
    if (step.is_inline) request.send_flags |= IBV_SEND_INLINE;
    const uint64_t target = remote_.address(step.remote[0].offset);
    if (step.operation == Operation::kFetchAdd) {
      request.wr.atomic = {target, step.operand, 0, remote_.mr->rkey};
    } else if (step.operation == Operation::kCompareSwap) {
      request.wr.atomic = {target, step.compare, step.operand, remote_.mr->rkey};
    } else {
      request.wr.rdma = {target, remote_.mr->rkey};
    }
    ibv_send_wr* bad = nullptr;
    return ibv_post_send(requester_.qp.get(), &request, &bad);
  }

  int post_receive(const Step& step) {
    if (!consumes_receive(step.operation)) return 0;
    std::vector<ibv_sge> pieces;
    if (is_send(step.operation)) pieces = pieces_of(step.remote, remote_);
    ibv_recv_wr request{received_, nullptr, pieces.data(), static_cast<int>(pieces.size())};
    ibv_recv_wr* bad = nullptr;
    return ibv_post_recv(responder_.qp.get(), &request, &bad);
  }

  void on_send(const ibv_wc& completion) {
    ASSERT_EQ(completion.status, IBV_WC_SUCCESS) << "step " << completion.wr_id;
    const Operation operation = workload_.steps().at(completion.wr_id).operation;
    ASSERT_EQ(completion.opcode, codes_of(operation).completion);
    ASSERT_EQ(completion.qp_num, requester_.qp->qp_num);
    ASSERT_TRUE(workload_.on_send_completion(
        {.id = completion.wr_id, .operation = operation, .length = completion.byte_len},
        local_.bytes));
  }

  void on_receive(const ibv_wc& completion) {
    ASSERT_EQ(completion.status, IBV_WC_SUCCESS) << "step " << completion.wr_id;
    ASSERT_EQ(completion.qp_num, responder_.qp->qp_num);
    ASSERT_TRUE(workload_.on_receive_completion({.id = completion.wr_id,
                                                 .operation = received_operation(completion),
                                                 .length = completion.byte_len,
                                                 .immediate = completion.imm_data},
                                                remote_.bytes));
  }

  Workload workload_;
  RcQp& requester_;
  RcQp& responder_;
  Memory local_;
  Memory remote_;
  size_t sent_ = 0;
  size_t received_ = 0;
};

Lab& spoil(Lab& lab) {
  lab.set({"--loss=10", "--reorder=5", "--duplicate=2", "--corrupt=1"});
  return lab;
}

/// Every size that is within a byte of one of the first few packet boundaries, or of 16 MiB.
Workload::Shape shape_for(ibv_mtu code, uint32_t longest) {
  const uint32_t mtu = 128U << code;
  Workload::Shape shape{mtu, 400, longest, {0, 1, longest - 1, longest}, true};
  for (const uint32_t packets : {1, 2, 3, 64, 256}) {
    for (const int off : {-1, 0, 1}) shape.required_lengths.push_back(packets * mtu + off);
  }
  return shape;
}

void run_both_ways(RcQp& a, RcQp& b, const Workload::Shape& shape, uint64_t seed) {
  Stream there(seed, shape, a, b);
  Stream back(seed + 1, shape, b, a);
  ASSERT_TRUE(eventually([&] {
    const bool arrived = there.advance();
    return (back.advance() && arrived) || testing::Test::HasFailure();
  }));
  EXPECT_TRUE(there.check());
  EXPECT_TRUE(back.check());
}

void run_between_nodes(Lab& lab, ibv_mtu mtu, uint32_t longest) {
  TwoNodes nodes(spoil(lab));
  connect(nodes.a, nodes.b, {.mtu = mtu});
  const nlohmann::json before = lab.device(1).at("counters");
  run_both_ways(nodes.a, nodes.b, shape_for(mtu, longest), mtu);
  const nlohmann::json after = lab.device(1).at("counters");
  for (const char* name : {"injected_losses", "injected_reorders", "rx_duplicates", "rx_bad_mcrc",
                           "rx_needed_retransmits"}) {
    EXPECT_GT(after.at(name), before.at(name)) << name;
  }
}

TEST(RandomMessages, UpTo16MiB) { run_between_nodes(Lab::shared(), IBV_MTU_4096, 16 << 20); }

TEST(RandomMessages, WithTheSmallestMtu) {
  run_between_nodes(Lab::shared(), IBV_MTU_256, 256 << 10);
}

TEST(RandomMessages, OverIpv6OnTwoPlanesWithTheLargestMtu) {
  Lab lab({"--ipv6", "--mtu=9000", "--planes=2"});
  run_between_nodes(lab, BRAID_MTU_8192, 4 << 20);
}

TEST(RandomMessages, BetweenTwoClientsOfOneNode) {
  const Lab& lab = spoil(Lab::shared());
  const Hca first(lab.socket(0));
  const Hca second(lab.socket(0));
  RcQp a(first);
  RcQp b(second);
  connect(a, b, {.mtu = IBV_MTU_1024});
  run_both_ways(a, b, shape_for(IBV_MTU_1024, 1 << 20), 7);
}

TEST(RandomMessages, OnAQpConnectedToItself) {
  const Hca hca(spoil(Lab::shared()).socket(1));
  RcQp qp(hca);
  qp.connect(hca.gid, qp.qp->qp_num);
  Stream stream(9, shape_for(IBV_MTU_4096, 1 << 20), qp, qp);
  ASSERT_TRUE(eventually([&] { return stream.advance() || HasFailure(); }));
  EXPECT_TRUE(stream.check());
}

class SeveralWorkers : public testing::TestWithParam<const char*> {};

TEST_P(SeveralWorkers, CarryRandomMessagesOnManyQpsAtOnce) {
  Lab lab({"--workers=3", "--wire", GetParam()});
  const Hca hca_a(spoil(lab).socket(0));
  const Hca hca_b(lab.socket(1));
  const RcQp idle(hca_b);  // So that each pair's ends are on workers of different numbers.
  const Workload::Shape shape = shape_for(IBV_MTU_1024, 256 << 10);
  std::deque<RcQp> qps;
  std::deque<Stream> streams;
  for (uint64_t pair = 0; pair < 3; ++pair) {
    RcQp& a = qps.emplace_back(hca_a);
    RcQp& b = qps.emplace_back(hca_b);
    connect(a, b, {.mtu = IBV_MTU_1024});
    streams.emplace_back(2 * pair, shape, a, b);
    streams.emplace_back(2 * pair + 1, shape, b, a);
  }
  ASSERT_TRUE(eventually([&] {
    const size_t finished = std::ranges::count(streams, true, &Stream::advance);
    return finished == streams.size() || HasFailure();
  }));
  for (const Stream& stream : streams) EXPECT_TRUE(stream.check());
  const nlohmann::json device = lab.device(1);
  EXPECT_GT(device.at("counters").at("rx_needed_retransmits"), 0);
  if (std::string_view(GetParam()) == "udp") return;  // The kernel has steered nearly all.
  for (const nlohmann::json& worker : device.at("workers")) EXPECT_GT(worker.at("taken_in"), 0);
}

INSTANTIATE_TEST_SUITE_P(Wires, SeveralWorkers, testing::Values("vhost", "udp"));

TEST(RandomMessages, OneGibibyteWrite) {
  constexpr uint32_t kBytes = 1 << 30;
  constexpr size_t kGuard = 4099;
  TwoNodes nodes(spoil(Lab::shared()));
  connect(nodes.a, nodes.b);
  Memory source(nodes.hca_a, kBytes);
  const Memory target(nodes.hca_b, kBytes + 2 * kGuard);
  fill_random(source.bytes, 1);

  ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, source.whole(), target.piece(kGuard, kBytes)), 0);
  ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
  const Bytes written(target.bytes);
  const std::vector<uint8_t> untouched(kGuard);
  EXPECT_TRUE(same_bytes(written.subspan(kGuard, kBytes), source.bytes));
  EXPECT_TRUE(same_bytes(written.first(kGuard), untouched));
  EXPECT_TRUE(same_bytes(written.last(kGuard), untouched));
}

}  // namespace
}  // namespace braid::test
