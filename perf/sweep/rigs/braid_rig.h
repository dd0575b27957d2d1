#pragma once

#include <memory>

#include "perf/sweep/rigs/cluster.h"

namespace braid::sweep {

/// The sweep's own traffic: between two nodes of a lab, or from this host to a peer.
class BraidRig final : public Rig {
 public:
  /// Throws at once if the points need faults and a daemon refuses them.
  BraidRig(const Options& options, Cluster& cluster);

  Sample measure(const Trial& trial) override;

  /// The machine, the device and the user of each end.
  const Json& initiator() const { return initiator_->description(); }
  const Json& target() const { return target_.description(); }

 private:
  Cluster& cluster_;
  std::unique_ptr<Agent> initiator_;
  std::unique_ptr<Agent> lab_target_;
  Agent& target_;
};

}  // namespace braid::sweep
