// The rules are those of the comments in cuda.h of CUDA 13.2, except where one says otherwise.

#include "test/cuda/stand_in.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <numeric>
#include <string_view>
#include <thread>
#include <utility>

namespace braid::cuda {
namespace {

using Clock = std::chrono::steady_clock;
using Lock = std::scoped_lock<std::recursive_mutex>;

constexpr Result kErrorInvalidValue = 1;
constexpr Result kErrorOutOfMemory = 2;
constexpr Result kErrorInvalidDevice = 101;
constexpr Result kErrorInvalidContext = 201;
constexpr Result kErrorInvalidHandle = 400;
constexpr Result kErrorNotFound = 500;
constexpr Result kErrorIllegalAddress = 700;
constexpr Result kErrorHostMemoryAlreadyRegistered = 712;
constexpr Result kErrorHostMemoryNotRegistered = 713;

constexpr size_t kGranularity = 2 << 20;
constexpr std::chrono::microseconds kLateness{30};

struct Gpu {  // And its primary context, which is its only one.
  bool stalled = false;
  Result sticky_error = kSuccess;
};

struct Reservation {
  size_t bytes;
  uint8_t* contents;
};

struct Allocation {
  size_t bytes;
  Gpu* gpu;
  bool has_context;  // Memory from cuMemCreate has none.
  unsigned access;
};

struct Pin {
  size_t bytes;
  Gpu* only_for;  // Null if it is portable.
};

struct Work {
  Clock::time_point due;
  std::function<Result()> perform;  // A kernel that is still running returns kErrorNotReady.
};

struct Queue {
  Gpu* gpu;
  std::deque<Work> work;
  uint64_t finished = 0;
};

struct Marker {
  Gpu* gpu;
  Queue* queue = nullptr;
  uint64_t position = 0;
};

struct Driver {
  std::recursive_mutex mutex;
  std::array<Gpu, stand_in::kGpus> gpus;
  std::map<Address, Reservation> reservations;
  std::map<Address, Allocation> allocations;
  std::map<Address, Pin> pins;
  std::map<Stream, Queue*> queues;
  Address failing = 0;
  bool capturing = false;
  std::function<void()> watcher;
  uint64_t copies = 0;
};

Driver& driver = *new Driver;  // A copier's thread may still call while the process exits.

thread_local std::array<Gpu*, 8> context_stack;
thread_local size_t context_depth = 0;  // The place of the current context, which may be null.
thread_local int capture_mode = 0;
thread_local uint64_t own_copies = 0;

Gpu* current() { return context_stack.at(context_depth); }

void require(bool holds, const char* rule) {
  if (holds) return;
  fprintf(stderr, "the stand-in for CUDA: %s\n", rule);
  abort();
}

/// The error that any call which needs a context begins with.
Result enter() {
  require(!driver.capturing || capture_mode == kStreamCaptureModeRelaxed,
          "a call may spoil a capture unless its thread is in relaxed mode");
  return current() == nullptr ? kErrorInvalidContext : current()->sticky_error;
}

/// The entry that holds all of the range, or null.
template <class Map>
typename Map::value_type* holder_of(Map& map, Address address, size_t bytes = 1) {
  auto found = map.upper_bound(address);
  if (found == map.begin()) return nullptr;
  --found;
  return address + bytes <= found->first + found->second.bytes ? &*found : nullptr;
}

/// Does what is due of the queue's work, in order, up to `position`. A failure drops all the
/// work of its context.
Result advance(Queue& queue, uint64_t position) {
  Result& error = queue.gpu->sticky_error;
  while (error == kSuccess && queue.finished < position) {
    if (queue.gpu->stalled || Clock::now() < queue.work.front().due) return kErrorNotReady;
    const Result result = queue.work.front().perform();
    if (result == kErrorNotReady) return result;
    error = result;
    queue.work.pop_front();
    ++queue.finished;
  }
  if (error == kSuccess) return kSuccess;
  for (const auto& [stream, each] : driver.queues) {
    if (each->gpu == queue.gpu) each->finished += std::exchange(each->work, {}).size();
  }
  return error;
}

Result enqueue(Stream stream, std::function<Result()> perform) {
  require(driver.queues.contains(stream), "work needs a stream that exists and is not the default");
  Queue& queue = *driver.queues[stream];
  if (queue.gpu != current()) return kErrorInvalidHandle;
  queue.work.push_back({Clock::now() + kLateness, std::move(perform)});
  return kSuccess;
}

// CUDA promises no order among the bytes of one copy, so the last word goes first.
void land(uint8_t* target, const uint8_t* source, size_t bytes) {
  const size_t cut = bytes - std::min(bytes, sizeof(uint64_t));
  for (const auto& [from, to] : {std::pair{cut, bytes}, {0, cut}}) {
    std::memcpy(target + from, source + from, to - from);
    if (driver.watcher) driver.watcher();
  }
}

// CUDA does copy across adjacent mappings, but its manual does not say so, and this does not.
Result start_copy(Address address, uint8_t* host, size_t bytes, Stream stream, bool is_store) {
  const Lock lock(driver.mutex);
  if (const Result error = enter()) return error;
  const auto* allocation = holder_of(driver.allocations, address, bytes);
  if (allocation == nullptr) return kErrorInvalidValue;
  require(allocation->second.gpu == current(), "a copy needs the context of its memory's GPU");
  const unsigned needed = is_store ? kMemAccessFlagsProtReadwrite : kMemAccessFlagsProtRead;
  if ((allocation->second.access & needed) != needed) return kErrorInvalidValue;
  const auto require_pin = [=, gpu = current()] {
    const auto* pin = holder_of(driver.pins, reinterpret_cast<Address>(host), bytes);
    require(pin != nullptr && (pin->second.only_for == nullptr || pin->second.only_for == gpu),
            "a copy is asynchronous only while its host memory is pinned for its context");
  };
  require_pin();
  ++driver.copies;
  ++own_copies;
  return enqueue(stream, [=] {
    require_pin();
    require(holder_of(driver.allocations, address, bytes), "memory was freed under a copy");
    if (driver.failing - address < bytes) return kErrorIllegalAddress;
    if (is_store) land(stand_in::contents(address), host, bytes);
    if (!is_store) std::memcpy(host, stand_in::contents(address), bytes);
    return kSuccess;
  });
}

}  // namespace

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
  *context = &driver.gpus.at(device);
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

// The bytes are kept behind the addresses that stand for them.
Result cuMemAddressReserve(Address* address, size_t bytes, size_t /*alignment*/, Address /*wanted*/,
                           uint64_t /*flags*/) {
  const Lock lock(driver.mutex);
  if (bytes == 0 || bytes % 4096 != 0) return kErrorInvalidValue;
  void* const area = mmap(nullptr, 2 * bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED) return kErrorOutOfMemory;
  uint8_t* const contents = static_cast<uint8_t*>(area) + bytes;
  mprotect(contents, bytes, PROT_READ | PROT_WRITE);
  *address = reinterpret_cast<Address>(area);
  driver.reservations[*address] = {bytes, contents};
  return kSuccess;
}

Result cuMemAddressFree(Address address, size_t bytes) {
  const Lock lock(driver.mutex);
  if (driver.reservations.erase(address) == 0) return kErrorInvalidValue;
  munmap(reinterpret_cast<void*>(address), 2 * bytes);
  return kSuccess;
}

Result cuMemAlloc_v2(Address* address, size_t bytes) {
  const Lock lock(driver.mutex);
  if (const Result error = enter()) return error;
  if (const Result error = cuMemAddressReserve(address, (bytes + 4095) & ~4095UL, 0, 0, 0)) {
    return error;
  }
  driver.allocations[*address] = {bytes, current(), true, kMemAccessFlagsProtReadwrite};
  return kSuccess;
}

Result cuMemFree_v2(Address address) {
  const Lock lock(driver.mutex);
  if (driver.allocations.erase(address) == 0) return kErrorInvalidValue;
  return cuMemAddressFree(address, driver.reservations.at(address).bytes);
}

Result cuMemCreate(Physical* memory, size_t bytes, const AllocationProp* properties,
                   uint64_t /*flags*/) {
  *memory = properties->location.id;
  return bytes % kGranularity == 0 ? kSuccess : kErrorInvalidValue;
}

Result cuMemRelease(Physical /*memory*/) { return kSuccess; }

// A new mapping allows no access.
Result cuMemMap(Address address, size_t bytes, size_t offset, Physical memory, uint64_t /*flags*/) {
  const Lock lock(driver.mutex);
  if (offset != 0 || bytes % kGranularity != 0 || holder_of(driver.allocations, address) ||
      !holder_of(driver.reservations, address, bytes)) {
    return kErrorInvalidValue;
  }
  driver.allocations[address] = {bytes, &driver.gpus.at(memory), false, 0};
  return kSuccess;
}

Result cuMemUnmap(Address address, size_t bytes) {
  const Lock lock(driver.mutex);
  auto& all = driver.allocations;
  all.erase(all.lower_bound(address), all.lower_bound(address + bytes));
  return kSuccess;
}

Result cuMemSetAccess(Address address, size_t bytes, const AccessDesc* access, size_t count) {
  const Lock lock(driver.mutex);
  for (const Address end = address + bytes; address < end;) {
    const auto found = driver.allocations.find(address);
    if (found == driver.allocations.end() || count != 1) return kErrorInvalidValue;
    if (found->second.gpu == &driver.gpus.at(access->location.id)) {
      found->second.access = access->flags;
    }
    address += found->second.bytes;
  }
  return kSuccess;
}

Result cuPointerGetAttribute(void* value, int attribute, Address address) {
  const Lock lock(driver.mutex);
  const auto* found = holder_of(driver.allocations, address);
  if (found == nullptr) return kErrorInvalidValue;
  const Allocation& allocation = found->second;
  auto& number = *static_cast<unsigned*>(value);
  switch (attribute) {
    case kPointerAttributeContext:
      *static_cast<Context*>(value) = allocation.has_context ? allocation.gpu : nullptr;
      return kSuccess;
    case kPointerAttributeMemoryType:
      number = kMemorytypeDevice;
      return kSuccess;
    case kPointerAttributeIsManaged:
      number = 0;
      return kSuccess;
    case kPointerAttributeDeviceOrdinal:
      number = allocation.gpu - driver.gpus.data();
      return kSuccess;
    case kPointerAttributeAccessFlags:  // Those of the current context's GPU.
      number = allocation.gpu == current() ? allocation.access : kPointerAttributeAccessFlagNone;
      return kSuccess;
    default:
      return kErrorInvalidValue;
  }
}

// For an address that is not CUDA's it succeeds, with null values.
Result cuPointerGetAttributes(unsigned count, int* attributes, void** values, Address address) {
  for (unsigned at = 0; at < count; ++at) {
    if (attributes[at] == kPointerAttributeAccessFlags) return kErrorInvalidValue;
    std::memset(values[at], 0,
                attributes[at] == kPointerAttributeContext ? sizeof(Context) : sizeof(int));
    cuPointerGetAttribute(values[at], attributes[at], address);
  }
  return kSuccess;
}

// Inside a reservation it gives one mapping, which NCCL's ncclCuMemGetAddressRange relies on too.
Result cuMemGetAddressRange_v2(Address* start, size_t* bytes, Address address) {
  const Lock lock(driver.mutex);
  if (const Result error = enter()) return error;
  const auto* found = holder_of(driver.allocations, address);
  if (found == nullptr) return kErrorNotFound;
  *start = found->first;
  *bytes = found->second.bytes;
  return kSuccess;
}

Result cuMemHostRegister_v2(void* memory, size_t bytes, unsigned flags) {
  const Lock lock(driver.mutex);
  if (const Result error = enter()) return error;
  const auto address = reinterpret_cast<Address>(memory);
  if (holder_of(driver.pins, address)) return kErrorHostMemoryAlreadyRegistered;
  driver.pins[address] = {bytes, (flags & kMemhostregisterPortable) != 0 ? nullptr : current()};
  return kSuccess;
}

Result cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return *memory != MAP_FAILED ? cuMemHostRegister_v2(*memory, bytes, flags) : kErrorOutOfMemory;
}

