// The stand-in's streams and events, and the copies and kernels that wait on them.

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <map>
#include <numeric>
#include <string_view>
#include <thread>
#include <utility>

#include "test/cuda/memory.h"

namespace braid::cuda {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds kLateness{30};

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

struct Streams {
  std::map<Stream, Queue*> queues;
  Address failing = 0;
  std::function<void()> watcher;
  uint64_t copies = 0;
};

Streams& streams = *new Streams;

thread_local uint64_t own_copies = 0;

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
  for (const auto& [stream, each] : streams.queues) {
    if (each->gpu == queue.gpu) each->finished += std::exchange(each->work, {}).size();
  }
  return error;
}

Result enqueue(Stream stream, std::function<Result()> perform) {
  require(streams.queues.contains(stream),
          "work needs a stream that exists and is not the default");
  Queue& queue = *streams.queues[stream];
  if (queue.gpu != current()) return kErrorInvalidHandle;
  queue.work.push_back({Clock::now() + kLateness, std::move(perform)});
  return kSuccess;
}

// CUDA promises no order among the bytes of one copy, so the last word goes first.
void land(uint8_t* target, const uint8_t* source, size_t bytes) {
  const size_t cut = bytes - std::min(bytes, sizeof(uint64_t));
  for (const auto& [from, to] : {std::pair{cut, bytes}, {0, cut}}) {
    std::memcpy(target + from, source + from, to - from);
    if (streams.watcher) streams.watcher();
  }
}

// CUDA does copy across adjacent mappings, but its manual does not say so, and this does not.
Result start_copy(Address address, uint8_t* host, size_t bytes, Stream stream, bool is_store) {
  const Lock lock(driver_mutex());
  if (const Result error = enter()) return error;
  const Allocation* allocation = allocation_of(address, bytes);
  if (allocation == nullptr) return kErrorInvalidValue;
  require(allocation->gpu == current(), "a copy needs the context of its memory's GPU");
  const unsigned needed = is_store ? kMemAccessFlagsProtReadwrite : kMemAccessFlagsProtRead;
  if ((allocation->access & needed) != needed) return kErrorInvalidValue;
  const auto require_pin = [=, gpu = current()] {
    require(is_pinned(host, bytes, gpu),
            "a copy is asynchronous only while its host memory is pinned for its context");
  };
  require_pin();
  ++streams.copies;
  ++own_copies;
  return enqueue(stream, [=] {
    require_pin();
    require(allocation_of(address, bytes) != nullptr, "memory was freed under a copy");
    if (streams.failing - address < bytes) return kErrorIllegalAddress;
    if (is_store) land(stand_in::contents(address), host, bytes);
    if (!is_store) std::memcpy(host, stand_in::contents(address), bytes);
    return kSuccess;
  });
}

}  // namespace

Result cuStreamCreate(Stream* stream, unsigned flags) {
  const Lock lock(driver_mutex());
  if (const Result error = enter()) return error;
  require(flags == kStreamNonBlocking, "a blocking stream waits for the default stream's kernels");
  auto* const queue = new Queue{current()};
  *stream = streams.queues[queue] = queue;
  return kSuccess;
}

Result cuStreamDestroy_v2(Stream stream) {
  const Lock lock(driver_mutex());
  const auto* queue = static_cast<Queue*>(stream);
  require(streams.queues.erase(stream) == 1, "only a stream that exists can be destroyed");
  require(queue->work.empty(), "a stream's work would go on after the stream was destroyed");
  delete queue;
  return kSuccess;
}

Result cuStreamQuery(Stream stream) {
  const Lock lock(driver_mutex());
  Queue& queue = *streams.queues.at(stream);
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
  const Lock lock(driver_mutex());
  if (const Result error = enter()) return error;
  *event = new Marker{current()};
  return kSuccess;
}

Result cuEventDestroy_v2(Event event) {
  delete static_cast<Marker*>(event);
  return kSuccess;
}

Result cuEventRecord(Event event, Stream stream) {
  const Lock lock(driver_mutex());
  Marker& marker = *static_cast<Marker*>(event);
  Queue& queue = *streams.queues.at(stream);
  if (marker.gpu != queue.gpu) return kErrorInvalidHandle;
  marker = {queue.gpu, &queue, queue.finished + queue.work.size()};
  return enter();
}

// An event that was never recorded stands for no work.
Result cuEventQuery(Event event) {
  const Lock lock(driver_mutex());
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
  const Lock lock(driver_mutex());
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

using namespace cuda;

void fail_at(Address address) {
  const Lock lock(driver_mutex());
  streams.failing = address;
}

void watch(std::function<void()> function) {
  const Lock lock(driver_mutex());
  streams.watcher = std::move(function);
}

void reset() {
  const Lock lock(driver_mutex());
  gpus() = {};
  streams.failing = 0;
  set_capturing(false);
  streams.watcher = nullptr;
}

Counts counts() {
  const Lock lock(driver_mutex());
  uint64_t unfinished = 0;
  for (const auto& [stream, queue] : streams.queues) unfinished += queue->work.size();
  return {streams.copies, own_copies, unfinished, streams.queues.size(), pinned_areas()};
}

}  // namespace braid::stand_in
