#include "test/cuda/contexts.h"

#include <cstdio>
#include <cstdlib>
#include <utility>

namespace braid::cuda {
namespace {

struct Contexts {
  std::recursive_mutex mutex;
  std::array<Gpu, stand_in::kGpus> gpus;
  bool capturing = false;
};

Contexts& contexts = *new Contexts;

thread_local std::array<Gpu*, 8> context_stack;
thread_local size_t context_depth = 0;  // The place of the current context, which may be null.
thread_local int capture_mode = 0;

}  // namespace

std::recursive_mutex& driver_mutex() { return contexts.mutex; }
std::array<Gpu, stand_in::kGpus>& gpus() { return contexts.gpus; }
Gpu* current() { return context_stack.at(context_depth); }

void require(bool holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "the stand-in for CUDA: %s\n", rule);
  abort();
}

Result enter() {
  require(!contexts.capturing || capture_mode == kStreamCaptureModeRelaxed,
          "a call may spoil a capture unless its thread is in relaxed mode");
  return current() == nullptr ? kErrorInvalidContext : current()->sticky_error;
}

Result cuInit(unsigned flags) { return flags == 0 ? kSuccess : kErrorInvalidValue; }

Result cuGetErrorName(Result error, const char** name) {
  *name = error == kErrorInvalidValue     ? "CUDA_ERROR_INVALID_VALUE"
          : error == kErrorIllegalAddress ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                          : nullptr;
  return *name != nullptr ? kSuccess : kErrorInvalidValue;
}

Result cuDeviceGetCount(int* count) {
  *count = stand_in::kGpus;
  return kSuccess;
}

Result cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < stand_in::kGpus ? kSuccess : kErrorInvalidDevice;
}

Result cuDeviceGetName(char* name, int room, int device) {
  snprintf(name, room, "stand-in %d", device);
  return kSuccess;
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  *context = &gpus().at(device);
  return kSuccess;
}

Result cuCtxSetCurrent(Context context) {
  context_stack.at(context_depth) = static_cast<Gpu*>(context);
  return kSuccess;
}

Result cuCtxPushCurrent_v2(Context context) {
  if (context == nullptr) return kErrorInvalidContext;
  ++context_depth;
  return cuCtxSetCurrent(context);
}

Result cuCtxPopCurrent_v2(Context* context) {
  if (current() == nullptr) return kErrorInvalidContext;
  *context = std::exchange(context_stack.at(context_depth), nullptr);
  if (context_depth > 0) --context_depth;
  return kSuccess;
}

Result cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return kSuccess;
}

}  // namespace braid::cuda

namespace braid::stand_in {

using namespace cuda;

void stall(int gpu, bool stalled) {
  const Lock lock(driver_mutex());
  gpus().at(gpu).stalled = stalled;
}

void set_capturing(bool capturing) {
  const Lock lock(driver_mutex());
  contexts.capturing = capturing;
}

}  // namespace braid::stand_in
