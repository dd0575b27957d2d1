#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "braid/congestion.h"
#include "transport/base/counters.h"
#include "transport/congestion/profile.h"
#include "transport/flow/rtt.h"
#include "transport/flow/tx_flow.h"

namespace braid {

/// The flows that a Window is shared among.
class FlowSupply {
 public:
  virtual std::span<TxFlow* const> flows() const = 0;

  /// The lowest inactive flow, with a new source port; null when there is none.
  virtual TxFlow* activate_flow() = 0;

  /// How many flows it takes to use every plane.
  virtual uint32_t fewest_flows() const = 0;

  virtual uint32_t link_gbps() const = 0;

  /// Whether fast start ended with flows of some plane passed over, and they are still unused.
  virtual bool has_skipped_flows() = 0;

  virtual void on_window_opened(TxFlow& flow) = 0;

  /// Gives the flow a new source port.
  virtual void change_path(TxFlow& flow) = 0;

  /// Times an echo in the acknowledgments' class, for `on_unloaded_rtt`.
  virtual void measure_unloaded_rtt(const TxFlow& flow) = 0;

 protected:
  ~FlowSupply() = default;
};

/// What an accepted acknowledgment says about the network.
struct Feedback {
  uint32_t delivered = 0;
  uint32_t marked = 0;
  uint32_t lost = 0;
  uint32_t target_gbps = 0;  // The hint, or this host's capacity if that is less.
  Nanos rtt{};               // Zero for no sample.
  bool window_limited = false;
  bool data_pending = false;
};

/// A QP's congestion window: the baseline algorithm (6.1), the cap that follows the receiver's hint
/// (6.3) and the activation of flows (7.4). QWND is always the sum of the flows' windows.
///
/// Window that a flow gives up beyond what congestion costs stays as credit, which the next healthy
/// flow claims. That is how load leaves a marked or lossy flow.
class Window {
 public:
  Window(const Profile& profile, uint32_t mtu, FlowSupply& supply, Counters& counters);

  uint32_t qwnd() const { return qwnd_; }
  uint32_t qwnd_max() const { return qwnd_max_; }

  /// QWND with its fractional part.
  float exact_qwnd() const { return static_cast<float>(qwnd_) + credit_; }

  uint32_t target_gbps() const { return target_gbps_; }
  const RttEstimate& rtt() const { return rtt_; }
  Nanos min_rtt() const { return min_rtt_; }
  float rate_limit_gbps() const { return parameters_.rate_limit_gbps; }

  /// Called when nothing is in flight and there is something to send.
  void on_flight_begins(Nanos now);

  /// Whether fast start still allows a packet that no flow has window for.
  bool in_fast_start(Nanos now);
  uint32_t fast_start_limit() const {
    return std::min(qwnd_max_, std::max(profile_.initial_qwnd, qwnd_min_));
  }
  bool was_in_fast_start() const { return fast_start_; }
  void widen_in_fast_start(TxFlow& flow) { resize(flow, flow.window + 1); }

  void on_feedback(TxFlow& flow, const Feedback& feedback, Nanos now);

  /// The same for a flow that has no part in this window.
  void on_feedback_beside(TxFlow& flow, const Feedback& feedback);

  void on_timeout(TxFlow& flow, uint32_t packets);
  void on_retransmission(TxFlow& flow, bool by_timeout);
  void set_target(uint32_t gbps);
  void on_unloaded_rtt(Nanos rtt);

  /// Hands the window of a flow that may no longer be used to another.
  void transfer(TxFlow& from, TxFlow& to);

  /// Whether a round trip has passed since the profile's algorithm last ran.
  bool evaluation_due(Nanos now) const {
    return profile_.algorithm != nullptr && rtt_.known() && now - evaluated_at_ >= rtt_.smoothed();
  }
  /// When it should run even if no acknowledgment comes: only while the window is above the hint.
  Nanos evaluation_deadline() const {
    const bool waits = profile_.algorithm != nullptr && rtt_.known() && qwnd_ > qwnd_max_;
    return waits ? evaluated_at_ + rtt_.smoothed() : kNever;
  }
  void evaluate(Nanos now, uint32_t in_flight, uint64_t backlog);

 private:
  static void read_flow(braid_cc_qp* qp, uint32_t id, braid_cc_flow* out);
  static void set_fwnd(braid_cc_qp* qp, uint32_t id, uint32_t fwnd);

  void resize(TxFlow& flow, uint32_t window);
  void resize_all(uint32_t qwnd);
  void shed(TxFlow& flow, uint32_t packets, float cost);
  void follow_hint(TxFlow& flow, uint32_t delivered);
  void follow_grant(bool lost);
  void check_min_rtt(const TxFlow& flow, const Feedback& feedback, Nanos now);
  void grow(uint32_t clean_packets);
  void claim(TxFlow& flow, const Feedback& feedback);
  bool has_too_few_flows(uint32_t qwnd) const;
  TxFlow* claimant(TxFlow& acknowledged, const Feedback& feedback);

  const Profile& profile_;
  FlowSupply& supply_;
  Counters& counters_;
  const uint32_t mtu_;
  const braid_cc_parameters configured_;
  braid_cc_parameters parameters_;

  uint32_t qwnd_ = 0;
  float credit_ = 0;  // The fraction of QWND. Above 1 while unclaimed, below 0 while owed.
  const uint32_t qwnd_min_;
  uint32_t qwnd_max_;
  uint32_t withheld_ = 0;  // By a grant.
  uint32_t target_gbps_ = 0;
  uint32_t active_flows_ = 0;
  TxFlow* bootstrapping_ = nullptr;
  bool seeks_path_ = false;  // A flow has been marked since window was last claimed.
  bool fast_start_ = true;
  Nanos flight_began_at_{};
  Nanos last_feedback_at_{};
  RttEstimate rtt_;
  Nanos min_rtt_{kNever};
  Nanos next_rtt_probe_at_{};
  uint32_t rtt_probes_left_;
  uint32_t congestion_signals_ = 0;  // Marks and losses, counted until the first such probe.

  Nanos evaluated_at_{};
  braid_cc_events events_{};
  alignas(8) std::array<uint8_t, BRAID_CC_STATE_BYTES> algorithm_state_{};
};

}  // namespace braid
