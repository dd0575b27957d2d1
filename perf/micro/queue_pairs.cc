// Streams writes from one node of a lab to another, over many QPs or much memory.
//
// Usage: queue_pairs FROM_SOCKET TO_SOCKET SENDING_QPS IDLE_QPS MESSAGE_KIB MEBIBYTES
// shared|ordinary IDLE_BYTES
//
// Each idle QP has carried a message of IDLE_BYTES. It prints "ready", and then for each line of
// its input, which is a number of milliseconds, the Gb/s of a stream that long.

#include <iostream>

#include "drivers/os/error.h"
#include "drivers/os/system.h"
#include "perf/micro/node.h"

namespace braid::micro {
namespace {

constexpr uint32_t kQueuedBytes = 32 << 20;  // At least; and each QP has at least two messages.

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
    from_.connect_to(to_, depth);
    return from_.qps.size() - 1;
  }

  void write(size_t qp, uint32_t bytes) {
    if (offset_ + bytes > memory_bytes_) offset_ = 0;
    from_.post(qp, IBV_WR_RDMA_WRITE, from_.piece(offset_, bytes), to_.piece(offset_, bytes));
    offset_ += bytes;
    ++outstanding_;
  }

  std::span<const ibv_wc> poll() {
    const std::span<const ibv_wc> completions = from_.poll();
    outstanding_ -= completions.size();
    return completions;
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
