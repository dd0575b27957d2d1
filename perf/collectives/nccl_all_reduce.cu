// One of two ranks of a real NCCL all-reduce. It checks every element of every sum.
//
// Usage: nccl_all_reduce RANK FILE     (rank 0 writes the communicator's id to FILE)

#include <cuda_runtime.h>
#include <nccl.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr int kRanks = 2;
constexpr size_t kMostElements = 16 << 20;

[[noreturn]] void fail(const std::string& why) {
  std::fprintf(stderr, "%s\n", why.c_str());
  std::exit(1);
}

void check(cudaError_t result) {
  if (result != cudaSuccess) fail(std::string("CUDA: ") + cudaGetErrorString(result));
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) fail(std::string("NCCL: ") + ncclGetErrorString(result));
}

uint32_t value_of(int rank, size_t elements, size_t at) {
  return static_cast<uint32_t>((at + elements) * 2654435761U * (2 * rank + 1));
}

ncclUniqueId agree_on_id(int rank, const std::string& file) {
  ncclUniqueId id;
  if (rank == 0) {
    check(ncclGetUniqueId(&id));
    if (!std::ofstream(file).write(id.internal, sizeof id).flush()) fail("cannot write " + file);
  }
  while (!std::ifstream(file).read(id.internal, sizeof id)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return id;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) fail("usage: nccl_all_reduce RANK FILE");
  const int rank = std::atoi(argv[1]);
  int gpus = 0;
  check(cudaGetDeviceCount(&gpus));
  check(cudaSetDevice(rank % gpus));
  uint32_t* on_gpu = nullptr;
  check(cudaMalloc(&on_gpu, kMostElements * sizeof *on_gpu));
  ncclComm_t communicator = nullptr;
  check(ncclCommInitRank(&communicator, kRanks, agree_on_id(rank, argv[2]), rank));

  for (size_t elements = 1; elements <= kMostElements; elements *= 16) {
    std::vector<uint32_t> data(elements);
    const size_t bytes = elements * sizeof data[0];
    for (size_t at = 0; at < elements; ++at) data[at] = value_of(rank, elements, at);
    check(cudaMemcpy(on_gpu, data.data(), bytes, cudaMemcpyHostToDevice));
    check(ncclAllReduce(on_gpu, on_gpu, elements, ncclUint32, ncclSum, communicator, nullptr));
    check(cudaMemcpy(data.data(), on_gpu, bytes, cudaMemcpyDeviceToHost));
    for (size_t at = 0; at < elements; ++at) {
      if (data[at] != value_of(0, elements, at) + value_of(1, elements, at)) {
        fail("element " + std::to_string(at) + " of " + std::to_string(elements) + " is wrong");
      }
    }
    std::printf("rank %d: the sum of %zu bytes is right\n", rank, bytes);
  }
  check(ncclCommDestroy(communicator));
}
