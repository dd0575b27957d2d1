#include "perf/sim/fabric/switch.h"

#include <algorithm>

namespace braid::sim {
namespace {

// As in hardware, flows that collide in the table share a flowlet.
constexpr size_t kFlowletTableSize = 1 << 14;

}  // namespace

void Switch::act(Packet* packet) {
  const Port* below = port_down_to(packet->to);
  (below != nullptr ? *below : port_up_for(*packet)).out->send(packet);
}

const Switch::Port* Switch::port_down_to(uint32_t host) const {
  const uint32_t index = (host - first_host_) / hosts_per_port_;
  return host >= first_host_ && index < down.size() ? &down[index] : nullptr;
}

// Only the flows of a port that leads nowhere move, and they spread over the others.
const Switch::Port& Switch::port_up_for(const Packet& packet) {
  const uint32_t choice = choose(packet);
  const Port& first = up[uint64_t{choice} * up.size() >> 32];
  if (!medium_.any_link_down || leads_to(first, packet.to)) return first;

  const auto works = [&](const Port& port) { return leads_to(port, packet.to); };
  const auto working = std::ranges::count_if(up, works);
  if (working == 0) return first;
  auto skipped = choice % working;
  return *std::ranges::find_if(up, [&](const Port& port) { return works(port) && skipped-- == 0; });
}

uint32_t Switch::choose(const Packet& packet) {
  if (medium_.spec.balancing == Balancing::kPacket) return medium_.random.next();
  const uint64_t hash = scramble(
      salt_ ^ (uint64_t{packet.from} << 40 | uint64_t{packet.to} << 16 | packet.source_port));
  if (medium_.spec.balancing == Balancing::kEcmp) return hash;

  flowlets_.resize(kFlowletTableSize);
  Flowlet& flowlet = flowlets_[hash % kFlowletTableSize];
  const Nanos now = medium_.events.now();
  if (now >= flowlet.ends_at) flowlet.choice = medium_.random.next();
  flowlet.ends_at = now + medium_.spec.flowlet_gap;
  return flowlet.choice;
}

bool Switch::leads_to(const Port& port, uint32_t host) {
  if (!port.out->condition().up) return false;
  if (port.peer == nullptr) return true;
  if (const Port* below = port.peer->port_down_to(host)) return leads_to(*below, host);
  return std::ranges::any_of(port.peer->up,
                             [host](const Port& above) { return leads_to(above, host); });
}

}  // namespace braid::sim
