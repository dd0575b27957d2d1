// An MPI program of two ranks that perf/benchmark drives in slices. It repeats an all-reduce of
// BYTES of malloc's memory, and checks every sum on both ranks.
//
// Usage: mpi_all_reduce BYTES FIFO
//
// For each slice, it prints the mean microseconds of an all-reduce and how many it made. A rank
// that waits in MPI spins, so between slices rank 1 waits for rank 0 on the FIFO instead.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include "perf/micro/slices.h"

namespace braid::micro {
namespace {

constexpr int kRanks = 2;

[[noreturn]] void fail(const std::string& why) {
  std::cerr << "mpi_all_reduce: " << why << '\n';
  MPI_Abort(MPI_COMM_WORLD, 1);
  std::abort();
}

/// Times all-reduces in batches. The calls of a batch follow each other at once, each on its own
/// part of the buffers. Filling and checking come between batches, and are not timed.
class AllReduce {
 public:
  AllReduce(int rank, size_t bytes)
      : rank_(rank),
        words_(bytes / sizeof(uint32_t)),
        batch_(std::clamp<size_t>(kBatchBytes / bytes, 1, kLargestBatch)),
        in_(words_ * batch_),
        out_(in_.size()) {}

  /// Both ranks must call it together. The count of calls includes those that warmed up.
  std::string slice(Nanos duration) {
    const uint64_t warm_up_calls = repeat_for(kWarmUp).calls;
    const Total timed = repeat_for(duration);
    return std::to_string(1e6 * timed.seconds / timed.calls) + ' ' +
           std::to_string(warm_up_calls + timed.calls);
  }

 private:
  static constexpr size_t kBatchBytes = 1 << 20;
  static constexpr size_t kLargestBatch = 32;

  struct Total {
    double seconds = 0;  // The sum over the batches of the slower rank's time.
    uint64_t calls = 0;
  };

  /// What a rank contributes at a position. No two batches, ranks or positions look alike.
  uint32_t word_of(uint32_t rank, size_t at) const {
    return static_cast<uint32_t>(at) * 2654435761U + 31 * round_ + 101 * rank;
  }

  Total repeat_for(Nanos duration) {
    const double end = MPI_Wtime() + std::chrono::duration<double>(duration).count();
    for (Total total;;) {
      // The ranks agree on the slower one's time, and on whether either has reached the end.
      std::array<double, 2> agreed{time_batch(), MPI_Wtime() - end};
      MPI_Allreduce(MPI_IN_PLACE, agreed.data(), agreed.size(), MPI_DOUBLE, MPI_MAX,
                    MPI_COMM_WORLD);
      check_sums();
      total.seconds += agreed[0];
      total.calls += batch_;
      if (agreed[1] >= 0) return total;
    }
  }

  double time_batch() {
    ++round_;
    for (size_t at = 0; at < in_.size(); ++at) in_[at] = word_of(rank_, at);
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    for (size_t at = 0; at < in_.size(); at += words_) {
      MPI_Allreduce(&in_[at], &out_[at], words_, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
    }
    return MPI_Wtime() - start;
  }

  void check_sums() const {
    uint32_t wrong_bits = 0;
    for (size_t at = 0; at < out_.size(); ++at) {
      wrong_bits |= out_[at] ^ (word_of(0, at) + word_of(1, at));
    }
    if (wrong_bits != 0) fail("a sum is wrong on rank " + std::to_string(rank_));
  }

  const uint32_t rank_;
  const size_t words_;  // Of one call.
  const size_t batch_;  // Calls.
  uint32_t round_ = 0;  // Counts batches.
  std::vector<uint32_t> in_;
  std::vector<uint32_t> out_;
};

void run(int rank, size_t bytes, const char* fifo) {
  AllReduce all_reduce(rank, bytes);
  if (rank == 0) {
    std::ofstream orders(fifo);
    if (!orders) fail(std::string("cannot write to ") + fifo);
    serve_slices([&](Nanos duration) {
      orders << duration.count() << '\n' << std::flush;
      return all_reduce.slice(duration);
    });
    return;
  }
  std::ifstream orders(fifo);
  if (!orders) fail(std::string("cannot read ") + fifo);
  for (int64_t nanoseconds = 0; orders >> nanoseconds;) all_reduce.slice(Nanos(nanoseconds));
}

}  // namespace
}  // namespace braid::micro

int main(int argc, char** argv) {
  using namespace braid::micro;
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int bytes = argc == 3 ? std::atoi(argv[1]) : 0;
  if (ranks != kRanks || bytes <= 0 || bytes % sizeof(uint32_t) != 0) {
    fail("usage: mpirun -n 2 mpi_all_reduce BYTES FIFO, where BYTES is a multiple of 4");
  }
  run(rank, bytes, argv[2]);
  MPI_Finalize();
}
