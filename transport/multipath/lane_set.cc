#include "transport/multipath/lane_set.h"

#include <algorithm>
#include <cassert>

namespace braid {
namespace {

constexpr float kLossSamplePackets = 128;

}  // namespace

LaneSet::LaneSet(std::span<const Path> paths, uint32_t hash, Nanos port_debounce, bool shed_lossy)
    : port_debounce_(port_debounce),
      shed_lossy_(shed_lossy),
      lanes_(paths.size()),
      base_(hash % paths.size()),
      failovers_(hash / paths.size()),
      usable_count_(paths.size()) {
  for (size_t i = 0; i < paths.size(); ++i) lanes_[i].path = paths[i];
}

bool LaneSet::has_suspects() const { return std::ranges::any_of(lanes_, &Lane::suspect); }

uint32_t LaneSet::first_flow_of(const Lane& lane) const {
  return (index_of(lane) + size() - base_) % size();
}

Lane& LaneSet::place(const TxFlow& flow) {
  if (Lane& home = home_of(flow.id); home.usable) return home;
  if (flow.lane != nullptr && flow.lane->usable) return *flow.lane;
  // Every usable lane is as likely as any other to be a QP's first substitute (7.5.4).
  uint32_t skipped = failovers_++ % usable_count_;
  return *std::ranges::find_if(lanes_,
                               [&](const Lane& lane) { return lane.usable && skipped-- == 0; });
}

bool LaneSet::on_local_planes(uint16_t ready) {
  local_ready_ = ready;
  return refresh();
}

bool LaneSet::on_acknowledgment(Lane& lane, uint16_t active_ports, const AckOutcome& outcome,
                                Nanos now) {
  lane.heard_at = now;
  if (lanes_.size() == 1) return false;

  if (const auto packets = static_cast<float>(outcome.delivered + outcome.lost); packets > 0) {
    const float weight = std::min(1.0F, packets / kLossSamplePackets);
    lane.loss_rate += weight * (static_cast<float>(outcome.lost) / packets - lane.loss_rate);
  }
  const bool shed = outcome.lost > 0 && shed_lossy_ && is_much_lossier(lane);
  const bool changed = shed && on_silence(lane);
  return on_peer_ports(active_ports, now) || changed;
}

bool LaneSet::is_much_lossier(const Lane& lane) const {
  float others = 0;
  for (const Lane& other : lanes_) {
    if (other.usable && &other != &lane) others += other.loss_rate;
  }
  return lane.usable && usable_count_ > 1 &&
         lane.loss_rate > 0.15F + 2 * others / static_cast<float>(usable_count_ - 1);
}

bool LaneSet::on_peer_ports(uint16_t active_ports, Nanos now) {
  if (active_ports == 0 || active_ports == peer_ports_) return false;
  peer_ports_ = active_ports;
  for (Lane& lane : lanes_) {
    if (((active_ports >> lane.path.plane) & 1) == 0) {
      if (std::exchange(lane.peer_ready, false)) lane.peer_unready_at = now;
    } else if (lane.peer_ready || now - lane.peer_unready_at >= port_debounce_) {
      lane.peer_ready = true;
    } else {
      peer_ports_ = 0;  // The acknowledgment may be an old one, so look at the next too.
    }
  }
  return refresh();
}

bool LaneSet::on_silence(Lane& lane) {
  if (lanes_.size() == 1) return false;
  // The last usable lane has failed too, so the others get another try.
  if (usable_count_ == 1 && lane.usable) {
    for (Lane& other : lanes_) other.suspect = false;
    for (Lane& other : lanes_) other.peer_ready = true;
    peer_ports_ = 0;
  }
  lane.suspect = true;
  lane.good_probes = 0;
  return refresh();
}

bool LaneSet::on_probe_answered(Lane& lane) {
  if (!lane.suspect || ++lane.good_probes < kProbesToRecover) return false;
  lane.suspect = false;
  lane.loss_rate = 0;
  return refresh();
}

// At least one lane is always usable: when none passes every test, the tests are relaxed in turn.
bool LaneSet::refresh() {
  const auto rank = [&](const Lane& lane) {
    const bool local = ((local_ready_ >> lane.path.plane) & 1) != 0;
    return (local ? 4 : 0) + (lane.peer_ready ? 2 : 0) + (lane.suspect ? 0 : 1);
  };
  const int best = rank(*std::ranges::max_element(lanes_, {}, rank));
  bool changed = false;
  usable_count_ = 0;
  for (Lane& lane : lanes_) {
    const bool usable = rank(lane) == best;
    changed |= std::exchange(lane.usable, usable) != usable;
    usable_count_ += lane.usable ? 1 : 0;
  }
  assert(usable_count_ > 0);
  return changed;
}

}  // namespace braid
