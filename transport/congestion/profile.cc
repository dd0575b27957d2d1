#include "transport/congestion/profile.h"

#include <algorithm>

#include "transport/congestion/algorithms.h"

namespace braid {
namespace {

// After Homa. Acknowledgments move up, to stay ahead of every class of data.
void favour_short_messages(Profile& profile, const HostTiming& host) {
  profile.algorithm = &kGranted;
  profile.scheduling = "shortest-first";
  profile.short_classes = {{4 << 10, 40}, {64 << 10, 32}};
  profile.ack_dscp = 48;
  profile.omega = host.batching_delay / 4;
  profile.nic_queue = host.batching_delay / 4;
  profile.prompt_worker = true;
  profile.lossless_probe_delay = 0ns;
}

void steer_by_delay(Profile& profile) {
  profile.algorithm = &kSwift;
  profile.beta = 0.8;
  profile.lambda = 0.5;
  profile.qp_rtt_shift = 2;
}

}  // namespace

std::optional<Profile> builtin_profile(std::string_view name, const HostTiming& host) {
  Profile profile;
  profile.name = name;
  profile.omega = host.batching_delay;
  profile.default_rtt = 8us + host.batching_delay;
  profile.min_probe_delay = host.min_probe_delay;
  profile.min_rto = host.min_rto;
  profile.initial_rto = host.initial_rto;
  if (name == "baseline") return profile;
  if (std::ranges::count(kBuiltinProfiles, name) == 0) return std::nullopt;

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
  // With bursts this long, more acknowledgments for each window gain nothing.
  if (profile.fast_start_burst >= 16) profile.acks_per_window = 2;
  profile.spraying_flows = 8;
  profile.shed_lossy_planes = true;
  profile.sack = SackMode::kAdaptive;
  profile.resend_lost_retransmissions = true;
  profile.tail_probes = 4;
  profile.lossless_probe_delay = host.lossless_probe_delay;
  profile.outage_probes = true;
  profile.throttle = true;

  if (name == "latency") favour_short_messages(profile, host);
  // After TTPoE, whose hardware has a transmit buffer of this size and no congestion control.
  if (name == "fixed-window") profile.fixed_window_bytes = 1 << 20;
  if (name == "swift") steer_by_delay(profile);
  return profile;
}

}  // namespace braid
