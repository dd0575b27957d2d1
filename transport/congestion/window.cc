#include "transport/congestion/window.h"

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

constexpr uint32_t kSignalsOfContention = 32;

// With fewer, the window that a marked flow gives up may have nowhere better to go.
constexpr uint32_t kFewFlows = 4;

// The window that is worth a flow of its own, while a plane has fewer than `spraying_flows`.
constexpr uint32_t kSprayingWindow = 8;

braid_cc_parameters parameters_of(const Profile& profile) {
  return {profile.epsilon,
          profile.beta,
          profile.lambda,
          profile.gamma,
          static_cast<uint32_t>(profile.omega.count()),
          0};
}

uint32_t whole_nanos(Nanos time) { return static_cast<uint32_t>(time.count()); }

}  // namespace

Window::Window(const Profile& profile, uint32_t mtu, FlowSupply& supply, Counters& counters)
    : profile_(profile),
      supply_(supply),
      counters_(counters),
      mtu_(mtu),
      configured_(parameters_of(profile)),
      parameters_(configured_),
      qwnd_min_(std::max(profile.qwnd_min, std::min(profile.fixed_window_bytes / mtu,
                                                    profile.tx_flows * profile.fwnd_max))),
      qwnd_max_(profile.fixed_window_bytes > 0 ? qwnd_min_
                                               : std::max(profile.initial_qwnd, qwnd_min_)),
      rtt_probes_left_(profile.min_rtt_probes) {}

void Window::on_flight_begins(Nanos now) {
  flight_began_at_ = now;
  const Nanos idle_limit = profile_.fast_start_idle;
  if (fast_start_ || idle_limit == 0ns || now - last_feedback_at_ < idle_limit) return;
  for (TxFlow* flow : supply_.flows()) resize(*flow, 0);
  credit_ = 0;
  bootstrapping_ = nullptr;
  fast_start_ = true;
}

bool Window::in_fast_start(Nanos now) {
  if (!fast_start_) return false;
  const Nanos round_trip =
      rtt_.known() ? std::max(rtt_.smoothed(), profile_.omega) : profile_.default_rtt;
  const bool overdue = qwnd_ >= qwnd_min_ && now - flight_began_at_ > round_trip;
  fast_start_ = qwnd_ < fast_start_limit() && !overdue;
  return fast_start_;
}

void Window::on_feedback(TxFlow& flow, const Feedback& feedback, Nanos now) {
  for (braid_cc_events* events : {&events_, &flow.events}) {
    events->delivered += feedback.delivered;
    events->marked += feedback.marked;
  }
  last_feedback_at_ = now;
  if (feedback.data_pending || feedback.marked > 0) fast_start_ = false;

  if (qwnd_ > qwnd_max_) {
    // Marks say nothing that the hint has not (6.3.4).
    follow_hint(flow, feedback.delivered);
  } else {
    shed(flow, feedback.marked, parameters_.beta);
    if (feedback.window_limited && !fast_start_) {
      grow(feedback.delivered - std::min(feedback.delivered, feedback.marked));
    }
  }
  shed(flow, feedback.lost, parameters_.lambda);
  if (feedback.marked == 0 && feedback.lost == 0) claim(flow, feedback);

  // Last, so that this flow's RTT cannot excuse or condemn this flow (6.3.3).
  if (feedback.rtt > 0ns) {
    rtt_.add(feedback.rtt, static_cast<int>(profile_.qp_rtt_shift));
    min_rtt_ = std::min(min_rtt_, feedback.rtt);
  }
  set_target(feedback.target_gbps);
  if (!fast_start_ && qwnd_ < qwnd_min_) resize_all(qwnd_min_);
  if (!fast_start_ && profile_.shortest_first) follow_grant(feedback.lost > 0);

  if (rtt_probes_left_ > 0) check_min_rtt(flow, feedback, now);
  if (feedback.marked > 0 && profile_.repath_on_mark) {
    seeks_path_ = true;
    // With nothing in flight, the new path cannot overtake the old.
    if (flow.tracker.outstanding() == 0) supply_.change_path(flow);
  }
}

