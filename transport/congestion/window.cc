#include "transport/congestion/window.h"

#include <cassert>
#include <numeric>

namespace braid {
namespace {

// After this many marks and losses, a QP takes its path to be shared.
constexpr uint32_t kSignalsOfContention = 32;

// With fewer flows, the window that a marked flow gives up may have nowhere better to go.
constexpr uint32_t kFewFlows = 4;

// The window that is worth a flow of its own, while a plane has fewer than `spraying_flows`.
constexpr uint32_t kSprayingWindow = 8;

uint32_t whole_nanos(Nanos time) { return static_cast<uint32_t>(time.count()); }

}  // namespace

void Window::clear() {
  for (TxFlow* flow : flows_.all()) resize(*flow, 0);
  assert(qwnd_ == 0 && active_flows_ == 0);
  credit_ = 0;
  bootstrapping_ = nullptr;
}

void Window::on_feedback(TxFlow& flow, const Feedback& feedback, bool in_fast_start) {
  assert(qwnd_ == std::transform_reduce(flows_.all().begin(), flows_.all().end(), 0U, std::plus(),
                                        std::mem_fn(&TxFlow::window)));
  for (braid_cc_events* events : {&events_, &flow.events}) {
    events->delivered += feedback.delivered;
    events->marked += feedback.marked;
  }

  if (qwnd_ > qwnd_max_) {
    // Marks are ignored, since the rate hint is already reducing the window (6.3.4).
    follow_hint(flow, feedback.delivered);
  } else {
    shed(flow, feedback.marked, parameters_.beta);
    if (feedback.window_limited && !in_fast_start) {
      grow(feedback.delivered - std::min(feedback.delivered, feedback.marked));
    }
  }
  shed(flow, feedback.lost, parameters_.lambda);
  if (feedback.marked == 0 && feedback.lost == 0) claim(flow, feedback);

  // Last, so that the flow has been compared with an average that lacks its own sample (6.3.3).
  if (feedback.rtt > 0ns) {
    rtt_.add(feedback.rtt, static_cast<int>(profile_.qp_rtt_shift));
    min_rtt_ = std::min(min_rtt_, feedback.rtt);
  }
  set_target(feedback.target_gbps);
  if (!in_fast_start && qwnd_ < qwnd_min_) resize_all(qwnd_min_);
  if (feedback.marked > 0 && profile_.repath_on_mark) seeks_path_ = true;
}

// A reserved flow halves its own window for a mark or a loss, and otherwise gains a packet. Its RTT
// stays out of the QP's average once the QP has a window: the flow travels in a higher class and
// skips the queues that ordinary flows wait in, so its RTT is too low for those flows.
void Window::on_reserved_feedback(TxFlow& flow, const Feedback& feedback) {
  const int window =
      feedback.marked + feedback.lost > 0 ? flow.reserved_window / 2 : flow.reserved_window + 1;
  flow.reserved_window = std::clamp(window, 1, TxFlow::kMaxReservedWindow);
  flow.events.delivered += feedback.delivered;
  flow.events.marked += feedback.marked;
  if (feedback.rtt == 0ns) return;
  if (qwnd_ == 0) rtt_.add(feedback.rtt, static_cast<int>(profile_.qp_rtt_shift));
  min_rtt_ = std::min(min_rtt_, feedback.rtt);
}

// A QP that began behind a queue has that queue in its least RTT, and would keep more than its
// share for good. It probes only once it meets contention, so that a quiet network sees no probes.
bool Window::take_rtt_probe(const Feedback& feedback, Nanos now) {
  if (rtt_probes_left_ == 0) return false;
  congestion_signals_ += feedback.marked + feedback.lost;
  const bool contended =
      feedback.target_gbps < link_gbps_ || congestion_signals_ >= kSignalsOfContention;
  if (!contended || !feedback.data_pending || !rtt_.known() || now < next_rtt_probe_at_)
    return false;
  --rtt_probes_left_;
  next_rtt_probe_at_ = now + min_rtt_;
  return true;
}

void Window::on_unloaded_rtt(Nanos rtt) {
  if (rtt <= 0ns || next_rtt_probe_at_ == 0ns) return;
  rtt_probes_left_ = 0;
  min_rtt_ = std::min(min_rtt_, rtt);
  set_target(target_gbps_);
}

void Window::on_timeout(TxFlow& flow) {
  if (flow.is_reserved()) {
    flow.reserved_window = 1;
  } else {
    shed(flow, flow.forced, parameters_.lambda);
  }
}

void Window::on_retransmission(TxFlow& flow, bool by_timeout) {
  for (braid_cc_events* events : {&events_, &flow.events}) {
    ++events->retransmitted;
    events->timed_out += by_timeout ? 1 : 0;
  }
}

void Window::set_target(uint32_t gbps) {
  target_gbps_ = gbps;
  if (!rtt_.known() || is_fixed()) return;
  // A packet takes up window while it is being loaded, and no RTT includes that time.
  const Nanos rtt =
      (profile_.hint_uses_min_rtt ? min_rtt_ : rtt_.smoothed()) + qp_.batches->load_delay();
  const float bits = parameters_.gamma * static_cast<float>(gbps) *
                     static_cast<float>(rtt.count() + parameters_.omega_ns);
  const float packets = std::min(bits / static_cast<float>(8 * qp_.mtu), 1e9F);
  qwnd_max_ = std::max(qwnd_min_, static_cast<uint32_t>(std::max(packets, 0.0F)));
}

void Window::resize(TxFlow& flow, uint32_t window) {
  assert(window == 0 || !flow.is_reserved());
  active_flows_ += (window > 0 ? 1 : 0) - (flow.window > 0 ? 1 : 0);
  qwnd_ += window - flow.window;
  flow.window = window;
}

// Takes `cost` from QWND for each packet. The flow gives up a whole packet of window each time,
// unless a packet of credit is already waiting for another flow to claim.
void Window::shed(TxFlow& flow, uint32_t packets, float cost) {
  if (packets > 0 && bootstrapping_ == &flow) bootstrapping_ = nullptr;
  for (; packets > 0; --packets) {
    // Above the rate hint the cost is a whole packet, so that no credit is left to claim.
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

// Gives up half a packet for each one delivered, or a whole packet while far above the rate hint.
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
  // Negative credit means that a flow with no window could not shrink, so this flow shrinks.
  if (credit_ <= -1 && flow.window > 0 && qwnd_ > qwnd_min_) {
    resize(flow, flow.window - 1);
    credit_ += 1;
  }
  for (uint32_t left = feedback.delivered; left > 0 && credit_ >= 1 && qwnd_ < qwnd_max_; --left) {
    TxFlow* winner = claimant(flow, feedback);
    if (winner == nullptr) return;
    resize(*winner, winner->window + 1);
    credit_ -= 1;
    flows_.enlist(*winner);
  }
}

bool Window::has_too_few_flows(uint32_t qwnd) const {
  const uint32_t lanes = flows_.lanes().usable_count();
  uint32_t average = std::min(profile_.average_window, profile_.fwnd_max / 2);
  if (active_flows_ < profile_.spraying_flows * lanes) {
    average = std::min(average, kSprayingWindow);
  }
  return average * (active_flows_ + 1) < qwnd || active_flows_ < lanes || flows_.has_unused();
}

TxFlow* Window::claimant(TxFlow& acknowledged, const Feedback& feedback) {
  const uint32_t starting_window = std::min(profile_.fast_start_burst, profile_.fwnd_max);
  if (bootstrapping_ != nullptr && bootstrapping_->window >= starting_window) {
    bootstrapping_ = nullptr;
  }
  const bool lacks_choice = std::exchange(seeks_path_, false) && active_flows_ < kFewFlows;
  const bool wants_flow =
      lacks_choice || has_too_few_flows(qwnd_) || acknowledged.window >= profile_.fwnd_max;
  if (bootstrapping_ == nullptr && wants_flow) bootstrapping_ = flows_.activate();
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
  flows_.enlist(to);
}

// Flows gain or lose a packet each in turn, which keeps the differences between their windows.
void Window::resize_all(uint32_t qwnd) {
  while (qwnd_ < qwnd && has_too_few_flows(qwnd)) {
    TxFlow* fresh = flows_.activate();
    if (fresh == nullptr) break;
    resize(*fresh, 1);
  }
  while (qwnd_ != qwnd) {
    const uint32_t before = qwnd_;
    for (TxFlow* flow : flows_.all()) {
      if (flow->window == 0 || qwnd_ == qwnd) continue;
      if (qwnd_ > qwnd) {
        resize(*flow, flow->window - 1);
      } else if (flow->window < profile_.fwnd_max) {
        resize(*flow, flow->window + 1);
      }
    }
    if (qwnd_ != before) continue;
    TxFlow* fresh = flows_.activate();
    if (fresh == nullptr) break;
    resize(*fresh, 1);
  }
  credit_ = 0;
  for (TxFlow* flow : flows_.all()) flows_.enlist(*flow);
}

void Window::evaluate(Nanos now) {
  braid_cc_qp qp{
      .now_ns = static_cast<uint64_t>(now.count()),
      .last_evaluation_ns = static_cast<uint64_t>(std::exchange(evaluated_at_, now).count()),
      .mtu = qp_.mtu,
      .qwnd_max = qwnd_max_,
      .in_flight = flows_.outstanding(),
      .target_gbps = target_gbps_,
      .link_gbps = link_gbps_,
      .min_rtt_ns = whole_nanos(min_rtt_),
      .srtt_ns = whole_nanos(rtt_.smoothed()),
      .mdev_ns = whole_nanos(rtt_.deviation()),
      .flow_count = static_cast<uint32_t>(flows_.all().size()),
      .backlog = qp_.backlog,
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
  TxFlow& flow = *static_cast<Window*>(qp->engine)->flows_.all()[id];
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
  TxFlow& flow = *window.flows_.all()[id];
  if (flow.is_reserved()) return;
  fwnd = std::min(fwnd, window.profile_.fwnd_max);
  qp->qwnd += fwnd - flow.window;
  window.resize(flow, fwnd);
  window.flows_.enlist(flow);
}

}  // namespace braid
