#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>

#include "drivers/channel/rings.h"
#include "drivers/os/bare/mapping.h"
#include "drivers/shim/common/daemon.h"
#include "drivers/shim/common/event_source.h"
#include "drivers/shim/common/support.h"
#include "drivers/shim/common/worker_signal.h"
#include "drivers/shim/verbs/copier/copier.h"
#include "drivers/shim/verbs/copier/gpu_memory.h"
#include "transport/base/time.h"

namespace braid::shim {

struct Cq;
struct Qp;
struct Srq;

/// Lasts as long as the process, since programs keep the pointer after freeing the list.
struct Device {
  static Device& of(ibv_device* device) { return *reinterpret_cast<Device*>(device); }

  ibv_device verbs;
  channel::DeviceInfo info;
  std::array<char, channel::kMaxSocketPath + 1> socket;
};

/// How a QP or an SRQ tells its worker of new WQEs.
struct DoorbellBit {
  void ring_for_sends() const {
    worker.doorbell->ring(slot);
    worker.wake();
  }
  void ring_for_receives(const channel::QueueHeader& queue) const {
    worker.doorbell->ring(slot);
    worker.wake(queue.receive_wanted.load() != 0);
  }

  WorkerSignal worker;
  uint32_t slot = 0;
};

/// An open device, which an `ibv_context` points into.
struct Context {
  static Context& of(ibv_context* context) {
    return *reinterpret_cast<Context*>(verbs_get_ctx(context));
  }

  const Device& device() const { return Device::of(verbs.context.device); }

  // Each takes a descriptor that came with the daemon's reply, and needs it only the first time.

  /// Null, having said why, when the chunk cannot be mapped.
  uint8_t* find_rings(const channel::RingPlace& place, const Fd& chunk);
  DoorbellBit doorbell_bit_for(uint32_t worker, uint32_t slot, Fd wake);

  /// Returns an errno, having said why.
  int start_copier(uint32_t worker, Fd staging, WorkerSignal signal);

  /// Warns, once in a process, if the vector asks for a traffic class that is not allowed.
  void explain_refused_class(const ibv_ah_attr& vector) const;

  /// A thread may still wait for an event when another closes the device.
  void retain() { references.fetch_add(1); }
  void release() {
    if (references.fetch_sub(1) == 1) Dispose()(this);
  }

  /// A poller sleeps at once in a stream, or with this many sends queued on one QP. The workers
  /// then need the half of a core that a yielding thread would still get.
  static constexpr uint32_t kBulkRequests = 32;

  channel::ClientHeader& header() const { return header_memory.as<channel::ClientHeader>(); }

  /// Changes whenever a worker announces a completion, and whenever the program polls one.
  uint32_t completion_stamp() const {
    return header().pollers.announced.load() + completions.load(std::memory_order_relaxed);
  }

  verbs_context verbs{};
  Daemon daemon;
  Fd header_file;  // Kept open for its lock.
  Mapping header_memory;
  EventSource events;
  uint32_t index = 0;  // The daemon's number for the device.
  uint32_t workers = 0;
  bool shares_cores = false;
  std::atomic<uint32_t> heartbeat = 0;     // As last seen,
  std::atomic<Nanos> alive_at = 0ns;       // and when the daemon was last known to run.
  std::atomic<bool> orphaned = false;      // The daemon has gone, and the shim has taken over.
  std::atomic<Nanos> polled_at = 0ns;      // When the last poll returned, if it found nothing,
  std::atomic<Nanos> waiting_since = 0ns;  // and when that run of polls began.
  std::atomic<bool> in_bulk = false;       // The last completion or post was part of a stream.
  std::atomic<uint32_t> completions = 0;   // Polled so far, where cores are shared.
  std::atomic<bool> has_tags = false;
  std::atomic<bool> closed = false;
  std::atomic<uint32_t> references = 1;

  // Indexed by slot_of(handle), and changed under `tables`. Polling looks a QP up without that
  // lock, which is safe because a QP is removed only after all of its CQEs.
  pthread_mutex_t tables = PTHREAD_MUTEX_INITIALIZER;
  std::array<Cq*, channel::kMaxCqs> cqs;
  std::array<Qp*, channel::kMaxQueues> qps;
  std::array<Srq*, channel::kMaxSrqs> srqs;
  List<EventSource> event_sources;

  GpuMemory gpu_memory;

  // Filled in under `tables` as they are first needed, and kept to the end.
  std::array<Mapping, channel::kMaxRingChunks> ring_chunks;
  std::array<Fd, channel::kMaxWorkers> wakes;
  std::array<Owned<Copier>, channel::kMaxWorkers> copiers;
};

ibv_qp* create_qp_ex(ibv_context* verbs, ibv_qp_init_attr_ex* init);
ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* init);

// Each file fills in its own part of the tables of operations.
void install_queries(verbs_context& verbs);
void install_polling(verbs_context& verbs);
void install_posting(verbs_context& verbs);
void install_extensions(verbs_context& verbs);
void install_refusals(verbs_context& verbs);

/// Blocks until the program has acknowledged as many events as it was given.
template <class Object>
void await_acknowledgments(Object& object, const uint32_t& acknowledged, uint32_t given) {
  const Lock lock(object.mutex);
  while (acknowledged != given) pthread_cond_wait(&object.cond, &object.mutex);
}

template <class Object>
void acknowledge(Object& object, uint32_t& acknowledged, uint32_t count) {
  const Lock lock(object.mutex);
  acknowledged += count;
  pthread_cond_broadcast(&object.cond);
}

}  // namespace braid::shim
