// One of two ranks, whose one thread drives an NCCL transport as NCCL's proxy thread does for a
// ring: two channels, each in both directions, with four 1 MiB slices of the Simple protocol in
// flight.
//
// Usage: nccl_proxy LIBNCCL IB|Socket CUDA_GET_DEVICE RANK DIRECTORY stream|ping-pong
//
// CUDA_GET_DEVICE is the offset of that function in the library. The ranks meet in DIRECTORY. Both
// serve each slice of time at once, and print the Gb/s that they received, or the median time
// between two 8-byte messages in microseconds.

#include <sched.h>
#include <sys/mman.h>

#include <deque>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "perf/micro/round_trips.h"
#include "perf/micro/slices.h"
#include "perf/nccl/network.h"

namespace braid::nccl {
namespace {

constexpr size_t kChannels = 2;
constexpr size_t kDepth = 4;
constexpr size_t kSliceBytes = 1 << 20;
constexpr size_t kStampBytes = sizeof(uint64_t);

// The socket transport asks CUDA for its device as it connects, and does nothing with the answer.
// CUDA's runtime is linked into NCCL, so with no driver the function has to be overwritten.
void make_succeed(void* function) {
#ifdef __x86_64__
  constexpr std::array<uint8_t, 3> kReturnZero{0x31, 0xc0, 0xc3};
#else
  constexpr std::array<uint32_t, 2> kReturnZero{0x52800000, 0xd65f03c0};
#endif
  char* const code = static_cast<char*>(function);
  const size_t in_page = reinterpret_cast<uintptr_t>(code) % getpagesize();
  checked(
      mprotect(code - in_page, in_page + sizeof kReturnZero, PROT_READ | PROT_WRITE | PROT_EXEC),
      "mprotect");
  std::memcpy(code, kReturnZero.data(), sizeof kReturnZero);
  __builtin___clear_cache(code, code + sizeof kReturnZero);
}

/// A connection and its requests, of which only the oldest is tested, as the proxy does. Each
/// message has its number at both ends, which the receiver checks.
class Pipeline {
 public:
  Pipeline(const Network& network, Connection connection)
      : network_(network), connection_(connection) {}

  bool is_empty() const { return done_ == posted_; }

  /// False if it must be tried again.
  bool send(size_t bytes) {
    if (is_full()) return false;
    const MutableBytes message = slice(posted_).first(bytes);
    if (bytes > 0) {
      store(message.data(), posted_);
      store(message.last(kStampBytes).data(), posted_);
    }
    return add(network_.send(connection_, message));
  }

  /// The size of the oldest send, if it has completed.
  std::optional<size_t> retire() {
    const std::optional<Sizes> sizes =
        is_empty() ? std::nullopt : network_.test(requests_[done_ % kDepth]);
    if (!sizes) return std::nullopt;
    ++done_;
    return sizes->front();
  }

  /// Keeps receives posted, and gives the size of the next message if it has come.
  std::optional<size_t> receive() {
    for (bool posted = true; posted && !is_full();) {
      posted = add(network_.receive(connection_, std::array{slice(posted_)}));
    }
    const uint64_t number = done_;
    const std::optional<size_t> bytes = retire();
    const Bytes message = slice(number).first(bytes.value_or(0));
    if (!message.empty() && (load<uint64_t>(message.data()) != number ||
                             load<uint64_t>(message.last(kStampBytes).data()) != number)) {
      throw std::runtime_error(format("message {} came with the wrong bytes", number));
    }
    return bytes;
  }

 private:
  bool is_full() const { return posted_ - done_ == kDepth; }

  MutableBytes slice(uint64_t number) const {
    return connection_.buffer.subspan(number % kDepth * kSliceBytes, kSliceBytes);
  }

  bool add(void* request) {
    if (request != nullptr) requests_[posted_++ % kDepth] = request;
    return request != nullptr;
  }

  const Network& network_;
  const Connection connection_;
  std::array<void*, kDepth> requests_{};
  uint64_t posted_ = 0;
  uint64_t done_ = 0;
};

struct Channel {
  Pipeline out;
  Pipeline in;
};

/// An empty message ends a slice of time.
class Rank {
 public:
  Rank(const Network& network, int rank, const std::string& directory) : rank_(rank) {
    for (size_t channel = 0; channel < kChannels; ++channel) {
      std::array<Connection, 2> to_rank;
      for (const int receiver : {0, 1}) {
        const std::string file = format("{}/channel{}-to-{}", directory, channel, receiver);
        to_rank[receiver] = receiver == rank ? network.accept(0, file, kDepth * kSliceBytes)
                                             : network.connect(0, file, kDepth * kSliceBytes);
      }
      channels_.push_back({{network, to_rank[1 - rank]}, {network, to_rank[rank]}});
    }
  }

  // Only what arrives while both directions are busy counts.
  double stream_gbps(Nanos duration) {
    const Nanos start = monotonic_now() + micro::kWarmUp;
    uint64_t bytes = 0;
    std::array<bool, kChannels> sent_end{}, received_end{};
    for (bool finished = false; !finished;) {
      const Nanos now = monotonic_now();
      const bool ending = now >= start + duration;
      bool progressed = false;
      finished = true;
      for (size_t index = 0; index < kChannels; ++index) {
        auto& [out, in] = channels_[index];
        if (!sent_end[index] && out.send(ending ? 0 : kSliceBytes)) {
          sent_end[index] = ending;
          progressed = true;
        }
        progressed |= out.retire().has_value();
        if (const std::optional<size_t> size = in.receive()) {
          received_end[index] = *size == 0;
          if (now >= start && !ending) bytes += *size;
          progressed = true;
        }
        finished &= sent_end[index] && received_end[index] && out.is_empty();
      }
      if (!progressed) sched_yield();
    }
    return micro::gbps(bytes, duration);
  }

  double ping_pong_microseconds(Nanos duration) {
    double median = 0;
    if (rank_ == 0) {
      const auto round_trip = [&] {
        send(kStampBytes);
        receive();
      };
      median = micro::median_microseconds(duration, round_trip);
      send(0);
    } else {
      while (receive() > 0) send(kStampBytes);
    }
    while (!channels_.front().out.is_empty()) wait();
    return median;
  }

 private:
  void wait() {
    if (!channels_.front().out.retire()) sched_yield();
  }

  void send(size_t bytes) {
    while (!channels_.front().out.send(bytes)) wait();
  }

  size_t receive() {
    for (;; wait()) {
      if (const std::optional<size_t> bytes = channels_.front().in.receive()) return *bytes;
    }
  }

  const int rank_;
  std::deque<Channel> channels_;
};

}  // namespace
}  // namespace braid::nccl

int main(int argc, char** argv) try {
  using namespace braid;
  if (argc != 7) throw UsageError("see the head of proxy.cc for its six arguments");
  const nccl::Library library(argv[1]);
  nccl::make_succeed(library.at(argv[3]));
  const nccl::Network network(library, argv[2]);
  nccl::Rank rank(network, std::stoi(argv[4]), argv[5]);
  const bool streams = argv[6] == std::string_view("stream");
  micro::serve_slices([&](Nanos duration) {
    return streams ? rank.stream_gbps(duration) : rank.ping_pong_microseconds(duration);
  });
  return 0;
} catch (const std::exception& error) {
  std::cerr << "nccl_proxy: " << error.what() << '\n';
  return 1;
}
