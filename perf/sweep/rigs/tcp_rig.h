#pragma once

#include <string>
#include <vector>

#include "perf/sweep/rigs/pair.h"

namespace braid::sweep {

/// Kernel TCP on a veth pair between two network namespaces, each of which drops some of what
/// arrives. They need no privilege, and last only as long as the two ends that live in them.
class TcpRig final : public Rig {
 public:
  static constexpr const char* kWire = "veth, MTU 4200, no TSO or GRO";
  static constexpr uint32_t kMaxConnections = 256;

  /// Whether nftables and tbf can give TCP the faults of this point.
  static bool can_match(const Point& point) {
    return point.burst.is_independent() && point.delay == 0s && point.reorder_percent == 0 &&
           point.qps <= kMaxConnections;
  }

  /// Throws when this host cannot make them. Braid has a bottleneck on each of its `planes`, so
  /// TCP's one is that many times as fast.
  TcpRig(const StopSignals& signals, uint32_t planes);

  /// Whether this host has tc, and its kernel has tbf.
  bool can_limit_rate();

  /// Each congestion control, and whether the kernel offers it.
  const Json& algorithms() const { return target_.description().at("device"); }

  Sample measure(const Trial& trial) override;

 private:
  void set_rate(double gbps);
  void set_loss(double percent) const;
  Counts count_packets() const;

  Agent target_;
  Agent initiator_;
  const uint32_t planes_;
  double gbps_ = 0;  // Of the bottleneck that is in place.
};

}  // namespace braid::sweep
