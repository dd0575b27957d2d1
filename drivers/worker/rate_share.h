#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "drivers/channel/rings.h"

namespace braid::device {

/// Divides a device's links among its workers' senders. Each engine divides its own part equally,
/// and without this would offer the whole of the links (6.3.1).
class alignas(channel::kCacheLine) RateShare {
 public:
  RateShare(uint32_t workers, uint32_t worker_gbps)
      : workers_(workers), worker_gbps_(worker_gbps) {}

  /// Each worker reports its own count.
  void report(uint32_t worker, uint32_t senders) {
    if (senders_[worker].load(std::memory_order_relaxed) == senders) return;
    senders_[worker].store(senders, std::memory_order_relaxed);
    version_.fetch_add(1, std::memory_order_release);
  }

  /// Changes when any count does.
  uint32_t version() const { return version_.load(std::memory_order_acquire); }

  /// The worker's max-min fair part of the links. Every sender gets the same rate, except that the
  /// senders of a worker at its capacity share that capacity. A worker with no sender counts one.
  uint32_t gbps_for(uint32_t worker, uint32_t link_gbps) const;

 private:
  const uint32_t workers_;
  const uint32_t worker_gbps_;
  std::atomic<uint32_t> version_ = 0;
  std::array<std::atomic<uint32_t>, channel::kMaxWorkers> senders_{};
};

}  // namespace braid::device
