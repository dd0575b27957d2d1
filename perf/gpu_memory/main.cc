// Checks and measures GPU memory between two nodes of a lab. One process is the client of both, and
// uses the first GPU on one and the last GPU on the other. perf/gpu-check runs it; see docs/gpu.md.
//
// Usage: braid-gpu-check SOCKET SOCKET BLOCKS LEAST_RATIO

#include <absl/strings/numbers.h>

#include <thread>

#include "drivers/os/format.h"
#include "perf/gpu_memory/tcp_staging.h"
#include "perf/micro/node.h"

namespace braid::gpu_check {
namespace {

using micro::Node;
using sweep::require_success;

constexpr uint32_t kDepth = 64;  // Blocks in flight.
constexpr size_t kRounds = 5;
constexpr Nanos kPatience = 60s;

// One thread spins until flag[0] is not zero. It then adds up the words from `first` to `end`,
// and leaves the sum in flag[1].
constexpr const char* kKernel = R"(
.version 6.3
.target sm_60
.address_size 64
.visible .entry sum_after_flag(.param .u64 flag, .param .u64 first, .param .u64 end) {
  .reg .pred %again;
  .reg .u64 %flag, %next, %end, %word, %sum;
  ld.param.u64 %flag, [flag];
  ld.param.u64 %next, [first];
  ld.param.u64 %end, [end];
SPIN:
  ld.volatile.u64 %word, [%flag];
  setp.eq.u64 %again, %word, 0;
  @%again bra SPIN;
  membar.sys;
  mov.u64 %sum, 0;
ADD:
  ld.volatile.u64 %word, [%next];
  add.u64 %sum, %sum, %word;
  add.u64 %next, %next, 8;
  setp.lt.u64 %again, %next, %end;
  @%again bra ADD;
  st.volatile.u64 [%flag+8], %sum;
  ret;
})";

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

/// Memory that is registered on one node: a GPU's, or else the node's shareable host memory.
struct Pool {
  explicit Pool(Node& owner) : node(owner) {}

  Pool(Node& owner, const Gpu& gpu, bool in_pieces)
      : node(owner), buffer({gpu, owner.region->length, in_pieces}) {
    region =
        sweep::owned(ibv_reg_mr(node.adapter.pd.get(), reinterpret_cast<void*>(buffer->address),
                                buffer->bytes, sweep::kAccess),
                     ibv_dereg_mr, "ibv_reg_mr");
  }

  ibv_sge piece(size_t offset, uint32_t bytes) const {
    return buffer ? ibv_sge{buffer->address + offset, bytes, region->lkey}
                  : node.piece(offset, bytes);
  }

  void upload(Bytes all) const {
    if (buffer) return buffer->upload(all);
    std::memcpy(node.memory.get(), all.data(), all.size());
  }

  void download(MutableBytes all) const {
    if (buffer) return buffer->download(all);
    std::memcpy(all.data(), node.memory.get(), all.size());
  }

  Node& node;
  std::optional<GpuBuffer> buffer;
  sweep::Owned<ibv_mr> region{nullptr, ibv_dereg_mr};
};

class Check {
 public:
  Check(const char* first_socket, const char* second_socket, size_t blocks)
      : blocks_(scatter_blocks(blocks)),
        pool_bytes_(((kReservedBytes + blocks * Block::kMostBytes) / GpuBuffer::kPieceBytes + 1) *
                    GpuBuffer::kPieceBytes),
        a_(first_socket, pool_bytes_, true, 2 * kDepth),
        b_(second_socket, pool_bytes_, true, 2 * kDepth),
        sent_(pool_bytes_),
        expected_(pool_bytes_),
        found_(pool_bytes_) {
    ibv_qp* const first = a_.add_qp(kDepth, kDepth);
    ibv_qp* const second = b_.add_qp(kDepth, kDepth);
    sweep::connect(first, b_.adapter.gid, second->qp_num, a_.adapter.mtu);
    sweep::connect(second, a_.adapter.gid, first->qp_num, b_.adapter.mtu);
    std::mt19937_64 random(2);
    for (size_t at = 0; at < pool_bytes_; at += sizeof(uint64_t)) store(&sent_[at], random() | 1);
    for (const Block& block : blocks_) {
      std::memcpy(&expected_[block.target], &sent_[block.source], block.bytes);
      bytes_ += block.bytes;
    }
  }

