#include "transport/qp/recovery.h"

namespace braid {
namespace {

constexpr int kRoundTripsToForgetReordering = 16;

// In an incast a whole first flight can be dropped, and the initial timeout is very long.
constexpr int kFirstProbeRoundTrips = 8;

// After this many acknowledgments that show no loss, Profile::lossless_probe_delay applies. So that
// delay is paid at most once in this many round trips.
constexpr int kAcksOfLosslessPath = 128;

}  // namespace

LossPolicy Recovery::policy_for(const TxFlow& flow) const {
  const float tolerance = profile_.sack == SackMode::kDelayed ? profile_.reorder_tolerance : 0;
  return {.by_sack = profile_.sack != SackMode::kOff,
          .again = profile_.resend_lost_retransmissions,
          .fsn_slack = static_cast<int>(tolerance * static_cast<float>(flow.window)),
          .time_slack = reordering_};
}

// `reordering_` grows by an eighth of a round trip in each round trip that shows a needless
// retransmission, and shrinks slowly once there are no more.
void Recovery::on_acknowledgment(const AckOutcome& outcome, Nanos now) {
  lossless_acks_ =
      outcome.lost > 0 || outcome.repaired ? 0 : std::min(lossless_acks_ + 1, kAcksOfLosslessPath);
  if (profile_.sack != SackMode::kAdaptive || (!outcome.reordered && reordering_ == 0ns)) return;
  const Nanos round_trip = qp_rtt_.smoothed();
  const Nanos unchanged_for = now - reordering_changed_at_;
  if (outcome.reordered && unchanged_for >= round_trip) {
    reordering_ = std::min(reordering_ + round_trip / 8, round_trip);
    reordering_changed_at_ = now;
  } else if (unchanged_for >= kRoundTripsToForgetReordering * round_trip) {
    reordering_ = std::max(reordering_ - round_trip / 32 - 1ns, 0ns);
    reordering_changed_at_ = now;
  }
}

Nanos Recovery::rto_of(const TxFlow& flow) const {
  const RttEstimate& rtt = rtt_of(flow);
  const Nanos rto =
      rtt.known()
          ? std::max({rtt.overdue_after() + profile_.rto_offset, rtt.latest(), profile_.min_rto})
          : initial_rto_;
  const int doublings =
      std::clamp(flow.timeouts - static_cast<int>(profile_.linear_timeouts), 0, 16);
  return std::min(rto * (1 << doublings), profile_.max_rto);
}

Nanos Recovery::timeout_of(const TxFlow& flow) const {
  const Nanos sent_at = flow.tracker.last_sent_at();
  return std::min(sent_at + rto_of(flow), sent_at == flow.timed_from ? flow.timeout_by : kNever);
}

Nanos Recovery::deadline_of(const TxFlow& flow) const {
  if (flow.tracker.in_network() == 0 || flow.forced > 0 || flow.tracker.is_loading()) {
    return kNever;
  }
  if (!probes_next(flow)) return timeout_of(flow);

  const Nanos sent_at = flow.tracker.last_sent_at();
  if (path_rtt().known()) return sent_at + probe_delay(flow);
  const Nanos wait = profile_.default_rtt * kFirstProbeRoundTrips * (1 << flow.probes);
  return sent_at + std::min(std::max(wait, profile_.min_probe_delay), initial_rto_);
}

Nanos Recovery::probe_delay(const TxFlow& flow) const {
  const RttEstimate& path = path_rtt();
  // A flow with a small window is measured seldom, so the QP's estimate may be the fresher one.
  const Nanos expected = path.known() ? std::max(rtt_of(flow).smoothed(), path.smoothed())
                                      : profile_.default_rtt * kFirstProbeRoundTrips;
  const Nanos margin = std::max(expected / 4, 4 * path.deviation()) + reordering_;
  const Nanos if_lossless =
      lossless_acks_ == kAcksOfLosslessPath ? profile_.lossless_probe_delay : 0ns;
  return std::min(std::max({expected + margin, profile_.min_probe_delay, if_lossless}),
                  profile_.max_rto);
}

bool Recovery::is_too_old(const TxFlow& flow, Nanos echoed, Nanos now) const {
  if (!flow.tracker.may_have_wrapped_since(echoed)) return false;
  const RttEstimate& rtt = rtt_of(flow);
  return now - echoed >
         std::min(2 * profile_.max_rto, profile_.max_ack_age * (rtt.smoothed() + rtt.deviation()));
}

}  // namespace braid
