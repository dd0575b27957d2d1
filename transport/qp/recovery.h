#pragma once

#include <algorithm>

#include "transport/congestion/profile.h"
#include "transport/congestion/throttle.h"

namespace braid {

/// Decides when a QP takes a packet for lost: by a hole, a tail probe or a timeout (4.5 to 4.7).
class Recovery {
 public:
  Recovery(const Profile& profile, const FlowSet& flows, const RttEstimate& qp_rtt,
           const Throttle& throttle)
      : profile_(profile), flows_(flows), qp_rtt_(qp_rtt), throttle_(throttle) {}

  /// Before the first measurement, the timeout is no longer than the QP's own (10.4).
  void limit_initial_rto(Nanos limit) { initial_rto_ = std::min(initial_rto_, limit); }

  LossPolicy policy_for(const TxFlow& flow) const;

  /// Learns whether the network loses packets, and how much it reorders them.
  void on_acknowledgment(const AckOutcome& outcome, Nanos now);

  /// When the flow's timer expires; kNever when it has nothing in the network, or has a packet
  /// that is still being loaded.
  Nanos deadline_of(const TxFlow& flow) const;

  /// How long after a packet its acknowledgment is overdue.
  Nanos probe_delay(const TxFlow& flow) const;

  /// An acknowledgment may bring a timeout forward, but not delay it (4.5.2).
  void pin_timeout(TxFlow& flow) const {
    flow.timeout_by = timeout_of(flow);
    flow.timed_from = flow.tracker.last_sent_at();
  }

  /// Whether the flow's next expiry is a tail probe and not yet a timeout. Until an RTT is known,
  /// the first ordinary flow probes for all the ordinary flows.
  bool probes_next(const TxFlow& flow) const {
    return flow.probes < profile_.tail_probes &&
           (path_rtt().known() || flow.id <= flows_.reserved());
  }

  /// The age condition of 4.2.3, waived while the FSN space cannot have wrapped.
  bool is_too_old(const TxFlow& flow, Nanos echoed, Nanos now) const;

 private:
  // Falls back on the RTT of all QPs to the host. A new QP has no estimate of its own, and a
  // throttled QP sends too seldom to keep its estimate fresh.
  const RttEstimate& path_rtt() const {
    return qp_rtt_.known() && !throttle_.is_on() ? qp_rtt_ : throttle_.rtt();
  }
  const RttEstimate& rtt_of(const TxFlow& flow) const {
    return flow.rtt.known() && !throttle_.is_on() ? flow.rtt : path_rtt();
  }
  Nanos rto_of(const TxFlow& flow) const;
  Nanos timeout_of(const TxFlow& flow) const;

  const Profile& profile_;
  const FlowSet& flows_;
  const RttEstimate& qp_rtt_;
  const Throttle& throttle_;
  Nanos initial_rto_ = profile_.initial_rto;
  Nanos reordering_{};  // How late a packet may be without counting as lost.
  Nanos reordering_changed_at_{};
  int lossless_acks_ = 0;  // In a row.
};

}  // namespace braid
