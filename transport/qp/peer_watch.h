#pragma once

#include <cstdint>

#include "transport/base/time.h"

namespace braid {

/// Tells a peer that is gone from one that is only hard to reach, while a QP makes no progress.
///
/// The QP fails after its patience (10.4) with no sign of life from the peer. While the peer does
/// show signs of life, the QP fails only once kMaxAttempts in a row have come to nothing. Among
/// thousands of QPs at one bottleneck, a QP can wait for longer than its patience between two
/// turns.
///
/// Echoes look for those signs. They are small enough to be sent every round trip while data backs
/// off, so they also find the end of an outage at once.
class PeerWatch {
 public:
  static constexpr uint8_t kMaxAttempts = 32;

  /// Zero for no limit.
  void set_patience(Nanos patience) { patience_ = patience; }

  /// The QP begins to wait, or waits afresh.
  void restart(Nanos now) { wait_ = {.since = now}; }

  /// The peer has settled a packet, or sent a response.
  void on_progress(Nanos now) {
    restart(now);
    ever_progressed_ = true;
  }

  /// Time in which this host was not running is not held against the peer.
  void on_local_stall(Nanos stall, Nanos host_heard_at, Nanos now);

  /// Nothing has come of the packet that was sent at `sent_at`. Returns whether the whole QP has
  /// been without progress for long enough to suspect an outage.
  bool on_unanswered(Nanos sent_at, Nanos now);

  /// Echoes are due from now until one is answered.
  void probe_every(Nanos interval) { wait_.echo_interval = interval; }

  bool has_waited_since(Nanos time) const { return wait_.since <= time; }
  void on_hrnr() { wait_.refused = true; }

  /// When the next echo is due, and when the QP fails. `host_heard_at` is when the peer's host last
  /// answered any QP, or zero if that says nothing of the peer's own QP.
  Nanos echo_deadline(Nanos host_heard_at) const;
  Nanos give_up_deadline(Nanos host_heard_at) const;

  /// Returns a time by which another echo will have followed it, or zero if none may.
  Nanos on_echo_sent(Nanos now);

  /// Returns whether an outage has just ended: this echo came back, and earlier ones did not.
  bool on_echo_answered(Nanos sent_at, bool peer_is_well, Nanos now);

  /// Why the QP gives up, for the log.
  const char* diagnosis() const;

 private:
  /// All that has happened since the last progress.
  struct Wait {
    Nanos since{};
    Nanos attempt_ended_at{};
    Nanos answered_at{};      // The last sign of life that is on record.
    Nanos echoed_at{};        // The last echo.
    Nanos echoes_began_at{};  // The first of those that are unanswered; zero for none.
    Nanos echo_interval{};    // Zero unless a packet is overdue.
    uint8_t attempts = 0;
    bool refused = false;  // The peer has said that its QP is not ready, or does not exist.
  };

  bool is_excusable() const { return !wait_.refused && wait_.attempts < kMaxAttempts; }
  Nanos quiet_since(Nanos host_heard_at) const;

  // The default is for a QP that only responds, and so was never given a timeout.
  Nanos patience_ = 30s;
  Wait wait_;
  bool ever_progressed_ = false;
};

}  // namespace braid
