// The policy of the `latency` profile, after Homa: the message with the fewest packets left goes
// first, and a receiver gives the largest rate hint to the sender that is nearest to finishing.
//
// Each class of short messages has a reserved flow on each lane. A switch lets a higher class
// overtake, which on a shared flow would look like loss. Reserved flows are outside QWND, so a
// short message never waits for a long one's window. What does not fit their own small windows
// takes the ordinary flows.

#include <algorithm>
#include <array>
#include <bit>

#include "transport/congestion/fair_share.h"
#include "transport/scheduling/policy.h"

namespace braid {
namespace {

// The index of the message's short class, or the number of classes for a long message.
uint32_t class_of(const Profile& profile, uint32_t message_bytes) {
  return std::ranges::count_if(profile.short_classes,
                               [&](ShortClass each) { return each.up_to_bytes < message_bytes; });
}

/// The lanes that wait for one plane, in order of urgency. A turn is one packet.
///
/// No packet can overtake those that are already in the NIC. So the queue estimates how long the
/// link needs for what has been sent, and while that is too long it serves only urgency 0.
class RankedQueue final : public LaneQueue {
 public:
  explicit RankedQueue(uint32_t gbps) : gbps_(gbps) {}

  bool has_output() const override { return !(pause_.armed() ? by_urgency_[0] : by_wait_).empty(); }

  Turn next_turn(bool shared) override {
    Lane& lane = next_lane();
    const bool contended = shared || by_wait_.front() != &lane || lane.wait_link.next() != nullptr;
    return {.lane = &lane, .limit = 1, .until_other = contended ? 1 : Turn::kUncontended};
  }

  /// Queues the lane, or moves it if its urgency has changed.
  void place(Lane& lane, uint8_t urgency) {
    if (lane.ready_link.linked() && lane.urgency == urgency) return;
    // A lane that has become more urgent goes to the front, so that its message is not interleaved.
    const bool gained = lane.ready_link.linked() && urgency < lane.urgency && urgency > 0;
    List<Lane>& peers = by_urgency_[urgency];
    gained ? peers.push_front(lane.ready_link) : peers.push_back(lane.ready_link);
    occupied_ |= 1U << urgency;
    lane.urgency = urgency;
    by_wait_.enlist(lane.wait_link);
  }

  static void remove(Lane& lane) {
    lane.ready_link.unlink();
    lane.wait_link.unlink();
  }

  /// `nic_queue` is the most time that the NIC may have left to send, or zero for no limit.
  void on_sent(const Turn& turn, Nanos nic_queue, Nanos now, TimerWheel& timers) {
    Lane& lane = *turn.lane;
    since_oldest_ = (since_oldest_ + 1) % kPacketsPerOldest;
    by_wait_.push_back(lane.wait_link);
    if (lane.urgency == 0) by_urgency_[0].push_back(lane.ready_link);

    // Urgency 0 is served even during a pause, so the estimate needs a cap.
    const Nanos wire_time(8 * turn.bytes / gbps_);
    link_free_at_ = std::min(std::max(link_free_at_, now), now + 2 * nic_queue) + wire_time;
    if (nic_queue > 0ns && !pause_.armed() && link_free_at_ - now > nic_queue + wire_time) {
      timers.arm(pause_, link_free_at_ - nic_queue / 2);
    }
  }

 private:
  Lane& next_lane() {
    if (since_oldest_ + 1 >= kPacketsPerOldest) return *by_wait_.front();
    while (by_urgency_[std::countr_zero(occupied_)].empty()) occupied_ &= occupied_ - 1;
    return *by_urgency_[std::countr_zero(occupied_)].front();
  }

  void resume() {}  // Nothing to do: the pause lasts only while `pause_` is armed.

  const uint32_t gbps_;
  std::array<List<Lane>, kUrgencies> by_urgency_;
  uint32_t occupied_ = 0;      // A bit for each of those lists that may not be empty.
  List<Lane> by_wait_;         // The same lanes, by when they last sent.
  uint32_t since_oldest_ = 0;  // Packets since the front of `by_wait_` had the turn.
  Nanos link_free_at_{};
  Timer pause_ = Timer::calling<&RankedQueue::resume>(this);
};

class ShortestFirst final : public SchedulingPolicy {
 public:
  explicit ShortestFirst(const Inputs& inputs) : SchedulingPolicy(inputs) {
    in_.flows.reserve(in_.profile.short_classes.size());
  }

  void schedule(Lane& lane) override {
    const Candidate best = most_urgent();
    if (!lane.resending.empty()) {
      queue_of(lane).place(lane, 0);
    } else if (best.tag != nullptr) {
      queue_of(lane).place(lane, urgency_of(best.packets_left));
    } else {
      RankedQueue::remove(lane);
    }
  }

  void end_turn(const Turn& turn) override {
    if (turn.blocked) {
      RankedQueue::remove(*turn.lane);
      return;
    }
    queue_of(*turn.lane).on_sent(turn, in_.profile.nic_queue, in_.context.now, in_.context.timers);
    schedule(*turn.lane);
  }

