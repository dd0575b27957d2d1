// Streams writes from one node of a lab to another, over many QPs or much memory.
//
// Usage: queue_pairs FROM_SOCKET TO_SOCKET SENDING_QPS IDLE_QPS MESSAGE_KIB MEBIBYTES
// shared|ordinary IDLE_BYTES
//
// Each idle QP has carried a message of IDLE_BYTES. It prints "ready", and then for each line of
// its input, which is a number of milliseconds, the Gb/s of a stream that long.

#include <array>
#include <iostream>
#include <vector>

#include "drivers/channel/socket.h"
#include "drivers/os/error.h"
#include "drivers/os/system.h"
#include "perf/sweep/end/adapter.h"

namespace braid::micro {
namespace {

using sweep::kAccess;
using sweep::owned;
using sweep::Owned;
using sweep::require_success;

constexpr uint32_t kQueuedBytes = 32 << 20;  // At least; and each QP has at least two messages.

sweep::Adapter adapter_of(const char* socket) {
  setenv(channel::kSocketVariable, socket, 1);
  return sweep::Adapter("");
}

struct Node {
  Node(const char* socket, size_t bytes, bool shared, int completions)
      : adapter(adapter_of(socket)),
        memory(adapter.allocate(bytes, shared)),
        region(owned(ibv_reg_mr(adapter.pd.get(), memory.get(), bytes, kAccess), ibv_dereg_mr,
                     "ibv_reg_mr")),
        cq(owned(ibv_create_cq(adapter.context.get(), completions, nullptr, nullptr, 0),
                 ibv_destroy_cq, "ibv_create_cq")) {}

  ibv_qp* add_qp(uint32_t depth) {
    ibv_qp_init_attr init{
        .send_cq = cq.get(), .recv_cq = cq.get(), .cap = {depth, 1, 1, 1}, .qp_type = IBV_QPT_RC};
    qps.push_back(owned(ibv_create_qp(adapter.pd.get(), &init), ibv_destroy_qp, "ibv_create_qp"));
    return qps.back().get();
  }

  uint64_t address(size_t offset) const {
    return reinterpret_cast<uint64_t>(memory.get() + offset);
  }

  sweep::Adapter adapter;
  sweep::Allocation memory;
  Owned<ibv_mr> region;
  Owned<ibv_cq> cq;
  std::vector<Owned<ibv_qp>> qps;
};

class Stream {
 public:
  explicit Stream(char** arguments)
      : sending_(std::stoul(arguments[2])),
        message_bytes_(std::stoul(arguments[4]) << 10),
        memory_bytes_(std::stoul(arguments[5]) << 20),
        depth_(std::max(2U, kQueuedBytes / message_bytes_ / sending_)),
        from_(arguments[0], memory_bytes_, is_shared(arguments[6]), sending_ * depth_),
        to_(arguments[1], memory_bytes_, is_shared(arguments[6]), 1) {
    for (uint32_t left = sending_; left > 0; --left) connect_pair(depth_);
    for (size_t left = std::stoul(arguments[3]); left > 0; --left) {
      if (outstanding_ == sending_ * depth_) drain();
      write(connect_pair(1), std::stoul(arguments[7]));
    }
    drain();
  }

  // From the first post to the last completion.
  double gbps_over(Nanos duration) {
    const Nanos start = monotonic_now();
    for (uint32_t i = 0; i < sending_ * depth_; ++i) write(i % sending_, message_bytes_);
    uint64_t messages = outstanding_;
    while (monotonic_now() - start < duration) {
      for (const ibv_wc& completion : poll()) {
        write(completion.wr_id, message_bytes_);
        ++messages;
      }
    }
    drain();
    return static_cast<double>(8 * messages * message_bytes_) /
           static_cast<double>((monotonic_now() - start).count());
  }

 private:
  static bool is_shared(std::string_view kind) { return kind == "shared"; }

  size_t connect_pair(uint32_t depth) {
    ibv_qp* sender = from_.add_qp(depth);
    ibv_qp* receiver = to_.add_qp(1);
    for (ibv_qp* qp : {sender, receiver}) sweep::initialise(qp);
    sweep::connect(receiver, from_.adapter.gid, sender->qp_num, to_.adapter.mtu);
    sweep::connect(sender, to_.adapter.gid, receiver->qp_num, from_.adapter.mtu);
    return from_.qps.size() - 1;
  }

  void write(size_t qp, uint32_t bytes) {
    if (offset_ + bytes > memory_bytes_) offset_ = 0;
    ibv_sge source{from_.address(offset_), bytes, from_.region->lkey};
    ibv_send_wr request{.wr_id = qp,
                        .sg_list = &source,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .send_flags = IBV_SEND_SIGNALED};
    request.wr.rdma = {to_.address(offset_), to_.region->rkey};
    ibv_send_wr* bad = nullptr;
    require_success(ibv_post_send(from_.qps[qp].get(), &request, &bad), "ibv_post_send");
    offset_ += bytes;
    ++outstanding_;
  }

  std::span<const ibv_wc> poll() {
    const int count = checked(ibv_poll_cq(from_.cq.get(), polled_.size(), polled_.data()), "poll");
    for (const ibv_wc& completion : std::span(polled_).first(count)) {
      if (completion.status != IBV_WC_SUCCESS) {
        throw std::runtime_error(ibv_wc_status_str(completion.status));
      }
    }
    outstanding_ -= count;
    return std::span(polled_).first(count);
  }

  void drain() {
    while (outstanding_ > 0) poll();
  }

  const uint32_t sending_;
  const uint32_t message_bytes_;
  const size_t memory_bytes_;
  const uint32_t depth_;
  Node from_;
  Node to_;
  size_t offset_ = 0;
  uint32_t outstanding_ = 0;
  std::array<ibv_wc, 64> polled_;
};

}  // namespace
}  // namespace braid::micro

int main(int argc, char** argv) try {
  using namespace braid;
  if (argc != 9) throw UsageError("see the head of queue_pairs.cc for its eight arguments");
  micro::Stream stream(argv + 1);
  std::cout << "ready\n";
  for (int milliseconds = 0; std::cin >> milliseconds;) {
    std::cout << stream.gbps_over(milliseconds * 1ms) << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "queue_pairs: " << error.what() << '\n';
  return 1;
}
