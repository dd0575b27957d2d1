// What `shortest_first` adds to a sender: the choice of a tag, and flows for short messages.
//
// The first `short_flows_` flows are set aside, one on each lane for each class. A switch lets a
// higher class overtake, which on a shared flow would look like loss. These flows are outside QWND,
// so a short message never waits for a long one's window. Each has a small window of its own, and
// what does not fit there takes the ordinary flows.

#include <algorithm>

#include "transport/qp/sender.h"

namespace braid {
namespace {

constexpr uint16_t kMaxShortWindow = 32;

}  // namespace

void Sender::set_aside(TxFlow& flow) const {
  flow.dscp = profile_.short_classes[flow.id / lanes_.all().size()].dscp;
  flow.short_window = kMaxShortWindow;
}

void Sender::end_short_flows() {
  for (TxFlow* flow : flows_) flow->short_window = 0;
  for (TxFlow* flow : flows_) flow->dscp = data_dscp_;
  flows_tried_ = short_flows_ = 0;
  recovery_.set_first_probers(1);
}

// A class comes before what is left, so that the end of a long message, which may be waiting for
// window, never hides a short one.
Sender::Choice Sender::most_urgent_tag() {
  Choice best;
  uint64_t least = UINT64_MAX;
  tags_.for_each_ready(requests_held_, [&](Tag& tag) {
    const OutboundMessage& message = tag.next_message(requests_held_);
    const uint32_t left = message.packets - message.sent;
    const uint64_t order = uint64_t{profile_.class_of(message.wire_bytes())} << 32 | left;
    if (order >= least) return;
    least = order;
    best = {&tag, left};
  });
  return best;
}

void Sender::rank(Lane& lane) {
  RankedLine& line = context_.planes[lane.path.plane].ranked;
  const Choice choice = most_urgent_tag();
  if (!lane.resending.empty()) {
    line.file(lane, 0);
  } else if (choice.tag != nullptr) {
    line.file(lane, urgency_of(choice.packets_left));
  } else {
    RankedLine::remove(lane);
  }
}

// `tag` comes in as the one that has waited longest.
TxFlow* Sender::choose_by_urgency(Lane& lane, Tag*& tag) {
  const bool is_due = passed_over_ + 1U >= kPatientShare;
  if (TxFlow* flow = is_due ? flow_for(lane, *tag) : nullptr) {
    passed_over_ = 0;
    return flow;
  }
  tag = most_urgent_tag().tag;
  TxFlow* flow = flow_for(lane, *tag);
  if (flow != nullptr && !is_due) ++passed_over_;
  return flow;
}

TxFlow* Sender::flow_for(Lane& lane, const Tag& tag) {
  const uint32_t size_class = profile_.class_of(tag.next_message(requests_held_).wire_bytes());
  const uint32_t id = size_class * lanes_.all().size() + lanes_.first_flow_of(lane);
  if (id >= short_flows_) return flow_within_grant(lane);
  TxFlow& flow = flow_at(id);
  const Tracker& tracker = flow.tracker;
  if (flow.lane != &lane || tracker.outstanding() >= flow.short_window || !tracker.has_room()) {
    return flow_within_grant(lane);
  }
  // With nothing in flight, a new path cannot overtake the old.
  if (tracker.outstanding() == 0) flow.source_port = context_.entropy.next();
  return &flow;
}

// A grant that falls leaves packets out on flows that have no window any more. If they did not
// count, each rise would send a whole window on top of them.
TxFlow* Sender::flow_within_grant(Lane& lane) {
  uint32_t under_window = outstanding_;
  for (const TxFlow* flow :
       std::span(flows_).first(std::min<size_t>(short_flows_, flows_.size()))) {
    under_window -= flow->tracker.outstanding();
  }
  return window_.was_in_fast_start() || under_window < window_.qwnd() ? open_flow(lane) : nullptr;
}

void Sender::on_short_feedback(TxFlow& flow, const Feedback& feedback) {
  const uint32_t window =
      feedback.marked + feedback.lost > 0 ? flow.short_window / 2 : flow.short_window + 1;
  flow.short_window = std::clamp<uint32_t>(window, 1, kMaxShortWindow);
  window_.on_feedback_beside(flow, feedback);
}

}  // namespace braid