Result cuMemHostUnregister(void* memory) {
  const Lock lock(driver.mutex);
  if (enter() == kErrorInvalidContext) return kErrorInvalidContext;
  const bool was_pinned = driver.pins.erase(reinterpret_cast<Address>(memory)) == 1;
  return was_pinned ? kSuccess : kErrorHostMemoryNotRegistered;
}

Result cuStreamCreate(Stream* stream, unsigned flags) {
  const Lock lock(driver.mutex);
  if (const Result error = enter()) return error;
  require(flags == kStreamNonBlocking, "a blocking stream waits for the default stream's kernels");
  auto* const queue = new Queue{current()};
  *stream = driver.queues[queue] = queue;
  return kSuccess;
}

Result cuStreamDestroy_v2(Stream stream) {
  const Lock lock(driver.mutex);
  const auto* queue = static_cast<Queue*>(stream);
  require(driver.queues.erase(stream) == 1, "only a stream that exists can be destroyed");
  require(queue->work.empty(), "a stream's work would go on after the stream was destroyed");
  delete queue;
  return kSuccess;
}

Result cuStreamQuery(Stream stream) {
  const Lock lock(driver.mutex);
  Queue& queue = *driver.queues.at(stream);
  return advance(queue, queue.finished + queue.work.size());
}