  TxFlow* choose(Lane& lane, Tag*& tag) override {
    const bool oldest_is_due = since_oldest_ + 1 >= kPacketsPerOldest;
    if (TxFlow* flow = oldest_is_due ? flow_for(lane, *tag) : nullptr) {
      since_oldest_ = 0;
      return flow;
    }
    tag = most_urgent().tag;
    TxFlow* flow = flow_for(lane, *tag);
    if (flow != nullptr && !oldest_is_due) ++since_oldest_;
    return flow;
  }

  // Treats the rate hint as a grant. A hint that ranks senders says nothing about the path, so the
  // window that a low hint takes away comes back at once when the hint rises. A loss meanwhile
  // shows that the path has no room for the whole window, and halves the window to be restored.
  void on_feedback(const Feedback& feedback) override {
    if (in_.fast_start.is_active()) return;
    if (feedback.lost > 0) withheld_ /= 2;
    const uint32_t earned = in_.window.qwnd() + withheld_;
    const uint32_t granted = std::min(earned, in_.window.qwnd_max());
    if (granted != in_.window.qwnd()) in_.window.resize_all(granted);
    withheld_ = earned - granted;
  }

  // The grant spans all the flows, so any lane may now have room.
  void on_packets_settled() override {
    if (in_.tags.any_ready()) wake();
  }

 private:
  struct Candidate {
    Tag* tag = nullptr;
    uint32_t size_class = UINT32_MAX;
    uint32_t packets_left = 0;
  };

  static RankedQueue& queue_of(const Lane& lane) { return static_cast<RankedQueue&>(*lane.queue); }

  // The class counts before the packets left. Otherwise the end of a long message, which may be
  // waiting for window, could hide a short message.
  Candidate most_urgent() {
    Candidate best;
    in_.tags.for_each_ready(in_.flows.requests_held(), [&](Tag& tag) {
      const OutboundMessage& message = tag.next_message(in_.flows.requests_held());
      const uint32_t size_class = class_of(in_.profile, message.wire_bytes());
      const uint32_t left = message.packets - message.sent;
      if (std::pair(size_class, left) < std::pair(best.size_class, best.packets_left)) {
        best = {&tag, size_class, left};
      }
    });
    return best;
  }

  TxFlow* flow_for(Lane& lane, const Tag& tag) {
    FlowSet& flows = in_.flows;
    const uint32_t size_class =
        class_of(in_.profile, tag.next_message(flows.requests_held()).wire_bytes());
    const uint32_t id = size_class * flows.lanes().size() + flows.lanes().first_flow_of(lane);
    if (id >= flows.reserved()) return flow_within_grant(lane);
    TxFlow& flow = flows.at(id);
    const Tracker& sent = flow.tracker;
    if (flow.lane != &lane || sent.outstanding() >= flow.reserved_window || !sent.has_room()) {
      return flow_within_grant(lane);
    }
    flow.dscp = in_.profile.short_classes[size_class].dscp;
    // With nothing in flight, a new path cannot overtake the old.
    if (sent.outstanding() == 0) flows.change_path(flow);
    return &flow;
  }

  // Holds the packets of all ordinary flows together to QWND. A grant that falls leaves packets
  // outstanding on flows with no window, and each rise would send a whole window on top of those.
  TxFlow* flow_within_grant(Lane& lane) {
    uint32_t ordinary = in_.flows.outstanding();
    for (const TxFlow* flow : in_.flows.all()) {
      if (!flow->is_reserved()) break;
      ordinary -= flow->tracker.outstanding();
    }
    return in_.fast_start.is_active() || ordinary < in_.window.qwnd() ? next_flow(lane) : nullptr;
  }

  uint32_t since_oldest_ = 0;  // Packets since the tag that has waited longest sent one.
  uint32_t withheld_ = 0;      // The window that the grant has taken away.
};

std::unique_ptr<LaneQueue> make_queue(uint32_t gbps, uint32_t /*turn_packets*/) {
  return std::make_unique<RankedQueue>(gbps);
}

// Only a write says how long it is. Any other message is taken to have as far to go as it has come.
// A short message leaves its sender's rank alone, since rate hints do not govern reserved flows.
std::optional<uint8_t> rank_sender(const Profile& profile, uint32_t mtu,
                                   const wire::DataPacket& packet) {
  const uint32_t arrived = packet.posn + 1;
  const bool knows_length = packet.length > 0 && !packet.payload.empty();
  const uint32_t bytes = knows_length ? packet.length : arrived * mtu;
  if (class_of(profile, bytes) < profile.short_classes.size()) return std::nullopt;
  return urgency_of(knows_length ? packets_for(bytes, mtu) - arrived : arrived);
}

}  // namespace

const PolicyKind kShortestFirst{"shortest-first", make_policy<ShortestFirst>, make_queue,
                                rank_sender};

}  // namespace braid
