#include "transport/congestion/fair_share.h"

#include <cmath>
#include <numeric>

namespace braid {
namespace {

// Each place in the ranking is offered this part of what the place before is offered. The first is
// offered the whole pool. That overcommits the link on purpose, since the first sender may be busy
// with a shorter message to another host.
constexpr float kNextPlace = 0.5;

}  // namespace

uint32_t FairShare::ranked_share(const Member& sender, uint32_t capacity_gbps,
                                 uint32_t senders) const {
  // A sender within a window of its end has left the ranking, and is offered the whole pool.
  if (!sender.link.linked()) return (capacity_gbps * (ranked_ + 1) + senders - 1) / senders;

  const auto* own = by_urgency_.begin() + *sender.urgency;
  const auto ahead = static_cast<float>(std::accumulate(by_urgency_.begin(), own, 0U));
  const auto tied = static_cast<float>(*own);
  // Tied senders share the places that they cover.
  const float places = (1 - std::pow(kNextPlace, tied)) / (1 - kNextPlace);
  const float part = std::max(std::pow(kNextPlace, ahead) * places / tied,
                              1 / static_cast<float>(kPacketsPerOldest * ranked_));
  const float pool = static_cast<float>(capacity_gbps * ranked_) / static_cast<float>(senders);
  return static_cast<uint32_t>(std::ceil(pool * part));
}

}  // namespace braid
