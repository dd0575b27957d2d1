#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "braid/congestion.h"
#include "transport/congestion/profile.h"
#include "transport/message/context.h"
#include "transport/multipath/flow_set.h"

namespace braid {

/// What an accepted acknowledgment says about the network.
struct Feedback {
  uint32_t delivered = 0;
  uint32_t marked = 0;
  uint32_t lost = 0;
  uint32_t target_gbps = 0;     // The rate hint, or this host's capacity if that is less.
  Nanos rtt{};                  // Zero for no sample.
  bool window_limited = false;  // The flow had filled its window.
  bool data_pending = false;    // The QP has data that waits for window.
};

/// A QP's congestion window: the baseline algorithm (6.1), the cap that follows the receiver's rate
/// hint (6.3) and the activation of flows (7.4). QWND is always the sum of the flows' windows.
///
/// When a flow gives up more window than the congestion costs, the rest stays as credit, which the
/// next healthy flow claims. That is how load leaves a marked or lossy flow.
class Window {
 public:
  Window(const Profile& profile, const TagOwner& qp, FlowSet& flows, const uint32_t& link_gbps,
         Counters& counters)
      : profile_(profile), qp_(qp), flows_(flows), link_gbps_(link_gbps), counters_(counters) {}

  uint32_t qwnd() const { return qwnd_; }
  uint32_t qwnd_min() const { return qwnd_min_; }
  uint32_t qwnd_max() const { return qwnd_max_; }

  /// QWND with its fractional part.
  float exact_qwnd() const { return static_cast<float>(qwnd_) + credit_; }

  uint32_t target_gbps() const { return target_gbps_; }
  const RttEstimate& rtt() const { return rtt_; }
  Nanos min_rtt() const { return min_rtt_; }
  float rate_limit_gbps() const { return parameters_.rate_limit_gbps; }

  /// In fast start, the window neither grows here nor is raised to its minimum.
  void on_feedback(TxFlow& flow, const Feedback& feedback, bool in_fast_start);
  void on_reserved_feedback(TxFlow& flow, const Feedback& feedback);
  void on_timeout(TxFlow& flow);
  void on_retransmission(TxFlow& flow, bool by_timeout);
  void set_target(uint32_t gbps);

  /// Whether to time an echo now, for `on_unloaded_rtt`.
  bool take_rtt_probe(const Feedback& feedback, Nanos now);
  void on_unloaded_rtt(Nanos rtt);

  void resize(TxFlow& flow, uint32_t window);
  void resize_all(uint32_t qwnd);
  void clear();

  /// Hands the whole window of one flow to another.
  void transfer(TxFlow& from, TxFlow& to);

  /// Whether a round trip has passed since the profile's algorithm last ran.
  bool evaluation_due(Nanos now) const { return next_evaluation() <= now; }

  /// When the algorithm runs even without an acknowledgment: only while QWND is above the hint.
  Nanos evaluation_deadline() const { return qwnd_ > qwnd_max_ ? next_evaluation() : kNever; }
  void evaluate(Nanos now);

 private:
  static void read_flow(braid_cc_qp* qp, uint32_t id, braid_cc_flow* out);
  static void set_fwnd(braid_cc_qp* qp, uint32_t id, uint32_t fwnd);

  // A fixed window follows neither rate hints nor an algorithm.
  bool is_fixed() const { return profile_.fixed_window_bytes > 0; }
  uint32_t fixed_qwnd() const {
    return std::min(profile_.fixed_window_bytes / qp_.mtu, profile_.tx_flows * profile_.fwnd_max);
  }
  Nanos next_evaluation() const {
    const bool runs = profile_.algorithm != nullptr && !is_fixed() && rtt_.known();
    return runs ? evaluated_at_ + rtt_.smoothed() : kNever;
  }
  void shed(TxFlow& flow, uint32_t packets, float cost);
  void follow_hint(TxFlow& flow, uint32_t delivered);
  void grow(uint32_t clean_packets);
  void claim(TxFlow& flow, const Feedback& feedback);
  bool has_too_few_flows(uint32_t qwnd) const;
  TxFlow* claimant(TxFlow& acknowledged, const Feedback& feedback);

  const Profile& profile_;
  const TagOwner& qp_;
  FlowSet& flows_;
  const uint32_t& link_gbps_;
  Counters& counters_;
  const braid_cc_parameters configured_{profile_.epsilon, profile_.beta, profile_.lambda,
                                        profile_.gamma,
                                        static_cast<uint32_t>(profile_.omega.count())};
  braid_cc_parameters parameters_ = configured_;

  uint32_t qwnd_ = 0;
  float credit_ = 0;  // The fraction of QWND. Above 1 while unclaimed, below 0 while owed.
  const uint32_t qwnd_min_ = std::max(profile_.qwnd_min, fixed_qwnd());
  uint32_t qwnd_max_ = is_fixed() ? qwnd_min_ : std::max(profile_.initial_qwnd, qwnd_min_);
  uint32_t target_gbps_ = 0;
  uint32_t active_flows_ = 0;
  TxFlow* bootstrapping_ = nullptr;  // A new flow, which claims all credit until it has a burst.
  bool seeks_path_ = false;          // A flow has been marked since window was last claimed.
  RttEstimate rtt_;
  Nanos min_rtt_{kNever};
  Nanos next_rtt_probe_at_{};
  uint32_t rtt_probes_left_ = is_fixed() ? 0 : profile_.min_rtt_probes;
  uint32_t congestion_signals_ = 0;  // Marks and losses, counted while RTT probes are left.

  Nanos evaluated_at_{};
  braid_cc_events events_{};
  alignas(8) std::array<uint8_t, BRAID_CC_STATE_BYTES> algorithm_state_{};
};

}  // namespace braid
