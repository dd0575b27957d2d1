#include "drivers/worker/rate_share.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <span>

namespace braid::device {

uint32_t RateShare::gbps_for(uint32_t worker, uint32_t link_gbps) const {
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

}  // namespace braid::device
