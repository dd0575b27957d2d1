// Runs NCCL's collectives between two ranks, and checks every element of their results. For each
// collective and size, rank 0 prints the name, the bytes, and the bus bandwidth in Gb/s.
//
// Usage: collectives ID_FILE [RANK LIBNCCL SOCKET]...
//
// With no rank it prints the number of GPUs. Two processes on one GPU are time-sliced, so there one
// process has both ranks, each with its own copy of the library, host id and daemon.

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr int kRanks = 2;
constexpr size_t kMostBytes = 256 << 20;

enum Collective { kAllReduce, kAllGather, kReduceScatter, kAllToAll };
constexpr const char* kNames[] = {"all-reduce", "all-gather", "reduce-scatter", "all-to-all"};

// The other rank may be inside a collective, so nothing is unwound.
[[noreturn]] void fail(const std::string& why) {
  std::fprintf(stderr, "%s\n", why.c_str());
  _exit(1);
}

void check(cudaError_t result) {
  if (result != cudaSuccess) fail(std::string("CUDA: ") + cudaGetErrorString(result));
}

int gpu_count() {
  int count = 0;
  check(cudaGetDeviceCount(&count));
  return count;
}

uint32_t input_of(size_t rank, size_t at, uint32_t round) {
  return static_cast<uint32_t>((at + round) * 2654435761U * (2 * rank + 1));
}

/// `part` is the number of elements that belong to each rank.
uint32_t result_of(Collective collective, size_t rank, size_t part, size_t at, uint32_t round) {
  if (collective == kAllGather) return input_of(at / part, at % part, round);
  if (collective == kAllToAll) return input_of(at / part, rank * part + at % part, round);
  if (collective == kReduceScatter) at += rank * part;
  return input_of(0, at, round) + input_of(1, at, round);
}

template <class Function>
struct Checked {
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    const ncclResult_t result = function(arguments...);
    if (result != ncclSuccess) fail(std::string(name) + " returned " + std::to_string(result));
  }

  Function* function;
  const char* name;
};

// Calls a function of this rank's copy of the library.
#define NCCL(function) checked<decltype(function)>(#function)

class Rank {
 public:
  // A communicator of one makes this copy of NCCL read its host id and list its devices, while the
  // environment is still this rank's.
  Rank(int number, const char* library, const char* socket, pthread_barrier_t& neighbours)
      : number_(number), library_(dlopen(library, RTLD_NOW | RTLD_LOCAL)), neighbours_(neighbours) {
    if (library_ == nullptr) fail(dlerror());
    setenv("NCCL_HOSTID", ("braid-check-" + std::to_string(number)).c_str(), 1);
    setenv("BRAID_SOCKET", socket, 1);
    check(cudaSetDevice(number_ % gpu_count()));
    ncclComm_t alone = nullptr;
    NCCL(ncclCommInitRank)(&alone, 1, new_id(), 0);
    check(cudaMalloc(&input_, kMostBytes));
    check(cudaMalloc(&output_, kMostBytes));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }

  void run(const std::string& id_file) {
    check(cudaSetDevice(number_ % gpu_count()));
    NCCL(ncclCommInitRank)(&communicator_, kRanks, agree_on_id(id_file), number_);
    for (const Collective collective : {kAllReduce, kAllGather, kReduceScatter, kAllToAll}) {
      for (size_t bytes = 8; bytes < kMostBytes; bytes *= 8) measure(collective, bytes);
      measure(collective, kMostBytes);
    }
  }

 private:
  template <class Function>
  Checked<Function> checked(const char* name) const {
    return {reinterpret_cast<Function*>(dlsym(library_, name)), name};
  }

  ncclUniqueId new_id() const {
    ncclUniqueId id;
    NCCL(ncclGetUniqueId)(&id);
    return id;
  }

