#include "transport/multipath/flow_set.h"

#include <algorithm>
#include <cassert>
#include <numeric>

#include "transport/message/messages.h"

namespace braid {

FlowSet::~FlowSet() {
  for (TxFlow* flow : flows_) context_.tx_flows.release(flow);
}

void FlowSet::reserve(uint32_t per_lane) {
  assert(flows_.empty());
  if ((per_lane + 1) * lanes_.size() <= limit_) used_below_ = reserved_ = per_lane * lanes_.size();
}

void FlowSet::lower_limit(uint32_t limit) {
  limit_ = std::min(limit_, limit);
  if (reserved_ == 0 || limit_ >= reserved_ + lanes_.size()) return;
  for (TxFlow* flow : flows_) {
    flow->reserved_window = 0;
    flow->dscp = dscp_;
  }
  used_below_ = reserved_ = 0;
}

TxFlow& FlowSet::at(uint32_t id) {
  while (flows_.size() <= id) {
    TxFlow* flow = context_.tx_flows.acquire(flows_.size(), context_.sent_packets);
    change_path(*flow);
    flow->lane = &lanes_.place(*flow);
    flow->dscp = dscp_;
    if (flow->id < reserved_) flow->reserved_window = TxFlow::kMaxReservedWindow;
    flows_.push_back(flow);
  }
  return *flows_[id];
}

TxFlow* FlowSet::activate() {
  if (flows_.size() < reserved_) return &at(reserved_);
  const auto allowed = all().first(std::min<size_t>(flows_.size(), limit_));
  const auto found = std::ranges::find_if(allowed, &TxFlow::is_inactive);
  if (found == allowed.end()) return flows_.size() < limit_ ? &at(flows_.size()) : nullptr;
  change_path(**found);
  (*found)->rtt = {};
  return *found;
}

bool FlowSet::has_unused() {
  for (; used_below_ < std::min<size_t>(flows_.size(), limit_); ++used_below_) {
    const TxFlow& flow = *flows_[used_below_];
    if (flow.window == 0 && flow.tracker.last_sent_at() == 0ns) return true;
  }
  return false;
}

void FlowSet::move(TxFlow& flow, Lane& to) {
  delist(flow);
  flow.resend_link.unlink();
  flow.lane = &to;
  flow.rtt = {};
  flow.probes = flow.timeouts = 0;
  enlist(flow);
}

void FlowSet::list(TxFlow& flow) {
  Lane& lane = *flow.lane;
  if (flow.tracker.due() > 0) lane.resending.enlist(flow.resend_link);
  if (!flow.is_open() || flow.open_link.linked()) return;
  lane.open.push_back(flow.open_link);
  ++lane.open_count;
}

void FlowSet::delist(TxFlow& flow) {
  if (flow.open_link.linked()) --flow.lane->open_count;
  flow.open_link.unlink();
  assert((flow.lane->open_count == 0) == flow.lane->open.empty());
}

void FlowSet::enlist(TxFlow& flow) {
  list(flow);
  if (flow.tracker.due() > 0 || flow.is_open()) on_ready_(*flow.lane, flow.tracker.due() > 0);
}

// Nobody needs to hear that the lane is ready, since the lane is having its turn.
void FlowSet::rotate(TxFlow& flow, uint32_t bytes, uint32_t mtu) {
  flow.lane->front_bytes += bytes;
  if (flow.lane->front_bytes < mtu && flow.is_open()) return;
  flow.lane->front_bytes = 0;
  delist(flow);
  list(flow);
}

void FlowSet::on_settled(TxFlow& flow, uint32_t packets) {
  outstanding_ -= packets;
  flow.forced = std::min<uint32_t>(flow.forced, flow.tracker.due());
  assert(outstanding_ == std::transform_reduce(flows_.begin(), flows_.end(), 0U, std::plus(),
                                               [](auto* f) { return f->tracker.outstanding(); }));
}

void FlowSet::abandon(TxFlow& flow, Tracker::Filter unwanted) {
  const uint32_t had = flow.tracker.outstanding();
  flow.tracker.abandon(unwanted);
  on_settled(flow, had - flow.tracker.outstanding());
}

void FlowSet::probe(TxFlow& flow) {
  flow.tracker.probe();
  flow.forced = 1;
  enlist(flow);
}

void FlowSet::time_out(TxFlow& flow, uint32_t packets) const {
  flow.forced = std::min(packets, flow.tracker.outstanding());
  flow.tracker.time_out(flow.forced);
  if (!requests_held_) return;

  // The oldest packets may all be held requests. Responses go too, or the timer would fire again
  // at once.
  int left = flow.forced;
  flow.tracker.make_due(
      [&](const SentPacket& each) { return is_response(each.message->operation) && left-- > 0; },
      Resend::kTimeout);
}

void FlowSet::hold_requests(TxFlow& flow) {
  requests_held_ = true;
  flow.tracker.make_due(
      [](const SentPacket& each) { return !is_response(each.message->operation); }, Resend::kHrnr);
}

void FlowSet::release_requests() {
  requests_held_ = false;
  for (TxFlow* flow : flows_) enlist(*flow);
}

}  // namespace braid
