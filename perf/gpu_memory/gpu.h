// The check's own use of CUDA. It loads libcuda.so.1 when it runs, and what fails throws.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "perf/gpu_memory/cuda_api.h"
#include "transport/base/bytes.h"

namespace braid::gpu_check {

inline void* look_up(const char* name) {
  static void* const library = dlopen(cuda::kLibrary, RTLD_NOW);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) throw std::runtime_error(std::string("it needs CUDA: ") + dlerror());
  return function;
}

inline cuda::Result unless_failed(cuda::Result result, const char* call) {
  if (result == cuda::kSuccess || result == cuda::kErrorNotReady) return result;
  throw std::runtime_error(std::string(call) + " failed with CUDA's error " +
                           std::to_string(result));
}

/// Calls one of the driver's functions, which it looks up only once.
#define CUDA(f, ...)                                                                 \
  unless_failed(                                                                     \
      [] {                                                                           \
        static const auto found = reinterpret_cast<decltype(&cuda::f)>(look_up(#f)); \
        return found;                                                                \
      }()(__VA_ARGS__),                                                              \
      #f)

/// One GPU's primary context, which is the one that CUDA's runtime and PyTorch use.
struct Gpu {
  explicit Gpu(int ordinal) {
    CUDA(cuDeviceGet, &device, ordinal);
    CUDA(cuDevicePrimaryCtxRetain, &context, device);
  }

  std::string name() const {
    std::string text(256, '\0');
    CUDA(cuDeviceGetName, text.data(), text.size(), device);
    return text.substr(0, text.find('\0'));
  }

  void make_current() const { CUDA(cuCtxSetCurrent, context); }

  cuda::Stream new_stream() const {
    make_current();
    cuda::Stream stream = nullptr;
    CUDA(cuStreamCreate, &stream, cuda::kStreamNonBlocking);
    return stream;
  }

  int device = 0;
  cuda::Context context = nullptr;
};

/// GPU memory, which lasts as long as the process.
struct GpuBuffer {
  static constexpr size_t kPieceBytes = 2 << 20;

  /// As cudaMalloc makes it, or in pieces as PyTorch's expandable segments do. The size is a
  /// multiple of kPieceBytes.
  GpuBuffer(const Gpu& owner, size_t size, bool in_pieces)
      : gpu(owner), bytes(size), piece_bytes(in_pieces ? kPieceBytes : size) {
    gpu.make_current();
    if (!in_pieces) {
      CUDA(cuMemAlloc_v2, &address, bytes);
      return;
    }
    const cuda::AllocationProp properties{.location = {.id = gpu.device}};
    const cuda::AccessDesc access{properties.location};
    CUDA(cuMemAddressReserve, &address, bytes, kPieceBytes, 0, 0);
    for (size_t at = 0; at < bytes; at += kPieceBytes) {
      cuda::Physical piece = 0;
      CUDA(cuMemCreate, &piece, kPieceBytes, &properties, 0);
      CUDA(cuMemMap, address + at, kPieceBytes, 0, piece, 0);
      CUDA(cuMemRelease, piece);
    }
    CUDA(cuMemSetAccess, address, bytes, &access, 1);
  }

  // A copy from pageable memory may return before its bytes are on the GPU.
  void upload(Bytes all) const {
    gpu.make_current();
    for (size_t at = 0; at < bytes; at += piece_bytes) {
      CUDA(cuMemcpyHtoD_v2, address + at, &all[at], piece_bytes);
    }
    CUDA(cuStreamSynchronize, nullptr);
  }

  void download(MutableBytes all) const {
    gpu.make_current();
    for (size_t at = 0; at < bytes; at += piece_bytes) {
      CUDA(cuMemcpyDtoH_v2, &all[at], address + at, piece_bytes);
    }
  }

  Gpu gpu;
  size_t bytes;
  size_t piece_bytes;
  cuda::Address address = 0;
};

}  // namespace braid::gpu_check
