#pragma once

#include "drivers/verbs/context.h"

namespace braid::shim {

struct Cq {
  static Cq& of(ibv_cq* cq) { return *reinterpret_cast<Cq*>(cq); }
  static Cq& of(ibv_cq_ex* cq) { return *reinterpret_cast<Cq*>(cq); }

  ibv_cq& verbs() { return *ibv_cq_ex_to_cq(&extended); }
  channel::CqHeader& header() const { return *reinterpret_cast<channel::CqHeader*>(memory); }
  channel::CqRing& ring(uint32_t worker) const { return header().ring(worker, depth); }

  bool has_entry(uint32_t worker, uint32_t position) const {
    const channel::CqEntry& entry = ring(worker).entry(position, depth);
    return entry.sequence.load(std::memory_order_acquire) == position + 1;
  }

  /// Moves `turn` on to the next ring that has a completion, if any has. The caller holds
  /// `polling`.
  bool find_entry();

  /// Takes the next completion, and frees its work requests' places. The caller holds `polling`.
  bool pop(ibv_wc& completion);

  /// Stores the payload that the entry carries.
  void unload(channel::CqEntry& entry);

  /// The same for every entry whose payload is for that memory. It does not need `polling`.
  void unload_within(uint64_t address, uint64_t length);

  /// Called after a poll that found nothing, without `polling`.
  void give_way();
  void sleep_until_completion(Nanos limit);

  /// Drops the completions of a queue that has been reset or destroyed.
  void discard(uint32_t worker, uint32_t queue);

  ibv_cq_ex extended{};
  Context* context = nullptr;
  uint8_t* memory = nullptr;
  uint32_t depth = 0;
  std::atomic<uint32_t> workers = 0;  // A bit for each that has had a QP on it.

  // Either keeps `memory` in place. A program may arm the CQ while it holds `polling`. Carried
  // payloads are stored under `arming`.
  pthread_mutex_t arming = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_t polling = PTHREAD_MUTEX_INITIALIZER;
  uint32_t turn = 0;  // The worker whose ring was read last.
  std::array<uint32_t, channel::kMaxWorkers> consumed{};
  ibv_wc current{};  // Between ibv_start_poll and ibv_end_poll.

  // Events given to the program, under the context's `tables`.
  uint32_t completion_events = 0;
  uint32_t async_events = 0;
};

}  // namespace braid::shim
