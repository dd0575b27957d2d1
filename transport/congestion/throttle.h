#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "transport/base/list.h"
#include "transport/base/timer_wheel.h"
#include "transport/congestion/window.h"
#include "transport/flow/tx_flow.h"
#include "transport/message/context.h"

namespace braid {

/// Paces all the QPs that send to one host, while they are too many for the path.
///
/// A QP's window is never below one packet, so enough QPs overflow any queue. The throttle is off
/// until a round trip shows that: a queue, mostly retransmissions, and fewer packets delivered than
/// QPs that sent. Then the QPs take turns, a packet each, at a rate that follows the deliveries. It
/// is off again after a round trip in which no QP had to wait.
class Throttle {
 public:
  /// One QP's membership.
  struct Member {
    virtual void on_turn() = 0;  // The member may send one packet.
    Link<Member> link{this};     // Linked while the member waits for a turn.
    uint32_t sent_in_round = 0;  // The number of the last round in which the member sent.
    bool has_turn = false;
  };

  explicit Throttle(MessageContext& context) : context_(context) {}

  bool is_on() const { return packets_per_ns_ > 0; }

  /// Of all the members' packets together.
  const RttEstimate& rtt() const { return rtt_; }

  /// Whether the member may send a packet now. If not, the member is queued for `on_turn`.
  bool admits(Member& member, bool retransmission, bool short_message) {
    if (is_on() && !takes_turn(member, short_message)) return false;
    if (std::exchange(member.sent_in_round, round_.number) != round_.number) ++round_.senders;
    if (round_.sent++ == 0 && round_.began_at == 0ns) round_.began_at = context_.now;
    round_.resent += retransmission ? 1 : 0;
    return true;
  }

  /// `omega` is the member's: how long packets may wait inside the hosts.
  void on_feedback(const Feedback& feedback, Nanos omega);

  /// A member's peer is busy. If nothing was delivered in this round, that may be why packets were
  /// resent, so they are no evidence of a crowd.
  void on_busy_peer() {
    if (round_.delivered == 0) round_.resent = 0;
  }

  /// The RTT of an echo, which has skipped the queues that data waits in.
  void on_unloaded_rtt(Nanos rtt) { min_rtt_ = std::min(min_rtt_, rtt); }

 private:
  /// The counts of one round, which ends with the first acknowledgment after an RTT.
  struct Round {
    bool is_marked() const { return 2 * marked > delivered; }

    uint32_t number = 1;
    Nanos began_at{};
    uint32_t senders = 0;
    uint32_t sent = 0;
    uint32_t resent = 0;
    uint32_t delivered = 0;
    uint32_t marked = 0;
    bool waited = false;
  };

  bool takes_turn(Member& member, bool short_message);
  bool has_waiting() const { return !long_waiting_.empty() || !short_waiting_.empty(); }
  Nanos next_turn_at() const;
  void give_turns();
  void spend_turn();
  void end_round();
  bool is_crowded(const Round& round) const;
  bool is_queue_long() const;
  double next_rate(const Round& round, double delivery, double least);

  MessageContext& context_;
  Round round_;
  RttEstimate rtt_;
  Nanos min_rtt_{kNever};
  Nanos max_rtt_{};  // Since the throttle came on.
  Nanos omega_{};

  double packets_per_ns_ = 0;  // Zero while the throttle is off.
  int clear_rounds_ = 0;       // In a row, with no marks, no overflow and no growing queue.
  Nanos last_turn_at_{};

  // The two lists alternate, so that a short message does not wait behind thousands of long ones.
  List<Member> long_waiting_;
  List<Member> short_waiting_;
  bool short_went_last_ = false;
  Timer timer_ = Timer::calling<&Throttle::give_turns>(this);
};

}  // namespace braid
