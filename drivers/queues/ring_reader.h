// Reading work requests from a client, which may change them at any moment.
#pragma once

#include <array>
#include <atomic>
#include <cstring>

#include "drivers/channel/rings.h"

namespace braid::device {

using Sges = std::array<Sge, kMaxSges>;

/// What is checked must be our own copy, and the compiler must not go back to the original.
inline void snapshot(void* to, const uint8_t* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

/// The request points into `segments`.
inline ReceiveRequest read_receive(const uint8_t* at, uint32_t max_sges, Sges& sges) {
  channel::ReceiveWqe entry;
  snapshot(&entry, at, sizeof entry);
  const uint32_t count = std::min(entry.count, max_sges);
  snapshot(sges.data(), at + sizeof entry, count * sizeof(Sge));
  return {entry.id, std::span(sges).first(count),
          (entry.flags & channel::ReceiveWqe::kCompletionFenced) != 0};
}

/// How far the daemon has come in one ring. The totals wrap.
struct RingPosition {
  /// The shim never posts beyond the capacity, so a client that does has written the ring itself.
  bool may_advance_to(uint32_t posted, uint32_t capacity) const {
    return posted - taken <= capacity - held();
  }

  uint32_t held() const { return taken - retired; }

  uint32_t taken = 0;
  uint32_t retired = 0;
};

}  // namespace braid::device
