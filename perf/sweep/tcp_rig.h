#pragma once

#include <string>
#include <vector>

#include "perf/sweep/pair.h"

namespace braid::sweep {

/// Kernel TCP on a veth pair between two network namespaces, each of which drops some of what
/// arrives. They need no privilege, and last only as long as the two ends that live in them.
class TcpRig final : public Rig {
 public:
  static constexpr const char* kWire = "veth, MTU 4200, no TSO or GRO";

  /// Throws when this host cannot make them.
  explicit TcpRig(const StopSignals& signals);

  /// Each congestion control, and whether the kernel offers it.
  const Json& algorithms() const { return target_.description().at("device"); }

  Sample measure(const Trial& trial) override;

 private:
  void set_loss(double percent) const;
  Counts count_packets() const;

  Agent target_;
  Agent initiator_;
};

}  // namespace braid::sweep
