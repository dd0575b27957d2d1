// Drives NCCL's own InfiniBand transport as NCCL's proxy thread does, on host memory, with no GPU.
// The receiver prints how many messages arrived whole.
//
// Usage: nccl_transfers send|receive LIBNCCL OFFSET FILE
//
// The transport is a table that the library does not export: OFFSET is its place, in hexadecimal.
// The receiver writes its address to FILE.

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <cstdio>
#include <filesystem>
#include <thread>
#include <vector>

#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::test {
namespace {

/// The start of version 12 of NCCL's network interface, which the pinned release has.
struct Network {
  using Logger = void (*)(int level, unsigned long flags, const char* file, int line, const char*,
                          ...);

  const char* name;
  int (*init)(void** context, uint64_t id, int* traffic_class, Logger, void* profiler);
  int (*count_devices)(int* count);
  int (*get_properties)(int device, void* properties);
  int (*listen)(void* context, int device, void* address, void** listener);
  int (*connect)(void* context, int device, void* address, void** link, void** offload);
  int (*accept)(void* listener, void** link, void** offload);
  int (*register_memory)(void* link, void* data, size_t bytes, int kind, void** region);
  void* register_dmabuf;
  int (*deregister_memory)(void* link, void* region);
  int (*send)(void* link, void* data, size_t bytes, int tag, void* region, void* profile,
              void** request);
  int (*receive)(void* link, int count, void** data, size_t* bytes, int* tags, void** regions,
                 void** profiles, void** request);
  void* flush;
  int (*test)(void* request, int* done, int* bytes);
  int (*close_sender)(void* link);
  int (*close_receiver)(void* link);
  int (*close_listener)(void* listener);
};

struct Properties {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int memory_kinds;
  std::array<char, 1024> others;
};

constexpr int kHostMemory = 1;
constexpr size_t kAddressBytes = 128;
constexpr size_t kMaxGroup = 8;
constexpr size_t kRoomBytes = 1 << 20;  // For each message.
constexpr size_t kInFlight = 4;         // Steps, each of which has its own rooms.
constexpr int kRounds = 60;             // Enough for the ring of 256 clear-to-send entries to wrap.

/// The sizes of the messages that one receive takes.
using Step = std::vector<size_t>;

std::vector<Step> all_steps() {
  const std::vector<Step> round{{1},
                                {0},
                                {4097},
                                {8193},
                                {kRoomBytes},
                                {100'003, 0},
                                {8, 0, 64, 4096, 9000, 65536, 1, 131'073}};
  std::vector<Step> steps;
  for (int count = 0; count < kRounds; ++count)
    steps.insert(steps.end(), round.begin(), round.end());
  return steps;
}

uint8_t byte_of(size_t step, size_t tag, size_t at) { return (at + 3 * step + 50 * tag) % 251 + 1; }

void check(int result, const char* call) {
  if (result != 0) throw std::runtime_error(format("NCCL's {} returned {}", call, result));
}

/// Repeats a call that does not block until it has made something.
template <class Call>
void* await(const char* name, Call call) {
  void* made = nullptr;
  for (check(call(&made), name); made == nullptr; check(call(&made), name))
    std::this_thread::yield();
  return made;
}

const Network& load_network(const char* library, const char* offset) {
  link_map* loaded = nullptr;
  void* handle = dlopen(library, RTLD_NOW);
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) {
    throw std::runtime_error(dlerror());
  }
  return *reinterpret_cast<const Network*>(loaded->l_addr + std::stoull(offset, nullptr, 16));
}

class Peer {
 public:
  explicit Peer(const Network& network) : net_(network) {
    int traffic_class = -1;
    int devices = 0;
    Properties properties{};
    check(net_.init(&context_, 1, &traffic_class, nullptr, nullptr), "init");
    check(net_.count_devices(&devices), "devices");
    check(net_.get_properties(0, &properties), "getProperties");
    fmt::print("{}: {} device, {}, {}\n", net_.name, devices, properties.name,
               properties.memory_kinds == kHostMemory ? "host memory only" : "GPU memory too");
  }

  void send(const std::string& file) {
    while (!std::filesystem::exists(file)) std::this_thread::sleep_for(1ms);
    std::string address = read_file(file);
    attach(await("connect", [&](void** link) {
      return net_.connect(context_, 0, address.data(), link, &offload_);
    }));
    std::array<std::vector<void*>, kInFlight> requests;
    pipeline(
        [&](size_t step) {
          for (size_t tag = 0; tag < steps_[step].size(); ++tag) {
            uint8_t* data = room(step, tag);
            const size_t bytes = steps_[step][tag];
            for (size_t at = 0; at < bytes; ++at) data[at] = byte_of(step, tag, at);
            requests[step % kInFlight].push_back(await("isend", [&](void** request) {
              return net_.send(link_, data, bytes, tag, region_, nullptr, request);
            }));
          }
        },
        [&](size_t step) {
          for (void* request : std::exchange(requests[step % kInFlight], {})) finish(request);
        });
    check(net_.close_sender(link_), "closeSend");
  }

  void receive(const std::string& file) {
    std::string address(kAddressBytes, '\0');
    void* listener = nullptr;
    check(net_.listen(context_, 0, address.data(), &listener), "listen");
    write_file(file + ".new", address);
    std::filesystem::rename(file + ".new", file);
    attach(await("accept", [&](void** link) { return net_.accept(listener, link, &offload_); }));
    std::array<void*, kInFlight> requests{};
    size_t whole = 0;
    pipeline([&](size_t step) { requests[step % kInFlight] = post_receive(step); },
             [&](size_t step) { whole += count_whole(step, finish(requests[step % kInFlight])); });
    check(net_.close_receiver(link_), "closeRecv");
    check(net_.close_listener(listener), "closeListen");
    fmt::print("{} messages arrived whole\n", whole);
  }

 private:
  uint8_t* room(size_t step, size_t tag) {
    return &memory_[(step % kInFlight * kMaxGroup + tag) * kRoomBytes];
  }

  void attach(void* link) {
    link_ = link;
    check(net_.register_memory(link_, memory_.data(), memory_.size(), kHostMemory, &region_),
          "regMr");
  }

  template <class Start, class End>
  void pipeline(Start start, End end) {
    for (size_t step = 0; step < steps_.size() + kInFlight; ++step) {
      if (step >= kInFlight) end(step - kInFlight);
      if (step < steps_.size()) start(step);
    }
    check(net_.deregister_memory(link_, region_), "deregMr");
  }

  void* post_receive(size_t step) {
    std::array<void*, kMaxGroup> data{}, regions{}, profiles{};
    std::array<size_t, kMaxGroup> sizes{};
    std::array<int, kMaxGroup> tags{};
    for (size_t tag = 0; tag < kMaxGroup; ++tag) {
      data[tag] = room(step, tag);
      regions[tag] = region_;
      sizes[tag] = kRoomBytes;
      tags[tag] = tag;
    }
    return await("irecv", [&](void** request) {
      return net_.receive(link_, steps_[step].size(), data.data(), sizes.data(), tags.data(),
                          regions.data(), profiles.data(), request);
    });
  }

  std::array<int, kMaxGroup> finish(void* request) const {
    std::array<int, kMaxGroup> sizes{};
    for (int done = 0; done == 0;) check(net_.test(request, &done, sizes.data()), "test");
    return sizes;
  }

  size_t count_whole(size_t step, const std::array<int, kMaxGroup>& sizes) {
    size_t whole = 0;
    for (size_t tag = 0; tag < steps_[step].size(); ++tag) {
      const uint8_t* data = room(step, tag);
      const size_t bytes = steps_[step][tag];
      size_t at = 0;
      while (at < bytes && data[at] == byte_of(step, tag, at)) ++at;
      whole += at == bytes && std::cmp_equal(sizes[tag], bytes) ? 1 : 0;
    }
    return whole;
  }

  const Network& net_;
  const std::vector<Step> steps_ = all_steps();
  std::vector<uint8_t> memory_ = std::vector<uint8_t>(kInFlight * kMaxGroup * kRoomBytes);
  void* context_ = nullptr;
  void* offload_ = nullptr;
  void* link_ = nullptr;
  void* region_ = nullptr;
};

}  // namespace
}  // namespace braid::test

int main(int argc, char** argv) try {
  if (argc != 5)
    throw std::invalid_argument("usage: nccl_transfers send|receive LIBNCCL OFFSET FILE");
  braid::test::Peer peer(braid::test::load_network(argv[2], argv[3]));
  if (argv[1] == std::string_view("send")) {
    peer.send(argv[4]);
  } else {
    peer.receive(argv[4]);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
