// The rest of CUDA's driver API that the check needs, beyond what the shim uses.
#pragma once

#include "drivers/os/bare/cuda_api.h"

namespace braid::cuda {

using Module = void*;
using Function = void*;
using Physical = uint64_t;  // A CUmemGenericAllocationHandle.

inline constexpr int kMemAllocationTypePinned = 1;
inline constexpr int kMemLocationTypeDevice = 1;
inline constexpr unsigned kMemAccessFlagsProtRead = 1;
inline constexpr unsigned kMemAccessFlagsProtReadwrite = 3;

struct Location {
  int type = kMemLocationTypeDevice;
  int id = 0;
};

struct AllocationProp {
  int type = kMemAllocationTypePinned;
  int handle_types = 0;
  Location location;
  void* windows_attributes = nullptr;
  uint64_t flags = 0;
};

struct AccessDesc {
  Location location;
  unsigned flags = kMemAccessFlagsProtReadwrite;
};

extern "C" {
Result cuInit(unsigned flags);
Result cuDeviceGetCount(int* count);
Result cuDeviceGetName(char* name, int room, int device);
Result cuMemAlloc_v2(Address* address, size_t bytes);
Result cuMemFree_v2(Address address);
Result cuMemHostAlloc(void** memory, size_t bytes, unsigned flags);
Result cuMemAddressReserve(Address* address, size_t bytes, size_t alignment, Address wanted,
                           uint64_t flags);
Result cuMemAddressFree(Address address, size_t bytes);
Result cuMemCreate(Physical* memory, size_t bytes, const AllocationProp* properties,
                   uint64_t flags);
Result cuMemRelease(Physical memory);
Result cuMemMap(Address address, size_t bytes, size_t offset, Physical memory, uint64_t flags);
Result cuMemUnmap(Address address, size_t bytes);
Result cuMemSetAccess(Address address, size_t bytes, const AccessDesc* access, size_t count);
Result cuMemcpyHtoD_v2(Address target, const void* source, size_t bytes);
Result cuMemcpyDtoH_v2(void* target, Address source, size_t bytes);
Result cuStreamQuery(Stream stream);
Result cuStreamSynchronize(Stream stream);
Result cuModuleLoadData(Module* module, const void* image);
Result cuModuleGetFunction(Function* function, Module module, const char* name);
Result cuLaunchKernel(Function function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads_x, unsigned threads_y, unsigned threads_z,
                      unsigned shared_bytes, Stream stream, void** parameters, void** extra);
}

}  // namespace braid::cuda
