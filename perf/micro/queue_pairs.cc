// Streams messages from one node of a lab to another. For each slice, it prints the Gb/s.

#include <CLI/CLI.hpp>

#include "drivers/os/error.h"
#include "drivers/os/system.h"
#include "perf/micro/node.h"
#include "perf/micro/slices.h"

namespace braid::micro {
namespace {

struct Options {
  std::string from;
  std::string to;
  ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE;
  uint32_t message_bytes = 1 << 20;
  uint32_t list = 1;
  uint32_t qps = 1;
  uint32_t mebibytes = 1;
  bool shared = false;
  uint32_t idle_qps = 0;
  uint32_t idle_bytes = 64;
};

class Stream {
 public:
  explicit Stream(const Options& options)
      : options_(options),
        memory_bytes_(size_t{options.mebibytes} << 20),
        lists_(std::max(2U, std::min(kQueuedBytes / options.message_bytes, kMostQueued) /
                                options.list / options.qps)),
        poster_((is_read() ? options.to : options.from).c_str(), memory_bytes_, options.shared,
                options.qps * lists_),
        peer_((is_read() ? options.from : options.to).c_str(), memory_bytes_, options.shared,
              options.qps * lists_),
        requests_(options.list),
        pieces_(options.list) {
    for (uint32_t qp = 0; qp < options.qps; ++qp) {
      poster_.connect_to(peer_, lists_ * options.list, lists_);
    }
    for (uint32_t left = options.idle_qps; left > 0; --left) {
      if (outstanding_ == options.qps * lists_) drain();
      poster_.connect_to(peer_, 1);
      post(poster_.qps.size() - 1, options.idle_bytes);
    }
    drain();
  }

  // From one completion to a later one, with the queues full throughout.
  double gbps_over(Nanos duration) {
    for (uint32_t i = 0; i < options_.qps * lists_; ++i) {
      post(i % options_.qps, options_.message_bytes);
    }
    stream_for(kWarmUp);
    const Nanos start = monotonic_now();
    const uint64_t bytes = stream_for(duration) * options_.list * options_.message_bytes;
    const Nanos elapsed = monotonic_now() - start;
    drain();
    return gbps(bytes, elapsed);
  }

 private:
  // The most that is queued, unless that leaves a QP fewer than two lists.
  static constexpr uint32_t kQueuedBytes = 32 << 20;
  static constexpr uint32_t kMostQueued = 1024;

  bool is_read() const { return options_.opcode == IBV_WR_RDMA_READ; }
  bool is_send() const { return options_.opcode == IBV_WR_SEND; }

  /// Replaces each list that completes, and returns how many did.
  uint64_t stream_for(Nanos duration) {
    const Nanos end = monotonic_now() + duration;
    for (uint64_t lists = 0;;) {
      const std::span<const ibv_wc> completions = poll();
      for (const ibv_wc& completion : completions) post(completion.wr_id, options_.message_bytes);
      lists += completions.size();
      if (!completions.empty() && monotonic_now() >= end) return lists;
    }
  }

  /// Posts a list, whose last request is signaled with the QP's index.
  void post(size_t qp, uint32_t bytes) {
    for (size_t index = 0; index < requests_.size(); ++index) {
      if (offset_ + bytes > memory_bytes_) offset_ = 0;
      const ibv_sge remote = peer_.piece(offset_, bytes);
      if (is_send()) peer_.post_receive(qp, remote);
      const bool last = index + 1 == requests_.size();
      pieces_[index] = poster_.piece(offset_, bytes);
      requests_[index] = {.wr_id = qp,
                          .next = last ? nullptr : &requests_[index + 1],
                          .sg_list = &pieces_[index],
                          .num_sge = 1,
                          .opcode = options_.opcode,
                          .send_flags = last ? unsigned{IBV_SEND_SIGNALED} : 0U,
                          .wr = {.rdma = {remote.addr, remote.lkey}}};
      offset_ += bytes;
    }
    poster_.post(qp, requests_.front());
    ++outstanding_;
  }

  std::span<const ibv_wc> poll() {
    const std::span<const ibv_wc> completions = poster_.poll();
    outstanding_ -= completions.size();
    if (is_send()) unpolled_receives_ += std::ssize(completions);
    while (unpolled_receives_ > 0) unpolled_receives_ -= std::ssize(peer_.poll());
    return completions;
  }

  void drain() {
    while (outstanding_ > 0) poll();
  }

  const Options options_;
  const size_t memory_bytes_;
  const uint32_t lists_;  // In each QP's queue.
  Node poster_;
  Node peer_;
  std::vector<ibv_send_wr> requests_;
  std::vector<ibv_sge> pieces_;
  size_t offset_ = 0;
  uint32_t outstanding_ = 0;       // Lists.
  int64_t unpolled_receives_ = 0;  // Negative while receives are ahead of their sends' completions.
};

}  // namespace
}  // namespace braid::micro

int main(int argc, char** argv) try {
  using namespace braid;
  micro::Options options;
  CLI::App app("Streams messages from one daemon to another");
  app.add_option("FROM", options.from, "The socket of the daemon that has the data")->required();
  app.add_option("TO", options.to, "The other daemon's")->required();
  const std::map<std::string, ibv_wr_opcode> opcodes{
      {"write", IBV_WR_RDMA_WRITE}, {"read", IBV_WR_RDMA_READ}, {"send", IBV_WR_SEND}};
  app.add_option("--operation", options.opcode)->transform(CLI::CheckedTransformer(opcodes));
  app.add_option("--bytes", options.message_bytes, "Of each message");
  app.add_option("--list", options.list, "Writes or reads in one post");
  app.add_option("--qps", options.qps);
  app.add_option("--mebibytes", options.mebibytes, "Of memory at each end");
  app.add_flag("--shared", options.shared, "Shareable memory");
  app.add_option("--idle-qps", options.idle_qps, "More QPs, which carry one message each");
  app.add_option("--idle-bytes", options.idle_bytes, "Of that message");
  CLI11_PARSE(app, argc, argv);

  micro::Stream stream(options);
  micro::serve_slices([&](Nanos duration) { return stream.gbps_over(duration); });
  return 0;
} catch (const std::exception& error) {
  std::cerr << "queue_pairs: " << error.what() << '\n';
  return 1;
}
