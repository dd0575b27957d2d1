// The default policy. The QPs of a plane take turns of EngineSettings::turn_packets packets.

#include "transport/scheduling/policy.h"

namespace braid {
namespace {

struct Queue final : LaneQueue {
  explicit Queue(uint32_t packets) : turn_packets(packets) {}

  bool has_output() const override { return !lanes.empty(); }

  Turn next_turn(bool shared) override {
    Lane& lane = *lanes.front();
    const uint32_t left = turn_packets - lane.turn_packets;
    return {.lane = &lane,
            .limit = shared ? 1 : left,
            .until_other = lane.ready_link.next() != nullptr ? left : Turn::kUncontended};
  }

  const uint32_t turn_packets;
  List<Lane> lanes;
};

class RoundRobin final : public SchedulingPolicy {
 public:
  using SchedulingPolicy::SchedulingPolicy;

  // A turn that a small window has interrupted resumes at the front, while both ends still have
  // the QP in their caches. Among thousands of QPs, the back of the queue is a long way off.
  void schedule(Lane& lane) override {
    if (lane.ready_link.linked()) return;
    List<Lane>& lanes = static_cast<Queue*>(lane.queue)->lanes;
    lane.turn_packets > 0 ? lanes.push_front(lane.ready_link) : lanes.push_back(lane.ready_link);
  }

  void end_turn(const Turn& turn) override {
    Lane& lane = *turn.lane;
    auto& queue = static_cast<Queue&>(*lane.queue);
    lane.turn_packets = turn.finished ? 0 : lane.turn_packets + turn.packets;
    if (turn.blocked) {
      lane.ready_link.unlink();
    } else if (lane.turn_packets >= queue.turn_packets) {
      lane.turn_packets = 0;
      queue.lanes.push_back(lane.ready_link);
    }
  }
};

std::unique_ptr<LaneQueue> make_queue(uint32_t /*gbps*/, uint32_t turn_packets) {
  return std::make_unique<Queue>(turn_packets);
}

}  // namespace

const PolicyKind kRoundRobin{"round-robin", make_policy<RoundRobin>, make_queue, nullptr};

}  // namespace braid
