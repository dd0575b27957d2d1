// Memory on the GPUs of the stand-in for CUDA. What should not fail throws.
#pragma once

#include <cstdlib>
#include <stdexcept>

#include "drivers/channel/socket.h"
#include "test/cuda/stand_in.h"
#include "transport/base/bytes.h"

namespace braid::test {

/// While it exists, this process is as if under `braid run --gpu-memory`.
struct GpuMemoryAllowed {
  GpuMemoryAllowed() { setenv(channel::kGpuMemoryVariable, "1", 1); }
  GpuMemoryAllowed(const GpuMemoryAllowed&) = delete;
  GpuMemoryAllowed& operator=(const GpuMemoryAllowed&) = delete;
  ~GpuMemoryAllowed() { unsetenv(channel::kGpuMemoryVariable); }
};

/// Zeroed memory on one GPU.
class GpuBuffer {
 public:
  static constexpr size_t kPieceBytes = 2 << 20;

  /// From cuMemAlloc, or else mapped in pieces by cuMemMap.
  GpuBuffer(int gpu, size_t bytes, bool in_pieces)
      : bytes_(bytes), mapped_bytes_(in_pieces ? (bytes + kPieceBytes - 1) & -kPieceBytes : 0) {
    in_pieces ? map_pieces(gpu) : allocate(gpu);
  }
  GpuBuffer(const GpuBuffer&) = delete;
  GpuBuffer& operator=(const GpuBuffer&) = delete;
  ~GpuBuffer() {
    if (mapped_bytes_ == 0) {
      cuda::cuMemFree_v2(address_);
    } else {
      cuda::cuMemUnmap(address_, mapped_bytes_);
      cuda::cuMemAddressFree(address_, mapped_bytes_);
    }
  }

  uint64_t address() const { return address_; }

  /// What the GPU sees there.
  MutableBytes contents() const { return {stand_in::contents(address_), bytes_}; }

 private:
  static void require(cuda::Result result) {
    if (result != cuda::kSuccess) throw std::runtime_error("the stand-in refused GPU memory");
  }

  void allocate(int gpu) {
    cuda::Context context = nullptr;
    require(cuda::cuDevicePrimaryCtxRetain(&context, gpu));
    require(cuda::cuCtxPushCurrent_v2(context));
    require(cuda::cuMemAlloc_v2(&address_, bytes_));
    require(cuda::cuCtxPopCurrent_v2(&context));
  }

  void map_pieces(int gpu) {
    const cuda::AllocationProp properties{.location = {.id = gpu}};
    const cuda::AccessDesc access{properties.location};
    require(cuda::cuMemAddressReserve(&address_, mapped_bytes_, 0, 0, 0));
    for (size_t at = 0; at < mapped_bytes_; at += kPieceBytes) {
      cuda::Physical piece = 0;
      require(cuda::cuMemCreate(&piece, kPieceBytes, &properties, 0));
      require(cuda::cuMemMap(address_ + at, kPieceBytes, 0, piece, 0));
    }
    require(cuda::cuMemSetAccess(address_, mapped_bytes_, &access, 1));
  }

  const size_t bytes_;
  const size_t mapped_bytes_;  // Zero for memory from cuMemAlloc.
  cuda::Address address_ = 0;
};

}  // namespace braid::test
