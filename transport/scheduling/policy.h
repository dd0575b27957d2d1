#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <memory>
#include <optional>
#include <string_view>

#include "transport/congestion/fast_start.h"
#include "transport/scheduling/tag_set.h"
#include "transport/scheduling/transmit_scheduler.h"

namespace braid {

/// Decides for one QP when its lanes get their planes, and which tag and flow a turn begins with.
/// No method is virtual that runs for every packet of a turn.
class SchedulingPolicy {
 public:
  /// What a policy works with.
  struct Inputs {
    const Profile& profile;
    TagSet& tags;
    FlowSet& flows;
    Window& window;
    FastStart& fast_start;
    MessageContext& context;
  };

  explicit SchedulingPolicy(const Inputs& inputs) : in_(inputs) {}
  virtual ~SchedulingPolicy() = default;

  /// The lane may have a packet to send, and so belongs in its queue. It may be there already.
  virtual void schedule(Lane& lane) = 0;

  /// Moves the turn's lane within its queue or, if the lane is blocked, takes it out.
  virtual void end_turn(const Turn& turn) = 0;

  /// The flow for the first packet of a turn, or null. `tag` comes in as the tag that has waited
  /// longest, and may be replaced. The rest of a turn takes the tags and the flows in rotation, so
  /// a policy that must choose for every packet grants turns of one packet.
  virtual TxFlow* choose(Lane& lane, Tag*& /*tag*/) { return next_flow(lane); }

  /// The Window has just applied this feedback.
  virtual void on_feedback(const Feedback& /*feedback*/) {}

  /// Packets have been acknowledged or abandoned, so fewer are outstanding.
  virtual void on_packets_settled() {}

  /// Schedules every lane that could carry a new packet.
  void wake() {
    FlowSet& flows = in_.flows;
    // In these cases a lane can send although none of its flows is listed as open.
    const bool may_open =
        in_.fast_start.is_active() || flows.outstanding() == 0 || flows.reserved() > 0;
    for (uint32_t i = 0; i < flows.lanes().size(); ++i) {
      Lane& lane = flows.lanes().home_of(i);
      if (!lane.open.empty() || !lane.resending.empty() || (lane.usable && may_open))
        schedule(lane);
    }
  }

  /// The lane's next ordinary flow that has window, or null.
  TxFlow* next_flow(Lane& lane) {
    TxFlow* flow = FlowSet::next_open(lane);
    return flow != nullptr ? flow : in_.fast_start.open_flow(lane, in_.context.now);
  }

 protected:
  const Inputs in_;
};

/// A scheduling policy that a profile can name.
struct PolicyKind {
  std::string_view name;
  std::unique_ptr<SchedulingPolicy> (*make)(const SchedulingPolicy::Inputs&);
  TransmitScheduler::MakeQueue make_queue;

  /// For a receiver: the urgency of a packet's sender, by which FairShare weighs the sender's rate
  /// hint. Null for a policy whose senders get equal hints.
  std::optional<uint8_t> (*rank_sender)(const Profile&, uint32_t mtu, const wire::DataPacket&);
};

template <class Policy>
std::unique_ptr<SchedulingPolicy> make_policy(const SchedulingPolicy::Inputs& inputs) {
  return std::make_unique<Policy>(inputs);
}

extern const PolicyKind kRoundRobin, kShortestFirst;
inline constexpr std::array kPolicies{&kRoundRobin, &kShortestFirst};

inline const PolicyKind& policy_of(const Profile& profile) {
  const auto* found = std::ranges::find(kPolicies, profile.scheduling, &PolicyKind::name);
  assert(found != kPolicies.end());
  return **found;
}

}  // namespace braid