// Such a flow passes the queues that the others wait in, so its RTT is theirs only as a first
// guess.
void Window::on_feedback_beside(TxFlow& flow, const Feedback& feedback) {
  flow.events.delivered += feedback.delivered;
  flow.events.marked += feedback.marked;
  if (feedback.rtt == 0ns) return;
  if (qwnd_ == 0) rtt_.add(feedback.rtt, static_cast<int>(profile_.qp_rtt_shift));
  min_rtt_ = std::min(min_rtt_, feedback.rtt);
}

// A hint that ranks senders says nothing of the path, so what it takes comes back when it rises. A
// loss meanwhile says that there is no room for such a leap.
void Window::follow_grant(bool lost) {
  if (lost) withheld_ /= 2;
  const uint32_t earned = qwnd_ + withheld_;
  const uint32_t granted = std::min(earned, qwnd_max_);
  if (granted != qwnd_) resize_all(granted);
  withheld_ = earned - granted;
}

// A QP that began behind a queue would take that queue for distance, and more than its share for
// good. It asks only once it has company, so that a quiet network sees no probes.
void Window::check_min_rtt(const TxFlow& flow, const Feedback& feedback, Nanos now) {
  congestion_signals_ += feedback.marked + feedback.lost;
  const bool contended =
      feedback.target_gbps < supply_.link_gbps() || congestion_signals_ >= kSignalsOfContention;
  if (!contended || !feedback.data_pending || !rtt_.known() || now < next_rtt_probe_at_) return;
  --rtt_probes_left_;
  next_rtt_probe_at_ = now + min_rtt_;
  supply_.measure_unloaded_rtt(flow);
}

void Window::on_unloaded_rtt(Nanos rtt) {
  if (rtt <= 0ns || next_rtt_probe_at_ == 0ns) return;
  rtt_probes_left_ = 0;
  min_rtt_ = std::min(min_rtt_, rtt);
  set_target(target_gbps_);
}

void Window::on_timeout(TxFlow& flow, uint32_t packets) {
  fast_start_ = false;
  shed(flow, packets, parameters_.lambda);
}

void Window::on_retransmission(TxFlow& flow, bool by_timeout) {
  for (braid_cc_events* events : {&events_, &flow.events}) {
    ++events->retransmitted;
    events->timed_out += by_timeout ? 1 : 0;
  }
}

void Window::set_target(uint32_t gbps) {
  target_gbps_ = gbps;
  if (!rtt_.known() || profile_.fixed_window_bytes > 0) return;
  const Nanos rtt = profile_.hint_uses_min_rtt ? min_rtt_ : rtt_.smoothed();
  const float bits = parameters_.gamma * static_cast<float>(gbps) *
                     static_cast<float>(rtt.count() + parameters_.omega_ns);
  const float packets = std::min(bits / static_cast<float>(8 * mtu_), 1e9F);
  qwnd_max_ = std::max(qwnd_min_, static_cast<uint32_t>(std::max(packets, 0.0F)));
}

void Window::resize(TxFlow& flow, uint32_t window) {
  active_flows_ += (window > 0 ? 1 : 0) - (flow.window > 0 ? 1 : 0);
  qwnd_ += window - flow.window;
  flow.window = window;
}

// One packet of credit is left standing for another flow to claim; this flow pays for the rest.
void Window::shed(TxFlow& flow, uint32_t packets, float cost) {
  if (packets > 0 && bootstrapping_ == &flow) bootstrapping_ = nullptr;
  for (; packets > 0; --packets) {
    // Above the hint, what is given up is not for another flow to claim.
    credit_ -= qwnd_ > qwnd_max_ ? 1 : cost;
    if (exact_qwnd() < static_cast<float>(qwnd_min_)) {
      credit_ = static_cast<float>(qwnd_min_) - static_cast<float>(qwnd_);
      ++counters_.qwnd_min_reached;
    }
    if (credit_ < 1 && flow.window > 0 && qwnd_ > qwnd_min_) {
      resize(flow, flow.window - 1);
      credit_ += 1;
    }
  }
}

