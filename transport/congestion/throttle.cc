#include "transport/congestion/throttle.h"

#include <cmath>

namespace braid {
namespace {

constexpr int kRttGainShift = 2;

// The steps are small because a thousand hosts may take the same one at once, and the queue holds
// less than a packet from each.
constexpr double kDecrease = 0.04;
constexpr double kLargestDecrease = 0.25;
constexpr double kIncrease = 0.01;

// After this many clear rounds in a row, which a full link rarely allows, the increase doubles
// with each further round.
constexpr int kRoundsToTrustAClearPath = 6;

// The least rate is a packet in this many of the longest round trips. Every clear round also adds
// half of that rate, which evens out the rates of hosts that share a link.
constexpr double kLongestGapRtts = 16;

}  // namespace

bool Throttle::takes_turn(Member& member, bool short_message) {
  if (std::exchange(member.has_turn, false)) return true;
  if (!has_waiting() && next_turn_at() <= context_.now) {
    spend_turn();
    return true;
  }
  (short_message ? short_waiting_ : long_waiting_).enlist(member.link);
  round_.waited = true;
  context_.timers.arm_by(timer_, next_turn_at());
  return false;
}

Nanos Throttle::next_turn_at() const {
  return last_turn_at_ + Nanos(static_cast<int64_t>(1 / packets_per_ns_));
}

// Turns that were missed while this host was busy are made up for, up to omega's worth.
void Throttle::spend_turn() {
  last_turn_at_ = std::max(next_turn_at(), context_.now - omega_);
  ++context_.counters.tx_throttled_packets;
}

void Throttle::give_turns() {
  while (has_waiting() && next_turn_at() <= context_.now) {
    spend_turn();
    short_went_last_ = long_waiting_.empty() || (!short_waiting_.empty() && !short_went_last_);
    Member& member = *(short_went_last_ ? short_waiting_ : long_waiting_).pop_front();
    member.has_turn = true;
    member.on_turn();
  }
  if (has_waiting()) context_.timers.arm(timer_, next_turn_at());
}

void Throttle::on_feedback(const Feedback& feedback, Nanos omega) {
  omega_ = omega;
  round_.delivered += feedback.delivered;
  round_.marked += feedback.marked;
  if (feedback.rtt == 0ns) return;
  rtt_.add(feedback.rtt, kRttGainShift);
  min_rtt_ = std::min(min_rtt_, feedback.rtt);
  max_rtt_ = is_on() ? std::max(max_rtt_, feedback.rtt) : feedback.rtt;
  if (context_.now - round_.began_at >= rtt_.smoothed()) end_round();
}

void Throttle::end_round() {
  const Round round =
      std::exchange(round_, {.number = round_.number + 1, .began_at = context_.now});
  const double delivery =
      round.delivered / static_cast<double>((context_.now - round.began_at).count());
  const double least = 1 / (kLongestGapRtts * static_cast<double>(max_rtt_.count()));
  if (!is_on()) {
    if (!is_crowded(round)) return;
    packets_per_ns_ = std::clamp(delivery, least, 1.0);
    clear_rounds_ = 0;
    last_turn_at_ = context_.now;
  } else if (!round.waited && !has_waiting()) {
    packets_per_ns_ = 0;
  } else {
    packets_per_ns_ = std::clamp(next_rate(round, delivery, least), least, 1.0);
    if (has_waiting()) context_.timers.arm(timer_, next_turn_at());
  }
}

bool Throttle::is_crowded(const Round& round) const {
  return round.senders > std::max(round.delivered, 1U) && round.resent > round.delivered &&
         (round.is_marked() || is_queue_long());
}

bool Throttle::is_queue_long() const {
  return rtt_.latest() > std::max(min_rtt_ + min_rtt_ / 4 + omega_, max_rtt_ / 2);
}

double Throttle::next_rate(const Round& round, double delivery, double least) {
  const double rate = packets_per_ns_;
  const bool overflows = is_queue_long() && 4 * round.delivered < 3 * round.sent;
  if (overflows || round.is_marked()) {
    clear_rounds_ = 0;
    return (1 - kDecrease) *
           (overflows ? std::clamp(delivery, (1 - kLargestDecrease) * rate, rate) : rate);
  }
  // A queue shows in the RTT long before it is marked.
  const bool queue_grows = rtt_.latest() > rtt_.smoothed() + rtt_.smoothed() / 8;
  clear_rounds_ = queue_grows ? 0 : std::min(clear_rounds_ + 1, 4 * kRoundsToTrustAClearPath);
  const int doublings = std::max(clear_rounds_ - kRoundsToTrustAClearPath, 0);
  return rate + rate * std::min(std::ldexp(kIncrease, doublings), 1.0) + least / 2;
}

}  // namespace braid
