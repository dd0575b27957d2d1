// What the shim needs of a GPU vendor's driver. Each vendor has one file that fills in a GpuDriver.
#pragma once

#include <cstdint>
#include <optional>

#include "transport/base/bytes.h"

namespace braid::shim {

/// The vendor's name for one GPU, as one program uses it. In CUDA it is a context.
using GpuContext = struct OpaqueGpuContext*;

/// A range of GPU memory that the driver made in one piece. No copy may cross its bounds.
struct GpuAllocation {
  uint64_t start;
  uint64_t end;
  GpuContext context;
  bool readable;
  bool writable;
};

/// A queue of copies in one context. Each copy starts when the one before it has finished, and none
/// starts after one has failed. The bytes of one copy arrive in no order.
struct GpuStream {
  GpuContext context;
  void* queue;
  void* marker;
};

/// The calls that return an int return zero, or the vendor's number for an error.
struct GpuDriver {
  static constexpr int kNotYet = -1;

  const char* (*describe)(int error);

  // Any thread may call these, and they leave its state in the driver as it was. All but `find` may
  // wait for the program's kernels.

  /// Nullopt unless the address is in a GPU's memory.
  std::optional<GpuAllocation> (*find)(uint64_t address);
  int (*open)(GpuContext context, GpuStream& stream);
  void (*close)(const GpuStream& stream);
  /// Lets every context copy to and from this host memory without the CPU.
  int (*pin)(GpuContext context, MutableBytes memory);
  void (*unpin)(GpuContext context, MutableBytes memory);

  // Only a copier's thread calls these, and none waits for the GPU. The host memory is pinned.

  /// Makes the calling thread ready for the calls below on this stream.
  int (*use)(const GpuStream& stream);
  int (*store)(const GpuStream& stream, uint64_t address, Bytes source);
  int (*load)(const GpuStream& stream, uint64_t address, MutableBytes target);
  int (*mark)(const GpuStream& stream);
  /// kNotYet until the copies before the last mark have finished. The GPU then sees their effect.
  int (*poll)(const GpuStream& stream);
};

/// Null until the program has loaded the vendor's library, since it has no GPU memory before then.
const GpuDriver* cuda_driver();

}  // namespace braid::shim
