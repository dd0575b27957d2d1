#include "transport/congestion/loss_aware.h"

#include <algorithm>
#include <cstdint>

namespace braid {
namespace {

enum Counter : uint8_t { kRoundsClear, kRoundsMarked, kRoundsDelayed, kRoundsBurstLoss };

struct State {
  float recent_sent;  // Both decay, so that a small window still sees a fair sample.
  float recent_lost;
};
static_assert(sizeof(State) <= BRAID_CC_STATE_BYTES);

constexpr float kLossSamplePackets = 128;

// Random loss is survived up to well past 10%. More than this is a queue overflowing.
constexpr float kBurstLossFraction = 0.25;

bool is_burst_loss(const braid_cc_events& events, State& state) {
  const auto sent = static_cast<float>(events.delivered + events.retransmitted);
  const float kept = std::max(0.0F, 1 - sent / kLossSamplePackets);
  state.recent_sent = state.recent_sent * kept + sent;
  state.recent_lost = state.recent_lost * kept + static_cast<float>(events.retransmitted);
  return state.recent_lost > kBurstLossFraction * std::max(state.recent_sent, 32.0F);
}

void evaluate(braid_cc_qp* qp) {
  const braid_cc_parameters& configured = *qp->profile;
  braid_cc_parameters& tuned = *qp->parameters;

  // Senders that all follow their hints keep omega's worth of queue; only more than that is news.
  const uint32_t queueing_ns = qp->srtt_ns - std::min(qp->srtt_ns, qp->min_rtt_ns);
  const uint32_t tolerated_ns = configured.omega_ns + qp->min_rtt_ns / 4;
  const bool marked = qp->events.marked > 0;
  const bool delayed = queueing_ns > tolerated_ns;
  const bool burst_loss = is_burst_loss(qp->events, *static_cast<State*>(qp->state));
  const bool congested = marked || delayed || burst_loss;

  tuned.lambda = congested ? configured.lambda : 0;
  if (congested) {
    tuned.epsilon = configured.epsilon;
  } else if (queueing_ns < tolerated_ns / 2) {
    const float doubling = std::max(configured.epsilon, static_cast<float>(qp->qwnd));
    tuned.epsilon = qp->last_evaluation_ns == 0 ? doubling : std::min(2 * tuned.epsilon, doubling);
  }

  Counter counter = kRoundsClear;
  if (burst_loss) counter = kRoundsBurstLoss;
  if (delayed) counter = kRoundsDelayed;
  if (marked) counter = kRoundsMarked;
  ++qp->counters[counter];
}

}  // namespace

const braid_cc_algorithm kLossAware{BRAID_CC_VERSION, "loss-aware", evaluate};

}  // namespace braid
