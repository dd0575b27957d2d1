// Drives NCCL's own InfiniBand transport as NCCL's proxy thread does, on host memory, with no GPU,
// over one connection on each device in turn. For each device, it prints what NCCL knows of it, and
// the receiver prints how many messages arrived whole.
//
// Usage: nccl_transfers send|receive LIBNCCL DIRECTORY
//
// The two meet in DIRECTORY.

#include <iostream>
#include <thread>
#include <utility>
#include <vector>

#include "perf/nccl/network.h"

namespace braid::test {
namespace {

using nccl::kMaxGroup;

constexpr size_t kRoomBytes = 1 << 20;  // For each message.
constexpr size_t kInFlight = 4;         // Steps, each of which has its own rooms.
constexpr size_t kBufferBytes = kInFlight * kMaxGroup * kRoomBytes;
constexpr int kRounds = 60;  // Enough for the ring of 256 clear-to-send entries to wrap.

/// The sizes of the messages that one receive takes.
using Step = std::vector<size_t>;

std::vector<Step> all_steps(size_t max_group) {
  const std::vector<Step> round{{1},
                                {0},
                                {4097},
                                {8193},
                                {kRoomBytes},
                                {100'003, 0},
                                {8, 0, 64, 4096, 9000, 65536, 1, 131'073}};
  std::vector<Step> steps;
  for (int count = 0; count < kRounds; ++count) {
    for (const Step& group : round) {
      steps.emplace_back();
      for (const size_t bytes : group) {
        if (steps.back().size() == max_group) steps.emplace_back();
        steps.back().push_back(bytes);
      }
    }
  }
  return steps;
}

uint8_t byte_of(size_t step, size_t tag, size_t at) { return (at + 3 * step + 50 * tag) % 251 + 1; }

/// Repeats a call that does not block until it gives something.
template <class Call>
auto await(Call call) {
  for (;; std::this_thread::yield()) {
    if (auto result = call()) return result;
  }
}

class Transfers {
 public:
  Transfers(const nccl::Network& network, nccl::Connection connection)
      : network_(network), connection_(connection), steps_(all_steps(network.max_group())) {}

  void send() {
    std::array<std::vector<void*>, kInFlight> requests;
    pipeline(
        [&](size_t step) {
          for (size_t tag = 0; tag < steps_[step].size(); ++tag) {
            const MutableBytes data = room(step, tag).first(steps_[step][tag]);
            for (size_t at = 0; at < data.size(); ++at) data[at] = byte_of(step, tag, at);
            requests[step % kInFlight].push_back(
                await([&] { return network_.send(connection_, data, tag); }));
          }
        },
        [&](size_t step) {
          for (void* request : std::exchange(requests[step % kInFlight], {})) finish(request);
        });
  }

  /// Returns how many messages arrived whole.
  size_t receive() {
    std::array<void*, kInFlight> requests{};
    size_t whole = 0;
    pipeline([&](size_t step) { requests[step % kInFlight] = post_receive(step); },
             [&](size_t step) { whole += count_whole(step, finish(requests[step % kInFlight])); });
    return whole;
  }

 private:
  MutableBytes room(size_t step, size_t tag) const {
    return connection_.buffer.subspan((step % kInFlight * kMaxGroup + tag) * kRoomBytes,
                                      kRoomBytes);
  }

  template <class Start, class End>
  void pipeline(Start start, End end) {
    for (size_t step = 0; step < steps_.size() + kInFlight; ++step) {
      if (step >= kInFlight) end(step - kInFlight);
      if (step < steps_.size()) start(step);
    }
  }

  void* post_receive(size_t step) const {
    std::vector<MutableBytes> rooms;
    while (rooms.size() < steps_[step].size()) rooms.push_back(room(step, rooms.size()));
    return await([&] { return network_.receive(connection_, rooms); });
  }

  nccl::Sizes finish(void* request) const {
    return *await([&] { return network_.test(request); });
  }

  size_t count_whole(size_t step, const nccl::Sizes& sizes) const {
    size_t whole = 0;
    for (size_t tag = 0; tag < steps_[step].size(); ++tag) {
      const Bytes data = room(step, tag);
      const size_t bytes = steps_[step][tag];
      size_t at = 0;
      while (at < bytes && data[at] == byte_of(step, tag, at)) ++at;
      const size_t reported = network_.reported_size(bytes, steps_[step].size());
      whole += at == bytes && std::cmp_equal(sizes[tag], reported) ? 1 : 0;
    }
    return whole;
  }

  const nccl::Network& network_;
  const nccl::Connection connection_;
  const std::vector<Step> steps_;
};

void use_device(const nccl::Network& network, int device, bool sends,
                const std::string& directory) {
  const nccl::DeviceProperties properties = network.properties(device);
  std::cout << properties.name << " at " << (properties.pci_path ? properties.pci_path : "no path")
            << (properties.takes_gpu_memory() ? ", GPU memory too\n" : ", host memory only\n");
  const std::string file = directory + '/' + properties.name;
  if (sends) {
    const nccl::Connection connection = network.connect(device, file, kBufferBytes);
    Transfers(network, connection).send();
    network.close_sender(connection);
  } else {
    const nccl::Connection connection = network.accept(device, file, kBufferBytes);
    const size_t whole = Transfers(network, connection).receive();
    network.close_receiver(connection);
    std::cout << properties.name << ": " << whole << " messages arrived whole\n";
  }
}

}  // namespace
}  // namespace braid::test

int main(int argc, char** argv) try {
  using namespace braid;
  if (argc != 4)
    throw std::invalid_argument("usage: nccl_transfers send|receive LIBNCCL DIRECTORY");
  const nccl::Library library(argv[2]);
  const nccl::Network network(library, "IB");
  if (network.device_count() == 0) throw std::runtime_error("NCCL found no device");
  for (int device = 0; device < network.device_count(); ++device) {
    test::use_device(network, device, argv[1] == std::string_view("send"), argv[3]);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
