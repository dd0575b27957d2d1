#include "transport/congestion/profile.h"

#include <algorithm>

#include "transport/congestion/loss_aware.h"

namespace braid {

std::optional<Profile> builtin_profile(std::string_view name, const HostTiming& host) {
  Profile profile;
  profile.name = name;
  profile.omega = host.batching_delay;
  profile.default_rtt = 8us + host.batching_delay;
  profile.min_probe_delay = host.min_probe_delay;
  profile.min_rto = host.min_rto;
  profile.initial_rto = host.initial_rto;
  if (name == "baseline") return profile;
  if (name != "default") return std::nullopt;

  profile.algorithm = &kLossAware;
  profile.hint_uses_min_rtt = true;
  profile.min_rtt_probes = 4;
  profile.fwnd_floor = 0;
  profile.repath_on_mark = true;
  // Most of a batching host's window is in its own queues. Spread thinly, every packet of a burst
  // would be on a different flow and need its own acknowledgment.
  profile.average_window =
      std::clamp<uint32_t>(host.batching_delay / 3125ns, profile.average_window, 32);
  profile.fast_start_burst = profile.average_window / 2;
  profile.spraying_flows = 8;
  profile.shed_lossy_planes = true;
  profile.sack = SackMode::kAdaptive;
  profile.resend_lost_retransmissions = true;
  profile.tail_probes = 4;
  return profile;
}

}  // namespace braid
