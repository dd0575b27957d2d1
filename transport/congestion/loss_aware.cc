#include <algorithm>
#include <cstdint>

#include "transport/congestion/algorithms.h"

namespace braid {
namespace {

enum Counter : uint8_t {
  kRoundsClear,
  kRoundsMarked,
  kRoundsDelayed,
  kRoundsBurstLoss,
  kRoundsOvershot,
  kRoundsPaced,
};

/// Counts of packets that decay, so that a small window still sees a fair sample.
struct Sample {
  void add(const braid_cc_events& events, float length) {
    const auto fresh = static_cast<float>(events.delivered + events.retransmitted);
    const float kept = std::max(0.0F, 1 - fresh / length);
    sent = sent * kept + fresh;
    lost = lost * kept + static_cast<float>(events.retransmitted);
    marked = marked * kept + static_cast<float>(events.marked);
  }
  float fraction(float count) const { return count / std::max(sent, kLeastPackets); }

  static constexpr float kLeastPackets = 32;

  float sent;
  float lost;
  float marked;
};

struct State {
  Sample recent;
  Sample lasting;
  uint32_t stale_rounds;  // Rounds left whose feedback is from before the rate hint fell.
};
static_assert(sizeof(State) <= BRAID_CC_STATE_BYTES);

constexpr float kRecentPackets = 128;
constexpr float kLastingPackets = 1024;

// Random loss is survived up to well past 10%. More than this in both samples is a queue
// overflowing. One run of losses on a bad link can fill the recent sample, but not the lasting one.
constexpr float kBurstLossFraction = 0.25;

// With more packets marked than this, the queue is near the top of the switch's ECN ramp.
constexpr float kHeavyMarkFraction = 0.75;

// One round for the queue to drain, and two for the smoothed RTT to follow.
constexpr uint32_t kStaleRounds = 3;

// Below this window, rounding a share to whole packets is unfair.
constexpr float kPacedBelowPackets = 8;

// Slow enough for a full queue to drain.
constexpr float kDrainingPace = 0.9;

bool shares_receiver(const braid_cc_qp& qp) { return qp.target_gbps < qp.link_gbps; }

// Senders that all follow their rate hints keep omega's worth of queue. Only more is congestion.
uint32_t tolerated_ns(const braid_cc_qp& qp) {
  return qp.profile->omega_ns + std::max(qp.min_rtt_ns / 4, qp.profile->omega_ns / 2);
}

uint32_t queueing_ns(const braid_cc_qp& qp) {
  return qp.srtt_ns - std::min(qp.srtt_ns, qp.min_rtt_ns);
}

// Senders that share a receiver should get equal rates, though windows are whole packets. A large
// share is rounded to the nearest. A share of 2.5 packets gets a window of 3, and is paced at the
// rate that 2.5 would give. After an overshoot, pacing also keeps the many retransmissions, which
// no window holds back, from overflowing the queue again.
void keep_to_share(const braid_cc_qp& qp, bool overshot) {
  const braid_cc_parameters& configured = *qp.profile;
  braid_cc_parameters& tuned = *qp.parameters;
  tuned.omega_ns = configured.omega_ns;
  tuned.rate_limit_gbps = configured.rate_limit_gbps;
  if (!shares_receiver(qp)) return;

  const auto hint = static_cast<float>(qp.target_gbps);
  const float packet_ns = static_cast<float>(8 * qp.mtu) / (configured.gamma * hint);
  const auto span_ns = static_cast<float>(qp.min_rtt_ns + configured.omega_ns);
  const bool small = span_ns < kPacedBelowPackets * packet_ns;
  tuned.omega_ns += static_cast<uint32_t>(small ? packet_ns : packet_ns / 2);
  // With no queue, a window that was rounded up takes nothing from the other senders.
  if (!overshot && (!small || queueing_ns(qp) < configured.omega_ns / 2)) return;

  // Hints are rounded up to whole Gb/s.
  const float fair_gbps = configured.gamma * (hint - 0.5F);
  tuned.rate_limit_gbps =
      fair_gbps * (overshot ? kDrainingPace : span_ns / static_cast<float>(qp.srtt_ns));
  ++qp.counters[kRoundsPaced];
}

// Cuts QWND to the rate hint if it is `overdue`: still above the hint after a round trip. The
// baseline lowers a flow's window only as acknowledgments come, so the excess is on flows whose
// packets were all dropped. Every flow is read in any case, to restart its event counts.
void reclaim_window(braid_cc_qp* qp, bool overdue) {
  overdue = overdue && qp->qwnd > qp->qwnd_max;
  for (uint32_t id = 0; id < qp->flow_count; ++id) {
    braid_cc_flow flow;
    qp->read_flow(qp, id, &flow);
    if (overdue && flow.fwnd > 0 && flow.events.delivered == 0) qp->set_fwnd(qp, id, 0);
  }
  if (overdue) qp->qwnd = qp->qwnd_max;
}

Counter diagnose(const braid_cc_qp& qp, State& state) {
  if (shares_receiver(qp) && std::max(qp.qwnd, qp.in_flight) > qp.qwnd_max + qp.qwnd_max / 2 + 1) {
    state.stale_rounds = kStaleRounds + 1;
  }
  if (state.stale_rounds > 0) {
    state = {.stale_rounds = state.stale_rounds - 1};
    return kRoundsOvershot;
  }

  state.recent.add(qp.events, kRecentPackets);
  state.lasting.add(qp.events, kLastingPackets);
  // At a shared receiver, the queue that the rate hints allow may be long enough to be marked.
  const bool marks_expected =
      shares_receiver(qp) && state.recent.fraction(state.recent.marked) < kHeavyMarkFraction;
  if (qp.events.marked > 0 && !marks_expected) return kRoundsMarked;
  if (queueing_ns(qp) > tolerated_ns(qp)) return kRoundsDelayed;
  const auto is_heavy = [](const Sample& each) {
    return each.fraction(each.lost) > kBurstLossFraction;
  };
  return is_heavy(state.recent) && is_heavy(state.lasting) ? kRoundsBurstLoss : kRoundsClear;
}

Counter tune(braid_cc_qp* qp) {
  const braid_cc_parameters& configured = *qp->profile;
  braid_cc_parameters& tuned = *qp->parameters;
  State& state = *static_cast<State*>(qp->state);
  const bool was_overshot = state.stale_rounds > 0;
  const Counter round = diagnose(*qp, state);
  if (round == kRoundsOvershot) reclaim_window(qp, was_overshot);
  ++qp->counters[round];

  const bool congested = round != kRoundsClear && round != kRoundsOvershot;
  tuned.lambda = congested ? configured.lambda : 0;
  tuned.beta = congested || !shares_receiver(*qp) ? configured.beta : 0;
  if (congested) {
    tuned.epsilon = configured.epsilon;
  } else if (qp->events.marked == 0 && queueing_ns(*qp) < tolerated_ns(*qp) / 2) {
    const float doubling = std::max(configured.epsilon, static_cast<float>(qp->qwnd));
    tuned.epsilon = qp->last_evaluation_ns == 0 ? doubling : std::min(2 * tuned.epsilon, doubling);
  }
  return round;
}

void evaluate(braid_cc_qp* qp) { keep_to_share(*qp, tune(qp) == kRoundsOvershot); }
void evaluate_unpaced(braid_cc_qp* qp) { tune(qp); }

}  // namespace

const braid_cc_algorithm kLossAware{BRAID_CC_VERSION, "loss-aware", evaluate};
const braid_cc_algorithm kGranted{BRAID_CC_VERSION, "granted", evaluate_unpaced};

}  // namespace braid
