// The GpuDriver for NVIDIA's GPUs.

#include <dlfcn.h>

#include <array>

#include "drivers/os/bare/cuda_api.h"
#include "drivers/shim/common/refusal.h"
#include "drivers/shim/common/support.h"
#include "drivers/shim/verbs/gpu/driver.h"

namespace braid::shim {
namespace {

using namespace cuda;

/// The library's functions, each under its own name.
struct Functions {
  void* library;
  const char* missing = nullptr;  // The name of one that the library lacks.

  void* look_up(const char* name) {
    void* const function = dlsym(library, name);
    if (function == nullptr) missing = name;
    return function;
  }

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name that is being declared.
#define FUNCTION(f) decltype(&cuda::f) f = reinterpret_cast<decltype(&cuda::f)>(look_up(#f))
  FUNCTION(cuGetErrorName);
  FUNCTION(cuDeviceGet);
  FUNCTION(cuDevicePrimaryCtxRetain);
  FUNCTION(cuCtxSetCurrent);
  FUNCTION(cuCtxPushCurrent_v2);
  FUNCTION(cuCtxPopCurrent_v2);
  FUNCTION(cuThreadExchangeStreamCaptureMode);
  FUNCTION(cuPointerGetAttribute);
  FUNCTION(cuPointerGetAttributes);
  FUNCTION(cuMemGetAddressRange_v2);
  FUNCTION(cuMemHostRegister_v2);
  FUNCTION(cuMemHostUnregister);
  FUNCTION(cuStreamCreate);
  FUNCTION(cuStreamDestroy_v2);
  FUNCTION(cuEventCreate);
  FUNCTION(cuEventDestroy_v2);
  FUNCTION(cuEventRecord);
  FUNCTION(cuEventQuery);
  FUNCTION(cuMemcpyHtoDAsync_v2);
  FUNCTION(cuMemcpyDtoHAsync_v2);
#undef FUNCTION
};

pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
std::optional<Functions> api;  // Set once, under `loading`, before the driver is handed out.

[[gnu::constructor]] void guard_forks() { lock_across_forks<loading>(); }

/// Makes a context current in one of the program's threads for a while. Relaxed mode lets the
/// thread call the driver without spoiling a graph that the program is capturing.
class Visit {
 public:
  explicit Visit(GpuContext context) {
    api->cuThreadExchangeStreamCaptureMode(&mode_);
    error_ = api->cuCtxPushCurrent_v2(context);
  }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() {
    cuda::Context popped = nullptr;
    if (error_ == kSuccess) api->cuCtxPopCurrent_v2(&popped);
    api->cuThreadExchangeStreamCaptureMode(&mode_);
  }

  Result error() const { return error_; }

 private:
  int mode_ = kStreamCaptureModeRelaxed;
  Result error_;
};

const char* describe(int error) {
  const char* name = nullptr;
  return api->cuGetErrorName(error, &name) == kSuccess ? name : "an unknown CUDA error";
}

// Memory from cuMemCreate or from a pool belongs to no context, so its device's primary context
// makes the copies. That context is never released, because the program may be relying on it too.
cuda::Context primary_context(int ordinal) {
  int device = 0;
  cuda::Context context = nullptr;
  if (api->cuDeviceGet(&device, ordinal) != kSuccess) return nullptr;
  return api->cuDevicePrimaryCtxRetain(&context, device) == kSuccess ? context : nullptr;
}

// Null for host memory, and for managed memory, which the CPU can reach.
GpuContext context_for(uint64_t address) {
  unsigned type = 0;
  unsigned is_managed = 0;
  int ordinal = 0;
  cuda::Context owner = nullptr;
  std::array names{kPointerAttributeMemoryType, kPointerAttributeIsManaged,
                   kPointerAttributeDeviceOrdinal, kPointerAttributeContext};
  std::array<void*, names.size()> values{&type, &is_managed, &ordinal, static_cast<void*>(&owner)};
  if (api->cuPointerGetAttributes(names.size(), names.data(), values.data(), address) != kSuccess ||
      type != kMemorytypeDevice || is_managed != 0) {
    return nullptr;
  }
  return static_cast<GpuContext>(owner != nullptr ? owner : primary_context(ordinal));
}

std::optional<GpuAllocation> find(uint64_t address) {
  const GpuContext context = context_for(address);
  if (context == nullptr) return std::nullopt;
  const Visit visit(context);
  Address start = 0;
  size_t bytes = 0;
  if (visit.error() != kSuccess ||
      api->cuMemGetAddressRange_v2(&start, &bytes, address) != kSuccess) {
    return std::nullopt;
  }
  unsigned access = kPointerAttributeAccessFlagReadwrite;  // It stays so if the call fails.
  api->cuPointerGetAttribute(&access, kPointerAttributeAccessFlags, address);
  return GpuAllocation{start, start + bytes, context, access != kPointerAttributeAccessFlagNone,
                       access == kPointerAttributeAccessFlagReadwrite};
}

// The stream is non-blocking, so that its copies do not wait for kernels on the default stream.
int open(GpuContext context, GpuStream& stream) {
  const Visit visit(context);
  if (visit.error() != kSuccess) return visit.error();
  GpuStream made{context};
  if (const Result error = api->cuStreamCreate(&made.queue, kStreamNonBlocking)) return error;
  if (const Result error = api->cuEventCreate(&made.marker, kEventDisableTiming)) {
    api->cuStreamDestroy_v2(made.queue);
    return error;
  }
  stream = made;
  return kSuccess;
}

void close(const GpuStream& stream) {
  const Visit visit(stream.context);
  if (visit.error() != kSuccess) return;
  api->cuEventDestroy_v2(stream.marker);
  api->cuStreamDestroy_v2(stream.queue);
}

int pin(GpuContext context, MutableBytes memory) {
  const Visit visit(context);
  if (visit.error() != kSuccess) return visit.error();
  return api->cuMemHostRegister_v2(memory.data(), memory.size(), kMemhostregisterPortable);
}

void unpin(GpuContext context, MutableBytes memory) {
  const Visit visit(context);
  if (visit.error() == kSuccess) api->cuMemHostUnregister(memory.data());
}

int use(const GpuStream& stream) {
  int mode = kStreamCaptureModeRelaxed;
  api->cuThreadExchangeStreamCaptureMode(&mode);
  return api->cuCtxSetCurrent(stream.context);
}

int store(const GpuStream& stream, uint64_t address, Bytes source) {
  return api->cuMemcpyHtoDAsync_v2(address, source.data(), source.size(), stream.queue);
}

int load(const GpuStream& stream, uint64_t address, MutableBytes target) {
  return api->cuMemcpyDtoHAsync_v2(target.data(), address, target.size(), stream.queue);
}

int mark(const GpuStream& stream) { return api->cuEventRecord(stream.marker, stream.queue); }

int poll(const GpuStream& stream) {
  const Result result = api->cuEventQuery(stream.marker);
  return result == kErrorNotReady ? GpuDriver::kNotYet : result;
}

constexpr GpuDriver kDriver{describe, find, open, close, pin, unpin, use, store, load, mark, poll};

}  // namespace

const GpuDriver* cuda_driver() {
  const Lock lock(loading);
  if (!api) {
    void* const library = dlopen(kLibrary, RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) return nullptr;
    api = Functions{library};
  }
  if (api->missing == nullptr) return &kDriver;
  refuse(ENOSYS, "%s has no %s, so GPU memory cannot be registered; upgrade NVIDIA's driver",
         kLibrary, api->missing);
  return nullptr;
}

}  // namespace braid::shim
