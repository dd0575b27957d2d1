#pragma once

#include <cstdint>

#include "transport/qp/context.h"
#include "transport/scheduling/policy.h"

namespace braid {

/// Moves a QP's flows off a lane that fails, probes that lane with echoes, and moves the flows back
/// when it recovers (7.5). It sends the QP's other echoes too.
class LaneMonitor {
 public:
  // The identifiers of those other echoes. A lane's probe has the lane's index in the high byte.
  static constexpr uint16_t kRttProbe = 0xffff;
  static constexpr uint16_t kPeerProbe = 0xfffe;
  static constexpr uint16_t kBusyNotice = 0xfffd;  // See QueuePair::send_notice_if_busy.

  LaneMonitor(const TagOwner& qp, const Profile& profile, EngineContext& context, FlowSet& flows,
              Window& window, SchedulingPolicy& policy)
      : qp_(qp),
        profile_(profile),
        context_(context),
        flows_(flows),
        window_(window),
        policy_(policy) {}

  /// Call this whenever the LaneSet reports that the usable lanes have changed. A flow that moves
  /// has a new deadline, as it may after `on_lane_probe_answered`.
  void on_lanes_changed();

  /// Probes go only along with data, so an idle QP sends none.
  void on_data_sent() {
    if (probe_interval_ > 0ns && context_.now >= next_probe_at_) probe_suspects();
  }
  void on_lane_probe_answered(uint16_t identifier);

  // These echoes travel in the acknowledgments' class, and so skip the queues that data waits in.
  void probe_rtt(const Lane& lane) { send_echo(lane, profile_.ack_dscp, kRttProbe); }
  void probe_peer(uint8_t tag);

 private:
  LaneSet& lanes() const { return flows_.lanes(); }
  void refill(Lane& lane);
  void probe_suspects();
  void probe(const Lane& lane);
  void send_echo(const Lane& lane, uint32_t dscp, uint16_t identifier, uint8_t tag = 0);

  Nanos probe_interval_{};  // Zero while no lane is suspect.
  Nanos next_probe_at_{};
  uint8_t peer_probes_ = 0;  // Counted, so that they take the lanes in turn.
  const TagOwner& qp_;
  const Profile& profile_;
  EngineContext& context_;
  FlowSet& flows_;
  Window& window_;
  SchedulingPolicy& policy_;
};

}  // namespace braid
