#include <algorithm>
#include <cmath>
#include <cstdint>

#include "transport/congestion/algorithms.h"

namespace braid {
namespace {

// A device's algorithms share one array of counters, so these follow the default algorithm's.
enum Counter : uint8_t { kRoundsUnderTarget = 8, kRoundsOverTarget, kRoundsLossy };

// The target rises by up to kScalingRange omegas, as the window falls between these two.
constexpr float kLargeWindow = 100;
constexpr float kLeastWindow = 0.1;
constexpr float kScalingRange = 5;

// More loss than this is a queue overflowing, even if that queue is too short to show as delay.
constexpr float kBurstLossFraction = 0.25;
constexpr float kLeastSamplePackets = 32;

// A shared queue also drains for a moment after its senders have cut together.
constexpr uint32_t kRoundsToTrustAnEmptyPath = 5;

struct State {
  float shortfall;  // The window is `qwnd` less this, so that it can be a fraction of one packet.
  bool just_cut;    // This round's feedback is from packets sent before the last cut.
  uint32_t empty_rounds;  // In a row, with next to no queue.
};
static_assert(sizeof(State) <= BRAID_CC_STATE_BYTES);

float tolerated_queue_ns(const braid_cc_qp& qp, float window) {
  const auto rarity = [](float packets) {
    return 1 / std::sqrt(packets) - 1 / std::sqrt(kLargeWindow);
  };
  const float scaling = std::clamp(rarity(window) / rarity(kLeastWindow), 0.0F, 1.0F);
  return static_cast<float>(qp.profile->omega_ns) * (1 + kScalingRange * scaling);
}

// Swift halves the window for any loss. With no queue, Braid takes light loss to be random.
bool has_congestive_loss(const braid_cc_events& events, bool queued) {
  const auto sent = static_cast<float>(events.delivered + events.retransmitted);
  const float bearable = queued ? 0 : kBurstLossFraction * std::max(sent, kLeastSamplePackets);
  return static_cast<float>(events.retransmitted) > bearable;
}

// Swift's one packet a round trip would take a thousand round trips to fill a long, fast path.
// So the increase doubles for as long as the path stays empty.
float next_increase(const braid_cc_qp& qp, const State& state) {
  const float least = qp.profile->epsilon;
  if (state.empty_rounds < kRoundsToTrustAnEmptyPath) return least;
  return std::max(least, std::min(2 * qp.parameters->epsilon, static_cast<float>(qp.qwnd)));
}

void evaluate(braid_cc_qp* qp) {
  const braid_cc_parameters& configured = *qp->profile;
  braid_cc_parameters& tuned = *qp->parameters;
  State& state = *static_cast<State*>(qp->state);

  float window = std::max(static_cast<float>(qp->qwnd) - state.shortfall, kLeastWindow);
  const auto rtt = static_cast<float>(qp->srtt_ns);
  const float queue = rtt - static_cast<float>(qp->min_rtt_ns);
  const float tolerated = tolerated_queue_ns(*qp, window);
  const bool lossy = has_congestive_loss(qp->events, queue > tolerated / 2);
  const bool congested = lossy || queue > tolerated;
  ++qp->counters[lossy ? kRoundsLossy : congested ? kRoundsOverTarget : kRoundsUnderTarget];

  const bool empty = !lossy && queue < tolerated / 4;
  state.empty_rounds = empty ? std::min(state.empty_rounds + 1, kRoundsToTrustAnEmptyPath) : 0;
  state.just_cut = congested && !state.just_cut;
  if (state.just_cut) {
    const float excess = configured.beta * (queue - tolerated) / rtt;
    window *= 1 - (lossy ? configured.lambda : std::min(excess, configured.lambda));
  } else if (!congested && window < 1) {
    window = std::min(window + configured.epsilon * window, 1.0F);
  }
  window = std::max(window, kLeastWindow);
  qp->qwnd = std::min(qp->qwnd, static_cast<uint32_t>(std::ceil(window)));
  state.shortfall = static_cast<float>(qp->qwnd) - window;

  // From one packet up, the baseline makes the additive increase. Below that, packets are paced.
  tuned.beta = tuned.lambda = 0;
  tuned.epsilon = congested || window < 1 ? 0 : next_increase(*qp, state);
  // Pacing by an RTT that a host's stall has stretched would put off the next sample for too long.
  const float paced_rtt = std::min(rtt, static_cast<float>(qp->min_rtt_ns) + tolerated);
  tuned.rate_limit_gbps = window < 1 ? window * static_cast<float>(8 * qp->mtu) / paced_rtt : 0;
}

}  // namespace

const braid_cc_algorithm kSwift{BRAID_CC_VERSION, "swift", evaluate};

}  // namespace braid
