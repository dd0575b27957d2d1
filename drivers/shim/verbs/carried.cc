// Short payloads that come in their completions, and are stored when those are polled. A
// program must ask for this, and promises in return to leave such a buffer to its one request.

#include <sys/mman.h>

#include "drivers/shim/verbs/cq.h"
#include "drivers/shim/verbs/qp.h"

namespace braid::shim {
namespace {

void store_payload(channel::Cqe& entry) {
  std::memcpy(reinterpret_cast<void*>(entry.address), entry.payload.data(),
              entry.carried_bytes.load(std::memory_order_relaxed));
  entry.carried_bytes.store(0, std::memory_order_release);
}

// Programs do unmap memory before they deregister it.
bool is_mapped(uint64_t address, uint32_t bytes) {
  const uint64_t in_page = address % getpagesize();
  return msync(reinterpret_cast<void*>(address - in_page), in_page + bytes, MS_ASYNC) == 0;
}

}  // namespace

void Cq::unload(channel::Cqe& entry) {
  const Lock lock(arming);
  store_payload(entry);
}

// A poller may pass us, but not an entry with a payload. So one that is still ahead of it is
// stable.
void Cq::unload_within(uint64_t address, uint64_t length) {
  const NoCancellation no_cancellation;
  const Lock lock(arming);
  for (uint32_t left = workers; left != 0; left &= left - 1) {
    const uint32_t worker = std::countr_zero(left);
    channel::CqRing& own = ring(worker);
    for (uint32_t position = own.consumed;; ++position) {
      const bool present = has_entry(worker, position);
      channel::Cqe& entry = own.entry(position, depth);
      const uint32_t bytes = entry.carried_bytes.load(std::memory_order_acquire);
      if (static_cast<int32_t>(own.consumed - position) > 0) continue;
      if (!present) break;
      if (bytes == 0 || entry.address - address >= length) continue;
      if (!is_mapped(entry.address, bytes)) entry.carried_bytes = 0;
      store_payload(entry);
    }
  }
}

void Context::unload_within(uint64_t address, uint64_t length) {
  const Lock lock(tables);
  for (Cq* cq : std::span(cqs).first(cq_slots)) {
    if (cq != nullptr) cq->unload_within(address, length);
  }
}

// What follows a fence may send what an earlier read has fetched, so that must be in memory.
void Qp::stop_carrying() {
  carries_responses = false;
  const uint32_t published = header().sends_posted.load(std::memory_order_relaxed);
  for (uint32_t position = published; position != sends.written; ++position) {
    send_entry(position).flags &= ~channel::SendWqe::kMayCarry;
  }
  if (!has_asked_to_carry || sends.retired.load() == published) return;
  context->daemon.call(channel::StopCarrying{verbs().handle});
  Cq::of(verbs().send_cq).unload_within(0, UINT64_MAX);
}

}  // namespace braid::shim
