// Streams messages from one node of a lab to another. For each slice, it prints the Gb/s.

#include <CLI/CLI.hpp>
#include <queue>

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
  uint32_t gap = 0;
  uint32_t list = 1;
  uint32_t qps = 1;
  uint32_t outstanding = 0;  // Lists, over all the QPs. With 0, Stream chooses.
  uint32_t shift = 0;
  bool time_whole = false;
  uint32_t mebibytes = 1;
  bool shared = false;
  uint32_t idle_qps = 0;
  uint32_t idle_bytes = 64;
};

/// Keeps a fixed number of lists outstanding, however many QPs there are. The QPs take turns.
class Stream {
 public:
  explicit Stream(const Options& options)
      : options_(options),
        memory_bytes_(size_t{options.mebibytes} << 20),
        most_outstanding_(options.outstanding > 0 ? options.outstanding : usual_outstanding()),
        poster_((is_read() ? options.to : options.from).c_str(), memory_bytes_, options.shared,
                most_outstanding_),
        peer_((is_read() ? options.from : options.to).c_str(), memory_bytes_, options.shared,
              most_outstanding_),
        requests_(options.list),
        pieces_(options.list) {
    const uint32_t depth = (most_outstanding_ + options.qps - 1) / options.qps;
    peer_.add_qps(options.shift, 1, 1);
    poster_.connect_to(peer_, depth * options.list, depth, options.qps);
    poster_.connect_to(peer_, options.list, 1, options.idle_qps);
    use_each_qp();
    turns_ = {};
    for (uint32_t turn = 0; turn < depth * options.qps; ++turn) turns_.push(turn % options.qps);
  }

  // The clock runs from one completion to a later one, with the queues full throughout, so that a
  // loss at the very end costs no timeout. Thousands of QPs advance side by side and complete in
  // bunches, though, and then only the whole, from empty queues to empty queues, is exact.
  double gbps_over(Nanos duration) {
    stream_for(kWarmUp);
    if (options_.time_whole) drain();
    const Nanos start = monotonic_now();
    const uint64_t completed_before = completed_;
    stream_for(duration);
    if (options_.time_whole) drain();
    const Nanos elapsed = monotonic_now() - start;
    const uint64_t lists = completed_ - completed_before;
    drain();
    return gbps(lists * options_.list * options_.message_bytes, elapsed);
  }

 private:
  uint32_t usual_outstanding() const {
    constexpr uint32_t kMostBytes = 32 << 20;
    constexpr uint32_t kMostMessages = 1024;
    const uint32_t messages = std::min(kMostBytes / options_.message_bytes, kMostMessages);
    return std::max(2U, messages / options_.list);
  }

  bool is_read() const { return options_.opcode == IBV_WR_RDMA_READ; }
  bool is_send() const { return options_.opcode == IBV_WR_SEND; }

  /// Has every QP carry one list, so that no slice is its first use.
  void use_each_qp() {
    for (size_t qp = 0; qp < poster_.qps.size(); ++qp) {
      while (outstanding_ == most_outstanding_) poll();
      post(qp, qp < options_.qps ? options_.message_bytes : options_.idle_bytes);
    }
    drain();
  }

  void fill() {
    for (; outstanding_ < most_outstanding_; turns_.pop()) {
      post(turns_.front(), options_.message_bytes);
    }
  }

  /// Keeps the queues full, and returns at the first completion after that time.
  void stream_for(Nanos duration) {
    const Nanos end = monotonic_now() + duration;
    do {
      fill();
      while (outstanding_ == most_outstanding_) poll();
    } while (monotonic_now() < end);
  }

  /// Posts a list, whose last request is signaled with the QP's index.
  void post(size_t qp, uint32_t bytes) {
    for (size_t index = 0; index < requests_.size(); ++index) {
      if (offset_ + bytes > memory_bytes_) offset_ = 0;
      const ibv_sge remote = peer_.piece(offset_, bytes);
      if (is_send()) peer_.post_receive(options_.shift + qp, remote);
      const bool last = index + 1 == requests_.size();
      pieces_[index] = poster_.piece(offset_, bytes);
      requests_[index] = {.wr_id = qp,
                          .next = last ? nullptr : &requests_[index + 1],
                          .sg_list = &pieces_[index],
                          .num_sge = 1,
                          .opcode = options_.opcode,
                          .send_flags = last ? unsigned{IBV_SEND_SIGNALED} : 0U,
                          .wr = {.rdma = {remote.addr, remote.lkey}}};
      offset_ += bytes + options_.gap;
    }
    poster_.post(qp, requests_.front());
    ++outstanding_;
  }

  void poll() {
    const std::span<const ibv_wc> completions = poster_.poll();
    for (const ibv_wc& completion : completions) turns_.push(completion.wr_id);
    outstanding_ -= completions.size();
    completed_ += completions.size();
    if (is_send()) unpolled_receives_ += std::ssize(completions);
    while (unpolled_receives_ > 0) unpolled_receives_ -= std::ssize(peer_.poll());
  }

  void drain() {
    while (outstanding_ > 0) poll();
  }

  const Options options_;
  const size_t memory_bytes_;
  const uint32_t most_outstanding_;  // Lists.
  Node poster_;
  Node peer_;
  std::vector<ibv_send_wr> requests_;
  std::vector<ibv_sge> pieces_;
  std::queue<uint32_t> turns_;  // A QP's index for each list that it has room for; the next first.
  size_t offset_ = 0;
  uint64_t completed_ = 0;         // Lists.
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
  app.add_option("--gap", options.gap, "Bytes between one message's memory and the next's");
  app.add_option("--list", options.list, "Writes or reads in one post");
  app.add_option("--qps", options.qps)->check(CLI::PositiveNumber);
  app.add_option("--outstanding", options.outstanding, "Lists, over all the QPs");
  app.add_option(
      "--shift", options.shift,
      "Unused QPs that the peer makes first, which move its others on by as many workers");
  app.add_flag("--time-whole", options.time_whole, "Time the filling and draining of the queues");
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