  /// Returns the ratio of the rate between the GPUs to that between shareable host memory.
  double run(const Gpu& first, const Gpu& last) {
    fmt::print("{} blocks of 32 to 256 KiB, {} MiB in all, between {} (GPU {}) and {} (GPU {})\n",
               blocks_.size(), bytes_ >> 20, first.name(), first.device, last.name(), last.device);
    const Pool whole_a(a_, first, false);
    const Pool whole_b(b_, last, false);
    const Pool pieces_a(a_, first, true);
    const Pool pieces_b(b_, last, true);

    set_loss(0.01);
    check_operations("cuMemAlloc to cuMemMap", whole_a, pieces_b);
    check_operations("cuMemMap to cuMemAlloc", pieces_a, whole_b);
    check_operations("host to GPU", Pool(a_), whole_b);
    check_operations("GPU to host", whole_b, Pool(a_));
    check_beside_kernel(whole_a, whole_b);
    report_loss();
    set_loss(0);
    return compare_rates(whole_a, whole_b);
  }

 private:
  void set_loss(double loss) const {
    const braid_qp_faults faults{.loss = loss, .seed = 1};
    for (const Node* node : {&a_, &b_}) {
      require_success(braid_set_qp_faults(node->qps[0].get(), &faults), "braid_set_qp_faults");
    }
  }

  void report_loss() const {
    braid_fault_counts counts{};
    require_success(braid_query_qp_faults(b_.qps[0].get(), &counts), "braid_query_qp_faults");
    require(counts.dropped > 0, "no packet was lost");
    fmt::print("{} of the {} packets for the second node were lost\n", counts.dropped,
               counts.packets);
  }

  /// Moves the blocks from the source's pool to the target's, and waits for every completion.
  static void transfer(ibv_wr_opcode opcode, std::span<const Block> blocks, const Pool& source,
                       const Pool& target) {
    const bool is_read = opcode == IBV_WR_RDMA_READ;
    const bool is_send = opcode == IBV_WR_SEND;
    Node& requester = is_read ? target.node : source.node;
    const Nanos deadline = monotonic_now() + kPatience;
    size_t posted = 0;
    size_t completed = 0;
    size_t received = 0;
    for (size_t done = 0; done < blocks.size();) {
      for (; posted < std::min(blocks.size(), done + kDepth); ++posted) {
        const ibv_sge from = source.piece(blocks[posted].source, blocks[posted].bytes);
        const ibv_sge to = target.piece(blocks[posted].target, blocks[posted].bytes);
        if (is_send) target.node.post_receive(0, to);
        requester.post(0, opcode, is_read ? to : from, is_read ? from : to);
      }
      completed += requester.poll().size();
      if (is_send) received += target.node.poll().size();
      done = is_send ? std::min(completed, received) : completed;
      if (monotonic_now() > deadline) throw std::runtime_error("a transfer is stuck");
    }
  }

  void prepare(const Pool& source, const Pool& target) {
    source.upload(sent_);
    std::memset(found_.data(), 0, pool_bytes_);
    target.upload(found_);
  }

  /// The bytes between the blocks count too, but not the reserved ones.
  void verify(const Pool& target, const std::string& what) {
    target.download(found_);
    require(std::memcmp(&found_[kReservedBytes], &expected_[kReservedBytes],
                        pool_bytes_ - kReservedBytes) == 0,
            what + " left wrong bytes");
  }

  void check_operations(const char* memories, const Pool& source, const Pool& target) {
    for (const auto& [opcode, name] : {std::pair{IBV_WR_RDMA_WRITE, "writes"},
                                       {IBV_WR_RDMA_READ, "reads"},
                                       {IBV_WR_SEND, "sends"}}) {
      prepare(source, target);
      transfer(opcode, blocks_, source, target);
      verify(target, format("{} from {}", name, memories));
    }
    fmt::print("{}: every byte of the writes, reads and sends is right at 1% loss\n", memories);
  }

