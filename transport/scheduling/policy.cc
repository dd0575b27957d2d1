#include "transport/scheduling/policy.h"

#include <algorithm>
#include <cassert>

namespace braid {

void SchedulingPolicy::wake() {
  FlowSet& flows = in_.flows;
  // In these cases a lane can send although none of its flows is listed as open.
  const bool may_open =
      in_.fast_start.is_active() || flows.outstanding() == 0 || flows.reserved() > 0;
  for (uint32_t i = 0; i < flows.lanes().size(); ++i) {
    Lane& lane = flows.lanes().home_of(i);
    if (!lane.open.empty() || !lane.resending.empty() || (lane.usable && may_open)) schedule(lane);
  }
}

const PolicyKind& policy_of(const Profile& profile) {
  const auto* found = std::ranges::find(kPolicies, profile.scheduling, &PolicyKind::name);
  assert(found != kPolicies.end());
  return **found;
}

}  // namespace braid
