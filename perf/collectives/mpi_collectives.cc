// An ordinary MPI program. It times four collectives from 8 bytes to 16 MiB, checks every result on
// every rank, and prints a line for each: the name, the bytes, microseconds and bus bandwidth in
// Gb/s. Sizes and bus bandwidth mean what they do in nccl-tests.
//
// Usage: mpi_collectives [ROUNDS]

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

namespace {

constexpr size_t kLargest = 16 << 20;

/// What a rank contributes at a position. No two rounds, ranks or nearby pages look alike.
uint8_t byte_of(uint32_t round, int rank, size_t at) {
  return (static_cast<uint32_t>(at) * 2654435761U >> 24) + 31 * round + 101 * rank;
}

/// One call of a collective, as one rank sees it.
struct Call {
  int share() const { return static_cast<int>(std::max<size_t>(bytes / ranks, 1)); }
  size_t shared_bytes() const { return static_cast<size_t>(share()) * ranks; }
  int root() const { return static_cast<int>(round % ranks); }

  bool has_share_of_each(size_t from) const {
    size_t wrong = 0;
    for (int peer = 0; peer < ranks; ++peer) {
      const uint8_t* part = &out[static_cast<size_t>(peer) * share()];
      for (int at = 0; at < share(); ++at) wrong += part[at] != byte_of(round, peer, from + at);
    }
    return wrong == 0;
  }

  int rank = 0;
  int ranks = 0;
  uint32_t round = 0;
  size_t bytes = 0;
  std::vector<uint8_t> in = std::vector<uint8_t>(kLargest);
  std::vector<uint8_t> out = std::vector<uint8_t>(kLargest);
};

struct Collective {
  const char* name;
  double (*bus_factor)(double ranks);
  void (*run)(Call&);
  bool (*is_right)(const Call&);
};

constexpr std::array<Collective, 4> kCollectives{{
    {"all-reduce", [](double ranks) { return 2 * (ranks - 1) / ranks; },
     [](Call& c) {
       MPI_Allreduce(c.in.data(), c.out.data(), c.bytes / 4, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
     },
     [](const Call& c) {
       size_t wrong = 0;
       for (size_t at = 0; at < c.bytes; at += 4) {
         uint32_t rest = 0;
         for (size_t i = 0; i < 4; ++i) {
           uint32_t sum = 0;
           for (int peer = 0; peer < c.ranks; ++peer) sum += byte_of(c.round, peer, at + i);
           rest += (sum - c.out[at + i]) << 8 * i;
         }
         wrong += rest != 0;
       }
       return wrong == 0;
     }},
    {"all-to-all", [](double ranks) { return (ranks - 1) / ranks; },
     [](Call& c) {
       MPI_Alltoall(c.in.data(), c.share(), MPI_BYTE, c.out.data(), c.share(), MPI_BYTE,
                    MPI_COMM_WORLD);
     },
     [](const Call& c) { return c.has_share_of_each(static_cast<size_t>(c.rank) * c.share()); }},
    {"all-gather", [](double ranks) { return (ranks - 1) / ranks; },
     [](Call& c) {
       MPI_Allgather(c.in.data(), c.share(), MPI_BYTE, c.out.data(), c.share(), MPI_BYTE,
                     MPI_COMM_WORLD);
     },
     [](const Call& c) { return c.has_share_of_each(0); }},
    {"broadcast", [](double /*ranks*/) { return 1.0; },
     [](Call& c) {
       MPI_Bcast((c.rank == c.root() ? c.in : c.out).data(), c.bytes, MPI_BYTE, c.root(),
                 MPI_COMM_WORLD);
     },
     [](const Call& c) {
       size_t wrong = 0;
       for (size_t at = 0; at < c.bytes; ++at) wrong += c.out[at] != byte_of(c.round, c.root(), at);
       return wrong == 0 || c.rank == c.root();
     }},
}};

/// The seconds that the slowest rank took. Filling and checking are kept apart from the timing,
/// since ranks may share cores.
double time_once(const Collective& collective, Call& call) {
  ++call.round;
  const size_t filled = std::max(call.bytes, call.shared_bytes());
  for (size_t at = 0; at < filled; ++at) call.in[at] = byte_of(call.round, call.rank, at);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  collective.run(call);
  double seconds = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  if (!collective.is_right(call)) {
    std::fprintf(stderr, "rank %d: %s of %zu bytes is wrong\n", call.rank, collective.name,
                 call.bytes);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  return seconds;
}

}  // namespace

int main(int argc, char** argv) {
  const int rounds = argc > 1 ? std::atoi(argv[1]) : 9;
  if (argc > 2 || rounds < 1 || rounds > 1000) {
    std::fprintf(stderr, "usage: %s [ROUNDS, from 1 to 1000]\n", argv[0]);
    return 2;
  }
  MPI_Init(&argc, &argv);
  Call call;
  MPI_Comm_rank(MPI_COMM_WORLD, &call.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &call.ranks);
  for (const Collective& collective : kCollectives) {
    for (call.bytes = 8; call.bytes <= kLargest; call.bytes *= 8) {
      std::vector<double> times(rounds);
      for (double& each : times) each = time_once(collective, call);
      std::ranges::sort(times);
      const double median = times[times.size() / 2];
      const double gbps = 8e-9 * call.bytes / median * collective.bus_factor(call.ranks);
      if (call.rank == 0)
        std::printf("%s %zu %.1f %.6f\n", collective.name, call.bytes, 1e6 * median, gbps);
    }
  }
  MPI_Finalize();
}
