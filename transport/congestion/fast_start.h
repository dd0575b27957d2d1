#pragma once

#include <cstdint>

#include "transport/congestion/window.h"

namespace braid {

/// Lets a QP send its first flight without feedback, by widening a flow's window for each packet.
/// Fast start ends at `initial_qwnd`, at a mark or a timeout, when an acknowledgment finds data
/// waiting, or when a flight has lasted a round trip. It begins again after `fast_start_idle`.
class FastStart {
 public:
  FastStart(const Profile& profile, const TagOwner& qp, FlowSet& flows, Window& window)
      : profile_(profile), qp_(qp), flows_(flows), window_(window) {}

  /// As of the last event: only `open_flow` notices that the limit or the time has been reached.
  bool is_active() const { return active_; }

  /// Nothing is in flight, and there is something to send.
  void on_flight_begins(Nanos now);
  void on_feedback(const Feedback& feedback, Nanos now);
  void on_timeout() { active_ = false; }

  /// Opens one of the lane's flows for one more packet. Null if fast start allows none.
  TxFlow* open_flow(Lane& lane, Nanos now);

 private:
  uint32_t limit() const;
  bool goes_on(Nanos now) const;
  bool is_behind(const Lane& lane) const;
  TxFlow* widen(TxFlow& flow);

  bool active_ = true;
  const Profile& profile_;
  const TagOwner& qp_;
  FlowSet& flows_;
  Window& window_;
  Nanos flight_began_at_{};
  Nanos last_feedback_at_{};
};

}  // namespace braid