// The default stream never has work here.
Result cuStreamSynchronize(Stream stream) {
  Result result = kSuccess;
  while (stream != nullptr && (result = cuStreamQuery(stream)) == kErrorNotReady) {
    std::this_thread::yield();
  }
  return result;
}

Result cuEventCreate(Event* event, unsigned /*flags*/) {
  const Lock lock(driver.mutex);
  if (const Result error = enter()) return error;
  *event = new Marker{current()};
  return kSuccess;
}

Result cuEventDestroy_v2(Event event) {
  delete static_cast<Marker*>(event);
  return kSuccess;
}

Result cuEventRecord(Event event, Stream stream) {
  const Lock lock(driver.mutex);
  Marker& marker = *static_cast<Marker*>(event);
  Queue& queue = *driver.queues.at(stream);
  if (marker.gpu != queue.gpu) return kErrorInvalidHandle;
  marker = {queue.gpu, &queue, queue.finished + queue.work.size()};
  return enter();
}

// An event that was never recorded stands for no work.
Result cuEventQuery(Event event) {
  const Lock lock(driver.mutex);
  if (enter() == kErrorInvalidContext) return kErrorInvalidContext;
  const Marker& marker = *static_cast<Marker*>(event);
  return marker.queue != nullptr ? advance(*marker.queue, marker.position) : kSuccess;
}

