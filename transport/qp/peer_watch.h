#pragma once

#include <cstdint>
#include <memory>

#include "transport/qp/lane_monitor.h"

namespace braid {

/// Fails a QP whose peer is gone, and spares one whose peer is only hard to reach.
///
/// The QP fails after its timeout (10.4) with no sign of life from the peer. While the peer does
/// show signs of life, the QP fails only after kMaxAttempts in a row without progress, because
/// among thousands of QPs at one bottleneck a QP can wait longer than its timeout for a turn.
///
/// Echoes look for those signs. They are small enough to be sent every round trip while data backs
/// off, so they also find the end of an outage at once.
///
/// A wait for a mover is not held against the peer, at whichever end the mover is. The wait begins
/// anew with each busy notice from the peer, and with each echo that the peer's QP answers while
/// this QP's own client is stalled. A peer that dies meanwhile gives neither, and times out.
class PeerWatch {
 public:
  static constexpr uint8_t kMaxAttempts = 32;

  PeerWatch(const TagSet& tags, TagOwner& qp, const FlowSet& flows, PeerHost& host,
            const Throttle::Member& throttled, const Nanos& now)
      : tags_(tags), qp_(qp), flows_(flows), host_(host), throttled_(throttled), now_(now) {}

  /// Zero for no limit.
  void set_timeout(Nanos timeout) { timeout_ = timeout; }

  /// Nothing is in flight, and there is something to send. The wait for a read's response goes on.
  void on_flight_begins() {
    if (qp_.reads == 0 || qp_.held_tags > 0) restart();
  }

  /// The peer has settled a packet, or sent a response.
  void on_progress() { std::construct_at(&wait_, now_)->ever_progressed = true; }
  void on_hrnr();

  /// The peer's QP waits for its client's movers. With a finite `rnr_retry`, this fails a QP that
  /// has requests once the notices have gone on for its timeout.
  void on_busy_notice();
  bool is_peer_busy() const { return wait_.busy_since > 0ns; }

  /// The least time between retries. It is zero unless the peer is busy, and grows while it is.
  Nanos retry_pause() const { return is_peer_busy() ? pause_while_busy() : 0ns; }

  /// Whether a packet that was sent at `sent_at` may have waited out a stall of the peer's client.
  bool spans_stall(Nanos sent_at) const {
    return sent_at < noticed_at_ && now_ - sent_at >= BatchQueue::kStallTime;
  }

  /// The packet that was sent at `sent_at` is overdue. Returns whether to suspect an outage that no
  /// other QP is probing yet.
  bool on_unanswered(Nanos sent_at);

  /// Echoes are due from now until one is answered.
  void probe_every(Nanos interval) { wait_.echo_interval = interval; }

  /// When the next of these two calls has work to do. `due_at` is when the caller's timer was due.
  Nanos deadline() const {
    return is_waiting() ? std::min(failure_deadline(), echo_deadline()) : kNever;
  }
  bool fail_if_timed_out(Nanos due_at);
  void probe_if_due(LaneMonitor& echoes);

  /// Returns whether an outage has just ended: this echo came back, and earlier ones did not.
  bool on_echo_answered(const wire::Echo& echo, Nanos sent_at);

 private:
  /// All that has happened since the last progress.
  struct Wait {
    Nanos since{};
    Nanos attempt_ended_at{};
    Nanos answered_at{};      // The last sign of life that is on record.
    Nanos echoed_at{};        // The last echo.
    Nanos echoes_began_at{};  // The first unanswered echo; zero for none.
    Nanos echo_interval{};    // Zero unless a packet is overdue.
    Nanos busy_since{};       // The first busy notice; zero for none.
    uint8_t attempts = 0;
    bool refused = false;          // The peer has said that its QP is not ready, or does not exist.
    bool ever_progressed = false;  // Since the QP was connected.
  };

  void restart() {
    const bool ever_progressed = wait_.ever_progressed;
    std::construct_at(&wait_, now_)->ever_progressed = ever_progressed;
  }
  void excuse_wait();
  Nanos pause_while_busy() const;
  bool is_sending() const { return flows_.outstanding() > 0 || throttled_.link.linked(); }
  bool is_waiting() const { return is_sending() || qp_.reads > 0; }
  bool heeds_signs_of_life() const { return !wait_.refused && wait_.attempts < kMaxAttempts; }
  Nanos last_sign_of_life() const;
  Nanos quiet_since() const;
  Nanos echo_deadline() const;
  Nanos failure_deadline() const { return timeout_ > 0ns ? quiet_since() + timeout_ : kNever; }
  const char* diagnosis() const;

  const TagSet& tags_;
  TagOwner& qp_;
  const FlowSet& flows_;
  PeerHost& host_;
  const Throttle::Member& throttled_;
  const Nanos& now_;
  Nanos timeout_ = 30s;  // For a QP that only responds, and so is never given a timeout.
  Wait wait_;
  Nanos noticed_at_{};  // The last busy notice.
};

}  // namespace braid
