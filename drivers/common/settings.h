#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "drivers/port/faults/impairment.h"
#include "drivers/port/settings.h"
#include "transport/congestion/profile.h"

namespace braid::device {

enum class Idle : uint8_t { kAdaptive, kSpin };

/// A worker that sleeps, or shares its core, adds far more to a round trip than one that spins.
constexpr HostTiming timing_of(Idle idle) {
  return idle == Idle::kSpin ? HostTiming{100us, 100us, 1ms, 5ms}
                             : HostTiming{200us, 200us, 5ms, 10ms, 1ms};
}

struct PlaneSettings {
  PortSettings port;
  uint32_t gbps = 0;                     // Zero to ask the device.
  std::optional<IpPrefix> plane_prefix;  // With a peer GID's host part: the peer's address here.
  FaultSettings faults;
  uint64_t fault_seed = 1;
};

/// A profile, and the peers that get it unless their program names another.
struct ProfileRule {
  Profile profile;
  std::vector<IpPrefix> destinations;
};

struct DeviceSettings {
  static constexpr int kNodeOfNic = -1;  // As `numa_node`: the node of the first port's NIC.

  /// The DSCPs below that of the default profile's acknowledgments, so that no job delays those.
  static constexpr uint64_t kDscpsBelowAcks = (uint64_t{1} << 46) - 1;

  std::string name;
  Idle idle = Idle::kAdaptive;
  uint32_t workers = 1;
  std::vector<int> cpus;         // One for each worker, or none.
  std::optional<int> numa_node;  // Where the daemon finds `cpus`.
  uint32_t capacity_gbps = 50;   // What one worker can take in.
  Nanos hrnr_backoff = 1ms;
  Nanos brnr_backoff{};  // This and `qp_timeout`, if not zero, override what programs set.
  Nanos qp_timeout{};
  std::bitset<64> allowed_dscps = kDscpsBelowAcks;  // Those that programs may ask for.
  std::string pci_address;                          // Of the first port's NIC, if it has one.
  std::vector<PlaneSettings> planes;
  std::vector<ProfileRule> profiles;  // The first is for peers that no rule names.

  /// The largest QP MTU that fits every plane.
  uint32_t max_mtu() const {
    uint32_t mtu = wire::kMaxMtu;
    for (const PlaneSettings& plane : planes) mtu = std::min(mtu, plane.port.max_qp_mtu());
    return mtu;
  }

  /// The DSCP in a program's traffic class. Nullopt if the DSCP is zero, which asks for nothing,
  /// or is not allowed.
  std::optional<uint8_t> dscp_for(uint8_t traffic_class) const {
    const uint8_t dscp = traffic_class >> 2;
    return dscp != 0 && allowed_dscps[dscp] ? std::optional(dscp) : std::nullopt;
  }

  bool shares_cores() const { return idle == Idle::kAdaptive && cpus.empty(); }
};

}  // namespace braid::device
