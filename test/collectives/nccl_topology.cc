// Has NCCL 2.27 put its devices in an empty topology, fuse them and prune the result, as it does
// for a communicator, and prints what is left.
//
// Usage: nccl_topology LIBNCCL EMPTY_TOPOLOGY LOAD PROCESS_NET TRIM DUMP
//
// The last four are the offsets of those functions in the library.

#include <iostream>
#include <vector>

#include "perf/nccl/network.h"

namespace {

template <class... Arguments>
[[gnu::no_sanitize("undefined")]] void call(void* function, Arguments... arguments) {
  if (reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) != 0) {
    throw std::runtime_error("one of NCCL's topology functions failed");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  using braid::nccl::Network;
  if (argc != 7) throw std::invalid_argument("see the head of nccl_topology.cc for its arguments");
  const braid::nccl::Library library(argv[1]);
  const Network network(library, "IB");

  // It begins with the number of nodes and their limit. A node is under 16 KiB.
  constexpr int kMaxNodes = 64;
  std::vector<int> xml(kMaxNodes * (16 << 10) / sizeof(int));
  xml[1] = kMaxNodes;
  struct {
    int virtual_devices = -1;
    int physical_devices = -1;
    const char* name = "IB";
  } state;

  call(library.at(argv[3]), argv[2], xml.data(), 1);
  call(library.at(argv[4]), xml.data(), 0, nullptr, &state,
       network.function(Network::kGetProperties), network.function(Network::kMakeVirtualDevice),
       network.function(Network::kDevices), state.name, false);
  call(library.at(argv[5]), xml.data());
  call(library.at(argv[6]), "/dev/stdout", xml.data());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