  // The kernel runs throughout, and sums the last block when a flag that follows it has arrived.
  void check_beside_kernel(const Pool& source, const Pool& target) {
    prepare(source, target);
    const Block& last = blocks_.back();
    cuda::Address flag = target.buffer->address;
    cuda::Address first = flag + last.target;
    cuda::Address end = first + last.bytes;
    std::array<void*, 3> parameters{&flag, &first, &end};
    const cuda::Stream stream = target.buffer->gpu.new_stream();
    cuda::Module module = nullptr;
    cuda::Function kernel = nullptr;
    CUDA(cuModuleLoadData, &module, kKernel);
    CUDA(cuModuleGetFunction, &kernel, module, "sum_after_flag");
    CUDA(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters.data(), nullptr);
    require(CUDA(cuStreamQuery, stream) == cuda::kErrorNotReady, "the kernel did not wait");

    std::vector<Block> with_flag = blocks_;
    with_flag.push_back({0, 0, sizeof(uint64_t)});
    transfer(IBV_WR_RDMA_WRITE, with_flag, source, target);
    const Nanos deadline = monotonic_now() + kPatience;
    while (CUDA(cuStreamQuery, stream) == cuda::kErrorNotReady) {
      require(monotonic_now() < deadline, "the kernel has not seen its flag");
      std::this_thread::yield();
    }
    verify(target, "the writes beside a kernel");
    uint64_t sum = 0;
    for (size_t at = 0; at < last.bytes; at += sizeof sum) {
      sum += load<uint64_t>(&sent_[last.source + at]);
    }
    require(load<uint64_t>(&found_[sizeof sum]) == sum, "the kernel saw its flag before the data");
    fmt::print("a kernel spun beside the writes, and saw their data when it saw their flag\n");
  }

  // The three ways take turns, so that a change in the machine's load affects all of them.
  double compare_rates(const Pool& source, const Pool& target) {
    TcpStaging tcp(*source.buffer, *target.buffer);
    prepare(source, target);
    tcp.transfer(blocks_);
    verify(target, "staging over TCP");

    const std::array<std::function<void()>, 3> ways{
        [&] { transfer(IBV_WR_RDMA_WRITE, blocks_, Pool(a_), Pool(b_)); },
        [&] { transfer(IBV_WR_RDMA_WRITE, blocks_, source, target); },
        [&] { tcp.transfer(blocks_); }};
    std::array<std::array<double, kRounds>, ways.size()> gbps{};
    for (size_t round = 0; round < kRounds; ++round) {
      for (size_t way = 0; way < ways.size(); ++way) {
        const Nanos began_at = monotonic_now();
        ways[way]();
        gbps[way][round] = 8.0 * bytes_ / (monotonic_now() - began_at).count();
      }
    }
    constexpr std::array kNames{"Braid, shareable host memory", "Braid, GPU to GPU",
                                "TCP, staged by the program"};
    fmt::print("writes with no loss, in Gb/s: the median of {} rounds, and their range\n", kRounds);
    for (size_t way = 0; way < ways.size(); ++way) {
      std::ranges::sort(gbps[way]);
      fmt::print("  {:30}{:6.1f}  {:.1f} to {:.1f}\n", kNames[way], gbps[way][kRounds / 2],
                 gbps[way].front(), gbps[way].back());
    }
    return gbps[1][kRounds / 2] / gbps[0][kRounds / 2];
  }

  const std::vector<Block> blocks_;
  const size_t pool_bytes_;
  size_t bytes_ = 0;  // Of all the blocks.
  Node a_;
  Node b_;
  std::vector<uint8_t> sent_;      // What a source's pool holds. No word of it is zero.
  std::vector<uint8_t> expected_;  // What a target's pool then comes to hold.
  std::vector<uint8_t> found_;
};

void run(std::span<char*> arguments) {
  size_t blocks = 0;
  double least_ratio = 0;
  if (arguments.size() != 4 || !absl::SimpleAtoi(arguments[2], &blocks) || blocks == 0 ||
      !absl::SimpleAtod(arguments[3], &least_ratio)) {
    throw UsageError("takes two sockets, a number of blocks, and the least ratio of the rates");
  }
  int gpus = 0;
  CUDA(cuInit, 0);
  CUDA(cuDeviceGetCount, &gpus);
  const double ratio = Check(arguments[0], arguments[1], blocks).run(Gpu(0), Gpu(gpus - 1));
  fmt::print("GPU to GPU runs at {:.2f} of the shareable rate\n", ratio);
  require(ratio >= least_ratio, format("that is less than {}", least_ratio));
}

}  // namespace
}  // namespace braid::gpu_check

int main(int argc, char** argv) {
  setlinebuf(stdout);
  try {
    braid::gpu_check::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "braid-gpu-check: {}\n", error.what());
    const bool is_usage = dynamic_cast<const braid::UsageError*>(&error) != nullptr;
    return is_usage ? braid::kExitUsage : braid::kExitFailure;
  }
}
