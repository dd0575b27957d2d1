#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>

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
  uint32_t gbps_for(uint32_t worker, uint32_t link_gbps) const {
    std::array<uint64_t, channel::kMaxWorkers> room{};
    const auto counts = std::span(room).first(workers_);
    for (uint32_t each = 0; each < workers_; ++each) {
      counts[each] = senders_[each].load(std::memory_order_relaxed);
    }
    const uint64_t own = counts[worker] = std::max<uint64_t>(counts[worker], 1);
    uint64_t senders = std::reduce(counts.begin(), counts.end());
    uint64_t gbps = link_gbps;

    // The workers with the most senders are the first to be full.
    std::ranges::sort(counts, std::greater());
    for (const uint64_t count : counts) {
      if (count <= own || gbps * count <= worker_gbps_ * senders) break;
      gbps -= worker_gbps_;
      senders -= count;
    }
    return std::min<uint64_t>((gbps * own + senders - 1) / senders, worker_gbps_);
  }

 private:
  const uint32_t workers_;
  const uint32_t worker_gbps_;
  std::atomic<uint32_t> version_ = 0;
  std::array<std::atomic<uint32_t>, channel::kMaxWorkers> senders_{};
};

}  // namespace braid::device