void Window::follow_hint(TxFlow& flow, uint32_t delivered) {
  bootstrapping_ = nullptr;
  credit_ = std::min(credit_, 0.0F);
  for (; delivered > 0 && qwnd_ > qwnd_max_ && flow.window > 0; --delivered) {
    if (qwnd_ > flow.id * profile_.fwnd_floor && flow.window <= profile_.fwnd_floor) return;
    credit_ -= qwnd_ > 2 * qwnd_max_ ? 1.0F : 0.5F;
    if (credit_ > -1) continue;
    credit_ += 1;
    resize(flow, flow.window - 1);
    ++counters_.hint_reductions;
    if (flow.window == 0) ++counters_.hint_closed_flows;
  }
}

void Window::grow(uint32_t clean_packets) {
  if (qwnd_ >= qwnd_max_) {
    if (clean_packets > 0) ++counters_.qwnd_max_reached;
    return;
  }
  const auto qwnd = static_cast<float>(std::max(qwnd_, 1U));
  credit_ += static_cast<float>(clean_packets) * std::min(parameters_.epsilon, qwnd) / qwnd;
  // Credit that no flow could take must not come back later as one large burst.
  credit_ = std::min({credit_, std::max(4.0F, qwnd), static_cast<float>(qwnd_max_ - qwnd_)});
}

void Window::claim(TxFlow& flow, const Feedback& feedback) {
  // A flow that had no window left to give up leaves its debt to the next.
  if (credit_ <= -1 && flow.window > 0 && qwnd_ > qwnd_min_) {
    resize(flow, flow.window - 1);
    credit_ += 1;
  }
  for (uint32_t left = feedback.delivered; left > 0 && credit_ >= 1 && qwnd_ < qwnd_max_; --left) {
    TxFlow* winner = claimant(flow, feedback);
    if (winner == nullptr) return;
    resize(*winner, winner->window + 1);
    credit_ -= 1;
    supply_.on_window_opened(*winner);
  }
}

bool Window::has_too_few_flows(uint32_t qwnd) const {
  uint32_t average = std::min(profile_.average_window, profile_.fwnd_max / 2);
  if (active_flows_ < profile_.spraying_flows * supply_.fewest_flows()) {
    average = std::min(average, kSprayingWindow);
  }
  return average * (active_flows_ + 1) < qwnd || active_flows_ < supply_.fewest_flows() ||
         supply_.has_skipped_flows();
}

TxFlow* Window::claimant(TxFlow& acknowledged, const Feedback& feedback) {
  const uint32_t starting_window = std::min(profile_.fast_start_burst, profile_.fwnd_max);
  if (bootstrapping_ != nullptr && bootstrapping_->window >= starting_window) {
    bootstrapping_ = nullptr;
  }
  const bool lacks_choice = std::exchange(seeks_path_, false) && active_flows_ < kFewFlows;
  const bool wants_flow =
      lacks_choice || has_too_few_flows(qwnd_) || acknowledged.window >= profile_.fwnd_max;
  if (bootstrapping_ == nullptr && wants_flow) bootstrapping_ = supply_.activate_flow();
  if (bootstrapping_ != nullptr) return bootstrapping_;

  const Nanos typical = rtt_.smoothed() + rtt_.smoothed() / 16;
  const bool slow = profile_.skip_slow_flows && rtt_.known() && feedback.rtt > typical;
  // Large flows are acknowledged most often, so without a limit they would starve the others.
  const bool large = acknowledged.window * active_flows_ > qwnd_ + qwnd_ / 2;
  const bool eligible =
      acknowledged.window > 0 && acknowledged.window < profile_.fwnd_max && !slow && !large;
  return eligible ? &acknowledged : nullptr;
}

