#pragma once

#include "drivers/verbs/context.h"

namespace braid::shim {

struct Cq {
  static Cq& of(ibv_cq* cq) { return *reinterpret_cast<Cq*>(cq); }
  static Cq& of(ibv_cq_ex* cq) { return *reinterpret_cast<Cq*>(cq); }

  ibv_cq& verbs() { return *ibv_cq_ex_to_cq(&extended); }
  channel::CqHeader& header() const { return memory.as<channel::CqHeader>(); }

  bool has_entry(uint32_t position) const {
    return header().entry(position, depth).sequence.load(std::memory_order_acquire) == position + 1;
  }

  /// Takes the next completion, and frees its work requests' places. The caller holds `polling`.
  bool pop(ibv_wc& completion);

  /// Called after a poll that found nothing, without `polling`.
  void give_way();
  void sleep_until_completion(Nanos limit);

  /// Drops the completions of a queue that has been reset or destroyed.
  void discard(uint32_t queue);

  ibv_cq_ex extended{};
  Context* context = nullptr;
  Mapping memory;
  uint32_t depth = 0;

  // Either keeps `memory` in place. A program may arm the CQ while it holds `polling`.
  pthread_mutex_t arming = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_t polling = PTHREAD_MUTEX_INITIALIZER;
  uint32_t consumed = 0;
  ibv_wc current{};  // Between ibv_start_poll and ibv_end_poll.

  // Events given to the program, under the context's `tables`.
  uint32_t completion_events = 0;
  uint32_t async_events = 0;
};

}  // namespace braid::shim
