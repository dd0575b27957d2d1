#include "test/support/stream.h"

#include <array>
#include <thread>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::test {
namespace {

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void require(const testing::AssertionResult& result) { require(result, result.message()); }

bool was_posted(int error) {
  if (error != 0 && error != ENOMEM) throw_errno("post", error);
  return error == 0;
}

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
  require(completion.wc_flags == IBV_WC_WITH_IMM, "a receive has the wrong flags");
  if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) return Operation::kWriteImmediate;
  require(completion.opcode == BRAID_WC_RECV_RDMA_READ_WITH_IMM, "a receive has the wrong opcode");
  return Operation::kReadImmediate;
}

std::vector<ibv_sge> pieces_of(const std::vector<Extent>& extents, const Region& memory) {
  std::vector<ibv_sge> pieces;
  pieces.reserve(extents.size());
  for (const Extent& extent : extents) pieces.push_back(memory.piece(extent.offset, extent.length));
  return pieces;
}

bool is_on_gpu(MemoryKind kind) { return kind >= MemoryKind::kGpu; }

Workload::Shape fit(Workload::Shape shape, MemoryKinds kinds) {
  shape.inline_data &= !is_on_gpu(kinds.requester);
  shape.arithmetic &= !is_on_gpu(kinds.responder);
  return shape;
}

}  // namespace

Region::Region(const Hca& hca, size_t size, MemoryKind kind) {
  if (is_on_gpu(kind)) {
    const bool in_pieces = kind == MemoryKind::kGpuPieces;
    bytes = on_gpu_.emplace(in_pieces ? 1 : 0, size, in_pieces).contents();
  } else if (kind == MemoryKind::kShareable) {
    bytes = {shareable_.emplace("region", size).mapping.data(), size};
  } else {
    ordinary_.resize(size);
    bytes = ordinary_;
  }
  address_ = on_gpu_ ? on_gpu_->address() : reinterpret_cast<uint64_t>(bytes.data());
  mr.reset(ibv_reg_mr(hca.pd.get(), reinterpret_cast<void*>(address_), size, kFullAccess));
  if (mr == nullptr) throw_errno("ibv_reg_mr");
}

Stream::Stream(uint64_t seed, const Workload::Shape& shape, RcQp& requester, RcQp& responder,
               MemoryKinds kinds)
    : workload_(seed, fit(shape, kinds)),
      requester_(requester),
      responder_(responder),
      local_(requester.hca, workload_.local_bytes(), kinds.requester),
      remote_(responder.hca, workload_.remote_bytes(), kinds.responder) {
  workload_.prepare(local_.bytes, remote_.bytes);
  if (!is_on_gpu(kinds.responder)) {
    const int error = braid_reduce_key(remote_.mr.get(), BRAID_REDUCE_SUM, BRAID_INT32, &sum_key_);
    if (error != 0) throw_errno("braid_reduce_key", error);
  }
  heard_at_ = monotonic_now();
}

bool Stream::advance() {
  if (workload_.finished()) return true;
  const std::vector<Step>& steps = workload_.steps();
  while (received_ < steps.size() && was_posted(post_receive(steps[received_]))) ++received_;
  while (sent_ < steps.size() && was_posted(post_send(steps[sent_]))) ++sent_;

  longest_silence_ = std::max(longest_silence_, monotonic_now() - heard_at_);
  if (longest_silence_ > kPatience) {
    throw std::runtime_error(format("QP {:#x} is stuck", requester_.qp->qp_num));
  }
  ibv_wc completion{};
  while (poll(requester_, requester_.send_cq.get(), completion)) on_send(completion);
  while (poll(responder_, responder_.receive_cq.get(), completion)) on_receive(completion);
  if (!workload_.finished()) return false;
  require(workload_.check_memory(local_.bytes, remote_.bytes));
  return true;
}

int Stream::post_send(const Step& step) {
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
    request.wr.rdma = {target, step.adds ? sum_key_ : remote_.mr->rkey};
  }
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(requester_.qp.get(), &request, &bad);
}

int Stream::post_receive(const Step& step) {
  if (!consumes_receive(step.operation)) return 0;
  std::vector<ibv_sge> pieces;
  if (is_send(step.operation)) pieces = pieces_of(step.remote, remote_);
  ibv_recv_wr request{received_, nullptr, pieces.data(), static_cast<int>(pieces.size())};
  ibv_recv_wr* bad = nullptr;
  return ibv_post_recv(responder_.qp.get(), &request, &bad);
}

bool Stream::poll(const RcQp& qp, ibv_cq* cq, ibv_wc& completion) {
  if (checked(ibv_poll_cq(cq, 1, &completion), "poll_cq") == 0) return false;
  if (completion.status != IBV_WC_SUCCESS) {
    throw std::runtime_error(format("step {} on QP {:#x}: {}", completion.wr_id, qp.qp->qp_num,
                                    ibv_wc_status_str(completion.status)));
  }
  require(completion.qp_num == qp.qp->qp_num, "a completion names the wrong QP");
  heard_at_ = monotonic_now();
  return true;
}

void Stream::on_send(const ibv_wc& completion) {
  const Operation operation = workload_.steps().at(completion.wr_id).operation;
  require(completion.opcode == codes_of(operation).completion, "a send has the wrong opcode");
  require(workload_.on_send_completion(
      {.id = completion.wr_id, .operation = operation, .length = completion.byte_len},
      local_.bytes));
}

void Stream::on_receive(const ibv_wc& completion) {
  require(workload_.on_receive_completion({.id = completion.wr_id,
                                           .operation = received_operation(completion),
                                           .length = completion.byte_len,
                                           .immediate = completion.imm_data},
                                          remote_.bytes));
}

void Traffic::Totals::add(const Totals& more) {
  requests += more.requests;
  bytes += more.bytes;
  longest_silence = std::max(longest_silence, more.longest_silence);
}

Traffic::Traffic(const Hca& a, const Hca& b, size_t pairs, const LinkOptions& options)
    : mtu_(128U << options.mtu) {
  while (qps_.size() < 2 * pairs) {
    RcQp& first = qps_.emplace_back(a);
    connect(first, qps_.emplace_back(b), options);
  }
}

void Traffic::run(uint64_t seed, size_t steps, uint32_t longest, MemoryKinds kinds) {
  const Workload::Shape shape{mtu_, steps, longest, {}, true};
  std::deque<Stream> streams;
  for (size_t at = 0; at < qps_.size(); ++at) {
    streams.emplace_back(seed * qps_.size() + at, shape, qps_[at], qps_[at ^ 1], kinds);
  }
  while (std::ranges::count(streams, false, &Stream::advance) > 0) std::this_thread::sleep_for(4ms);
  for (const Stream& stream : streams) {
    for (const Step& step : stream.workload().steps()) {
      totals.add({1, step.length, stream.longest_silence()});
    }
  }
}

}  // namespace braid::test
