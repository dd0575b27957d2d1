#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "braid/congestion.h"
#include "transport/base/time.h"

namespace braid {

/// When a hole in a selective acknowledgment is resent (4.6.1).
enum class SackMode : uint8_t {
  kImmediate,
  kAdaptive,  // Immediate, until the network is seen to reorder a flow.
  kDelayed,   // Once it is `reorder_tolerance` of the flow's window below MaxFSN.
  kOff,       // Only after a timeout.
};

/// Messages of up to this size travel in a traffic class of their own.
struct ShortClass {
  uint32_t up_to_bytes = 0;
  uint32_t dscp = 0;
};

/// The settings of a QP that depend on the network between its ends (10.2). docs/configuration.md
/// explains each. The initial values are those of the specification's baseline.
struct Profile {
  std::string name = "baseline";
  const braid_cc_algorithm* algorithm = nullptr;

  // Windows, in packets.
  float epsilon = 1;
  float beta = 0.5;
  float lambda = 1;
  uint32_t qwnd_min = 1;
  uint32_t initial_qwnd = 128;
  uint32_t fwnd_max = 128;
  uint32_t fast_start_burst = 4;
  uint32_t acks_per_window = 4;
  Nanos fast_start_idle{};  // Zero for never.
  bool skip_slow_flows = true;
  bool throttle = false;
  uint32_t fixed_window_bytes = 0;  // Unless zero, both the least and the most that QWND may be.

  // The receiver's rate hint.
  float gamma = 1;
  Nanos omega{};
  uint32_t fwnd_floor = 2;
  bool hint_uses_min_rtt = false;
  uint32_t min_rtt_probes = 0;

  // Flows and planes.
  uint32_t tx_flows = 256;
  uint32_t rx_flows = 256;
  uint32_t average_window = 8;
  uint32_t spraying_flows = 0;
  bool repath_on_mark = false;
  uint32_t timeouts_per_entropy = 1;
  uint32_t timeouts_per_plane = 2;
  Nanos port_debounce = 5ms;
  bool shed_lossy_planes = false;

  // Loss recovery.
  SackMode sack = SackMode::kImmediate;
  float reorder_tolerance = 0.5;
  bool resend_lost_retransmissions = false;
  uint32_t tail_probes = 0;
  bool outage_probes = false;
  Nanos min_probe_delay{};
  Nanos lossless_probe_delay{};
  Nanos default_rtt{};
  Nanos initial_rto{};
  Nanos min_rto{};
  Nanos max_rto = 100ms;
  Nanos rto_offset = 2us;
  uint32_t rto_packets = 1;
  uint32_t linear_timeouts = 4;
  uint32_t max_ack_age = 64;
  uint32_t qp_rtt_shift = 4;
  uint32_t flow_rtt_shift = 3;

  // Messages.
  bool send_last = true;
  Nanos request_timeout{};  // Zero for none.

  // Scheduling.
  std::string_view scheduling = "round-robin";  // The name of one of kPolicies.
  std::vector<ShortClass> short_classes;        // For "shortest-first". By rising size.
  Nanos nic_queue{};                            // For "shortest-first". Zero for no limit.
  bool prompt_worker = false;                   // For whatever drives the engine.

  uint32_t data_dscp = 24;
  uint32_t ack_dscp = 46;
};

/// What a profile must know about the hosts that run it.
struct HostTiming {
  Nanos batching_delay;  // How long a packet or its acknowledgment may wait inside the hosts.
  Nanos min_probe_delay;
  Nanos min_rto;
  Nanos initial_rto;
  Nanos lossless_probe_delay{};  // For a worker that sleeps, and so pays for each timer.
};

/// An engine with no host around it, as in the simulator.
inline constexpr HostTiming kIdealHost{4us, 0us, 40us, 2ms};

inline constexpr std::array<std::string_view, 5> kBuiltinProfiles{"default", "baseline", "latency",
                                                                  "fixed-window", "swift"};

/// Nullopt unless the name is one of kBuiltinProfiles.
std::optional<Profile> builtin_profile(std::string_view name, const HostTiming& host);

}  // namespace braid