void Window::transfer(TxFlow& from, TxFlow& to) {
  if (bootstrapping_ == &from) bootstrapping_ = nullptr;
  const uint32_t window = std::min<uint32_t>(from.window + to.window, profile_.fwnd_max);
  resize(from, 0);
  resize(to, window);
  supply_.on_window_opened(to);
}

// Flows gain or lose a packet each in turn, so the shape of the distribution is kept.
void Window::resize_all(uint32_t qwnd) {
  while (qwnd_ < qwnd && has_too_few_flows(qwnd)) {
    TxFlow* fresh = supply_.activate_flow();
    if (fresh == nullptr) break;
    resize(*fresh, 1);
  }
  while (qwnd_ != qwnd) {
    const uint32_t before = qwnd_;
    for (TxFlow* flow : supply_.flows()) {
      if (flow->window == 0 || qwnd_ == qwnd) continue;
      if (qwnd_ > qwnd) {
        resize(*flow, flow->window - 1);
      } else if (flow->window < profile_.fwnd_max) {
        resize(*flow, flow->window + 1);
      }
    }
    if (qwnd_ != before) continue;
    TxFlow* fresh = supply_.activate_flow();
    if (fresh == nullptr) break;
    resize(*fresh, 1);
  }
  credit_ = 0;
  for (TxFlow* flow : supply_.flows()) supply_.on_window_opened(*flow);
}

void Window::evaluate(Nanos now, uint32_t in_flight, uint64_t backlog) {
  braid_cc_qp qp{
      .now_ns = static_cast<uint64_t>(now.count()),
      .last_evaluation_ns = static_cast<uint64_t>(std::exchange(evaluated_at_, now).count()),
      .mtu = mtu_,
      .qwnd_max = qwnd_max_,
      .in_flight = in_flight,
      .target_gbps = target_gbps_,
      .link_gbps = supply_.link_gbps(),
      .min_rtt_ns = whole_nanos(min_rtt_),
      .srtt_ns = whole_nanos(rtt_.smoothed()),
      .mdev_ns = whole_nanos(rtt_.deviation()),
      .flow_count = static_cast<uint32_t>(supply_.flows().size()),
      .backlog = backlog,
      .events = std::exchange(events_, {}),
      .profile = &configured_,
      .qwnd = qwnd_,
      .parameters = &parameters_,
      .state = algorithm_state_.data(),
      .counters = counters_.algorithm.data(),
      .read_flow = read_flow,
      .set_fwnd = set_fwnd,
      .engine = this,
  };
  profile_.algorithm->evaluate(&qp);
  if (qp.qwnd != qwnd_ || qwnd_ == 0) resize_all(std::max(qp.qwnd, qwnd_min_));
}

void Window::read_flow(braid_cc_qp* qp, uint32_t id, braid_cc_flow* out) {
  *out = {};
  if (id >= qp->flow_count) return;
  TxFlow& flow = *static_cast<Window*>(qp->engine)->supply_.flows()[id];
  const braid_cc_events then = std::exchange(flow.events_read, flow.events);
  *out = {flow.window,
          flow.tracker.outstanding(),
          whole_nanos(flow.rtt.smoothed()),
          whole_nanos(flow.rtt.deviation()),
          {flow.events.delivered - then.delivered, flow.events.marked - then.marked,
           flow.events.retransmitted - then.retransmitted, flow.events.timed_out - then.timed_out}};
}

void Window::set_fwnd(braid_cc_qp* qp, uint32_t id, uint32_t fwnd) {
  if (id >= qp->flow_count) return;
  Window& window = *static_cast<Window*>(qp->engine);
  TxFlow& flow = *window.supply_.flows()[id];
  if (flow.is_short()) return;
  fwnd = std::min(fwnd, window.profile_.fwnd_max);
  qp->qwnd += fwnd - flow.window;
  window.resize(flow, fwnd);
  window.supply_.on_window_opened(flow);
}

}  // namespace braid