Result cuMemcpyHtoDAsync_v2(Address target, const void* source, size_t bytes, Stream stream) {
  return start_copy(target, static_cast<uint8_t*>(const_cast<void*>(source)), bytes, stream, true);
}

Result cuMemcpyDtoHAsync_v2(void* target, Address source, size_t bytes, Stream stream) {
  return start_copy(source, static_cast<uint8_t*>(target), bytes, stream, false);
}

Result cuMemcpyHtoD_v2(Address target, const void* source, size_t bytes) {
  const Lock lock(driver.mutex);
  if (const Result error = enter()) return error;
  if (!holder_of(driver.allocations, target, bytes)) return kErrorInvalidValue;
  std::memcpy(stand_in::contents(target), source, bytes);
  return kSuccess;
}

Result cuMemcpyDtoH_v2(void* target, Address source, size_t bytes) {
  const Lock lock(driver.mutex);
  if (const Result error = enter()) return error;
  if (!holder_of(driver.allocations, source, bytes)) return kErrorInvalidValue;
  std::memcpy(target, stand_in::contents(source), bytes);
  return kSuccess;
}

Result cuModuleLoadData(Module* module, const void* image) {
  *module = const_cast<void*>(image);
  return kSuccess;
}

// It runs no PTX, and imitates the one kernel that perf/gpu_memory has.
Result cuModuleGetFunction(Function* function, Module module, const char* name) {
  *function = module;
  const bool found = std::strstr(static_cast<const char*>(module), name) != nullptr;
  return found && std::string_view(name) == "sum_after_flag" ? kSuccess : kErrorNotFound;
}

Result cuLaunchKernel(Function /*function*/, unsigned /*blocks_x*/, unsigned /*blocks_y*/,
                      unsigned /*blocks_z*/, unsigned /*threads_x*/, unsigned /*threads_y*/,
                      unsigned /*threads_z*/, unsigned /*shared_bytes*/, Stream stream,
                      void** parameters, void** /*extra*/) {
  const Lock lock(driver.mutex);
  if (const Result error = enter()) return error;
  const auto words_at = [&](size_t parameter) {
    const Address address = *static_cast<Address*>(parameters[parameter]);
    return reinterpret_cast<uint64_t*>(stand_in::contents(address));
  };
  return enqueue(stream, [flag = words_at(0), first = words_at(1), end = words_at(2)] {
    if (flag[0] == 0) return kErrorNotReady;
    flag[1] = std::accumulate(first, end, uint64_t{0});
    return kSuccess;
  });
}

}  // namespace braid::cuda

namespace braid::stand_in {

using cuda::driver;
using cuda::Lock;

uint8_t* contents(cuda::Address address) {
  const Lock lock(driver.mutex);
  const auto* found = cuda::holder_of(driver.reservations, address);
  cuda::require(found != nullptr, "an address is not a GPU's");
  return found->second.contents + (address - found->first);
}

void stall(int gpu, bool stalled) {
  const Lock lock(driver.mutex);
  driver.gpus.at(gpu).stalled = stalled;
}

void fail_at(cuda::Address address) {
  const Lock lock(driver.mutex);
  driver.failing = address;
}

void set_capturing(bool capturing) {
  const Lock lock(driver.mutex);
  driver.capturing = capturing;
}

void watch(std::function<void()> function) {
  const Lock lock(driver.mutex);
  driver.watcher = std::move(function);
}

void reset() {
  const Lock lock(driver.mutex);
  driver.gpus = {};
  driver.failing = 0;
  driver.capturing = false;
  driver.watcher = nullptr;
}

Counts counts() {
  const Lock lock(driver.mutex);
  uint64_t unfinished = 0;
  for (const auto& [stream, queue] : driver.queues) unfinished += queue->work.size();
  return {driver.copies, cuda::own_copies, unfinished, driver.queues.size(), driver.pins.size()};
}

}  // namespace braid::stand_in
