#pragma once

#include "drivers/shim/verbs/context.h"

namespace braid::shim {

/// The program's end of an `ibv_srq`.
struct Srq {
  static Srq& of(ibv_srq* srq) { return *reinterpret_cast<Srq*>(srq); }

  ibv_srq& verbs() { return base; }
  channel::QueueHeader& header() const { return *reinterpret_cast<channel::QueueHeader*>(memory); }

  ibv_srq base{};
  uint8_t* memory = nullptr;
  DoorbellBit doorbell_bit;
  ibv_qp_cap capacity{};
  channel::QueueLayout layout{capacity};
  pthread_mutex_t posting = PTHREAD_MUTEX_INITIALIZER;
  uint32_t written = 0;
  uint32_t async_events = 0;  // Given to the program, under the context's `tables`.
};

}  // namespace braid::shim
