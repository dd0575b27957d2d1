#pragma once

#include "transport/qp/peer_watch.h"
#include "transport/qp/recovery.h"

namespace braid {

/// Sends a flow's tail probes, and times the flow out, at the deadlines that Recovery gives. One
/// timer serves all of a QP's flows, and the deadlines of its PeerWatch and its Window too.
class RetransmitTimer {
 public:
  struct Inputs {
    const Profile& profile;
    MessageContext& context;
    FlowSet& flows;
    Window& window;
    FastStart& fast_start;
    const Recovery& recovery;
    PeerWatch& peer;
    LaneMonitor& monitor;
  };

  explicit RetransmitTimer(const Inputs& inputs) : in_(inputs) {}

  /// Call this when the flow's deadline may have come nearer. A deadline that recedes, as it does
  /// with each packet sent, needs no call: the timer fires early and is armed again.
  void watch(const TxFlow& flow);
  void watch_all() {
    for (const TxFlow* flow : in_.flows.all()) watch(*flow);
  }

  /// Probes the flows that have been silent since before `time`, so that they need not wait out
  /// the timeouts that grew during an outage.
  void on_outage_ended(Nanos time);

 private:
  Nanos deadline_of(const TxFlow& flow) const;
  Nanos qp_deadline() const;
  void expire();
  void expire_flow(TxFlow& flow);

  const Inputs in_;
  Nanos expired_at_{};  // Of any flow.
  Timer timer_ = Timer::calling<&RetransmitTimer::expire>(this);
};

}  // namespace braid
