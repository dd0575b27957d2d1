// A ring all-reduce of 32-bit integers, with a thread for each node of a lab.
//
// Usage: all_reduce reduce|add shared|ordinary MEBIBYTES_EACH REPEATS SOCKET SOCKET...
//
// With `reduce`, partial sums are written to the next rank's reduce key. With `add`, they are sent
// to it, and it adds them. Each rank has MEBIBYTES_EACH for every rank. It checks every sum, and
// prints the median time in milliseconds.

#include <algorithm>
#include <deque>
#include <future>
#include <iostream>

#include "drivers/os/system.h"
#include "perf/micro/node.h"
#include "transport/base/reduction.h"

namespace braid::micro {
namespace {

constexpr uint32_t kSliceBytes = 256 << 10;
constexpr uint32_t kDepth = 16;

struct Plan {
  // In the first half of the messages, sums go round; in the second, results do.
  size_t messages() const { return 2 * (ranks - 1) * slices; }
  bool is_partial(size_t message) const { return message < messages() / 2; }
  size_t bytes() const { return ranks * slices * kSliceBytes; }

  /// Of the slice that this message of this rank carries.
  size_t offset_of(size_t rank, size_t message) const {
    const size_t part = (rank + 2 * ranks - message / slices) % ranks;
    return (part * slices + message % slices) * kSliceBytes;
  }

  bool reduces;
  bool shared;
  size_t slices;  // In each rank's part.
  size_t ranks;
};

uint32_t term(size_t rank, size_t index) { return (index + 1) * 2654435761U * (2 * rank + 1); }

class Rank {
 public:
  // After the vector comes room for the sends that are to be added.
  Rank(const Plan& plan, size_t number, const char* socket)
      : plan_(plan),
        number_(number),
        node_(socket, plan.bytes() + size_t{kDepth} * kSliceBytes, plan.shared, 2 * kDepth) {
    require_success(braid_reduce_key(node_.region.get(), BRAID_REDUCE_SUM, BRAID_INT32, &sum_key_),
                    "braid_reduce_key");
  }

  void connect_to(Rank& next) {
    next_ = &next;
    sending_qp_ = node_.qps.size();
    node_.connect_to(next.node_, kDepth, kDepth);
    next.receiving_qp_ = next.node_.qps.back().get();
  }

  void fill() {
    for (size_t index = 0; uint32_t& element : vector()) element = term(number_, index++);
  }

  // The odd numbers below 2n add up to n squared.
  bool has_exact_sums() const {
    size_t index = 0;
    return std::ranges::all_of(vector(), [&](uint32_t element) {
      return element == static_cast<uint32_t>(term(0, index++) * plan_.ranks * plan_.ranks);
    });
  }

  void run() {
    const size_t total = plan_.messages();
    for (size_t sent = 0, completed = 0, awaited = 0, arrived = 0;
         completed + arrived < 2 * total;) {
      while (awaited < std::min(total, arrived + kDepth)) await(awaited++);
      // A slice goes on once it has come in the step before.
      while (sent < std::min({total, completed + kDepth, arrived + plan_.slices})) send(sent++);
      for (const ibv_wc& completion : node_.poll()) {
        if (completion.opcode == IBV_WC_RECV) add(arrived);
        ++((completion.opcode & IBV_WC_RECV) != 0 ? arrived : completed);
      }
    }
  }

 private:
  std::span<uint32_t> vector() const {
    return {reinterpret_cast<uint32_t*>(node_.memory.get()), plan_.bytes() / sizeof(uint32_t)};
  }
  size_t room_for(size_t message) const { return plan_.bytes() + message % kDepth * kSliceBytes; }

  void await(size_t message) const {
    ibv_sge room = node_.piece(room_for(message), kSliceBytes);
    ibv_recv_wr request{.sg_list = &room, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    require_success(ibv_post_recv(receiving_qp_, &request, &bad), "ibv_post_recv");
  }

  void send(size_t message) const {
    const size_t offset = plan_.offset_of(number_, message);
    ibv_sge target = next_->node_.piece(offset, kSliceBytes);
    if (plan_.is_partial(message)) target.lkey = next_->sum_key_;
    const bool to_be_added = plan_.is_partial(message) && !plan_.reduces;
    node_.post(sending_qp_, to_be_added ? IBV_WR_SEND : IBV_WR_RDMA_WRITE_WITH_IMM,
               node_.piece(offset, kSliceBytes), target);
  }

  // With the daemon's own vector code, so that only the place of the adding differs.
  void add(size_t message) const {
    constexpr Reduction kSum{Reduction::Operator::kSum, Reduction::Type::kInt32};
    uint8_t* memory = node_.memory.get();
    kSum.apply({memory + room_for(message), kSliceBytes},
               memory + plan_.offset_of(number_ + plan_.ranks - 1, message));
  }

  const Plan& plan_;
  const size_t number_;
  Node node_;
  uint32_t sum_key_ = 0;
  const Rank* next_ = nullptr;
  size_t sending_qp_ = 0;
  ibv_qp* receiving_qp_ = nullptr;
};

double milliseconds_for(std::deque<Rank>& ranks) {
  std::ranges::for_each(ranks, &Rank::fill);
  const Nanos start = monotonic_now();
  std::vector<std::future<void>> running;
  running.reserve(ranks.size());
  for (Rank& rank : ranks) running.push_back(std::async(std::launch::async, &Rank::run, &rank));
  for (std::future<void>& each : running) each.get();
  const std::chrono::duration<double, std::milli> taken = monotonic_now() - start;
  if (!std::ranges::all_of(ranks, &Rank::has_exact_sums))
    throw std::runtime_error("a sum is wrong");
  return taken.count();
}

}  // namespace
}  // namespace braid::micro

int main(int argc, char** argv) try {
  using namespace braid;
  if (argc < 7) throw UsageError("see the head of all_reduce.cc for its arguments");
  const std::span sockets(argv + 5, argv + argc);
  const micro::Plan plan{.reduces = std::string_view(argv[1]) == "reduce",
                         .shared = std::string_view(argv[2]) == "shared",
                         .slices = (std::stoul(argv[3]) << 20) / micro::kSliceBytes,
                         .ranks = sockets.size()};
  std::deque<micro::Rank> ranks;
  for (const char* socket : sockets) ranks.emplace_back(plan, ranks.size(), socket);
  for (size_t at = 0; at < ranks.size(); ++at) ranks[at].connect_to(ranks[(at + 1) % ranks.size()]);

  std::vector<double> times(std::max(1, std::stoi(argv[4])));
  for (double& time : times) time = micro::milliseconds_for(ranks);
  std::ranges::sort(times);
  std::cout << times[times.size() / 2] << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "all_reduce: " << error.what() << '\n';
  return 1;
}