  ncclUniqueId agree_on_id(const std::string& file) const {
    ncclUniqueId id;
    if (number_ == 0 && !std::ofstream(file).write(new_id().internal, sizeof id).flush()) {
      fail("cannot write " + file);
    }
    while (!std::ifstream(file).read(id.internal, sizeof id)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return id;
  }

  // No rank of this process goes on to copy while another's kernel waits for it.
  void finish() const {
    check(cudaStreamSynchronize(stream_));
    pthread_barrier_wait(&neighbours_);
  }

  void start(Collective collective, size_t part) const {
    constexpr ncclDataType_t kType = ncclUint32;
    if (collective == kAllReduce) {
      NCCL(ncclAllReduce)(input_, output_, kRanks * part, kType, ncclSum, communicator_, stream_);
    } else if (collective == kAllGather) {
      NCCL(ncclAllGather)(input_, output_, part, kType, communicator_, stream_);
    } else if (collective == kReduceScatter) {
      NCCL(ncclReduceScatter)(input_, output_, part, kType, ncclSum, communicator_, stream_);
    } else {
      NCCL(ncclGroupStart)();
      for (int peer = 0; peer < kRanks; ++peer) {
        NCCL(ncclSend)(input_ + peer * part, part, kType, peer, communicator_, stream_);
        NCCL(ncclRecv)(output_ + peer * part, part, kType, peer, communicator_, stream_);
      }
      NCCL(ncclGroupEnd)();
    }
  }

  void run_checked(Collective collective, size_t part, uint32_t round) const {
    std::vector<uint32_t> data(kRanks * part);
    const size_t bytes = data.size() * sizeof data[0];
    for (size_t at = 0; at < data.size(); ++at) data[at] = input_of(number_, at, round);
    check(cudaMemcpyAsync(input_, data.data(), bytes, cudaMemcpyHostToDevice, stream_));
    finish();
    start(collective, part);
    finish();
    check(cudaMemcpyAsync(data.data(), output_, bytes, cudaMemcpyDeviceToHost, stream_));
    finish();
    for (size_t at = 0; at < (collective == kReduceScatter ? part : data.size()); ++at) {
      if (data[at] == result_of(collective, number_, part, at, round)) continue;
      fail(std::string(kNames[collective]) + " of " + std::to_string(bytes) + " bytes: element " +
           std::to_string(at) + " is wrong on rank " + std::to_string(number_));
    }
  }

  // The input differs in every checked round, so that a stale result is a wrong one.
  void measure(Collective collective, size_t bytes) {
    const size_t part = bytes / sizeof(uint32_t) / kRanks;
    const size_t rounds = std::clamp<size_t>((64 << 20) / bytes, 2, 50);
    for (size_t count = 0; count < rounds; ++count) run_checked(collective, part, ++round_);

    start(collective, part);  // The ranks leave this one together.
    finish();
    const auto began = std::chrono::steady_clock::now();
    for (size_t count = 0; count < rounds; ++count) start(collective, part);
    finish();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - began;
    const double on_bus = (collective == kAllReduce ? 2.0 : 1.0) * (kRanks - 1) / kRanks;
    if (number_ != 0) return;
    std::printf("%s %zu %f\n", kNames[collective], bytes,
                on_bus * 8 * bytes * rounds / time.count());
  }

  const int number_;
  void* const library_;
  pthread_barrier_t& neighbours_;  // The ranks of this process.
  uint32_t* input_ = nullptr;
  uint32_t* output_ = nullptr;
  cudaStream_t stream_ = nullptr;
  ncclComm_t communicator_ = nullptr;
  uint32_t round_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2 || (argc - 2) % 3 != 0) fail("usage: collectives ID_FILE [RANK LIBNCCL SOCKET]...");
  if (argc == 2) {
    std::printf("%d\n", gpu_count());
    return 0;
  }
  pthread_barrier_t neighbours;
  pthread_barrier_init(&neighbours, nullptr, (argc - 2) / 3);
  std::deque<Rank> ranks;
  for (int at = 2; at < argc; at += 3) {
    ranks.emplace_back(std::atoi(argv[at]), argv[at + 1], argv[at + 2], neighbours);
  }
  std::vector<std::thread> threads;
  for (Rank& rank : ranks) threads.emplace_back(&Rank::run, &rank, argv[1]);
  for (std::thread& thread : threads) thread.join();
  std::fflush(stdout);
  _exit(0);  // NCCL's threads are still running, so the libraries must not be torn down.
}
