// The part of CUDA's driver API that the shim uses, so that Braid builds without NVIDIA's headers.
// The functions have the names that libcuda.so.1 exports, and all are in CUDA 11.2 and later.
#pragma once

#include <cstddef>
#include <cstdint>

namespace braid::cuda {

inline constexpr const char* kLibrary = "libcuda.so.1";

using Result = int;
using Address = uint64_t;
using Context = void*;
using Stream = void*;
using Event = void*;

inline constexpr Result kSuccess = 0;
inline constexpr Result kErrorNotReady = 600;

inline constexpr int kPointerAttributeContext = 1;
inline constexpr int kPointerAttributeMemoryType = 2;
inline constexpr int kPointerAttributeIsManaged = 8;
inline constexpr int kPointerAttributeDeviceOrdinal = 9;
inline constexpr int kPointerAttributeAccessFlags = 16;

inline constexpr unsigned kMemorytypeDevice = 2;
inline constexpr unsigned kPointerAttributeAccessFlagNone = 0;
inline constexpr unsigned kPointerAttributeAccessFlagReadwrite = 3;
inline constexpr unsigned kMemhostregisterPortable = 1;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr int kStreamCaptureModeRelaxed = 2;

extern "C" {
Result cuGetErrorName(Result error, const char** name);
Result cuDeviceGet(int* device, int ordinal);
Result cuDevicePrimaryCtxRetain(Context* context, int device);
Result cuCtxSetCurrent(Context context);
Result cuCtxPushCurrent_v2(Context context);
Result cuCtxPopCurrent_v2(Context* context);
Result cuThreadExchangeStreamCaptureMode(int* mode);
Result cuPointerGetAttribute(void* value, int attribute, Address address);
Result cuPointerGetAttributes(unsigned count, int* attributes, void** values, Address address);
Result cuMemGetAddressRange_v2(Address* start, size_t* bytes, Address address);
Result cuMemHostRegister_v2(void* memory, size_t bytes, unsigned flags);
Result cuMemHostUnregister(void* memory);
Result cuStreamCreate(Stream* stream, unsigned flags);
Result cuStreamDestroy_v2(Stream stream);
Result cuEventCreate(Event* event, unsigned flags);
Result cuEventDestroy_v2(Event event);
Result cuEventRecord(Event event, Stream stream);
Result cuEventQuery(Event event);
Result cuMemcpyHtoDAsync_v2(Address target, const void* source, size_t bytes, Stream stream);
Result cuMemcpyDtoHAsync_v2(void* target, Address source, size_t bytes, Stream stream);
}

}  // namespace braid::cuda
