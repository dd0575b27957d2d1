#include "perf/sim/fabric/fabric.h"

#include <algorithm>

namespace braid::sim {
namespace {

void damage(Link& link, const Fault& fault, bool with_loss) {
  Link::Condition condition = link.condition();
  const auto add_loss = [&](double& loss) { loss = 1 - (1 - loss) * (1 - fault.loss); };
  if (with_loss && fault.only != Victims::kAcks) add_loss(condition.data_loss);
  if (with_loss && fault.only != Victims::kData) add_loss(condition.ack_loss);
  if (with_loss) condition.burst = std::max(condition.burst, fault.burst);
  condition.gbps = fault.gbps.value_or(condition.gbps);
  condition.up = condition.up && !fault.down;
  link.set_condition(condition);
}

// Packets are lost only on their way out, so that each one that crosses the switch runs one risk.
void damage_side(std::span<const Switch::Port> ports, const Fault& fault) {
  for (const Switch::Port& port : ports) {
    damage(*port.out, fault, true);
    damage(*port.in, fault, false);
  }
}

void damage_cable(const Switch::Port& port, const Fault& fault) {
  damage(*port.out, fault, true);
  damage(*port.in, fault, true);
}

double useful_gbps(std::span<const Switch::Port> ports) {
  double sum = 0;
  for (const Switch::Port& port : ports)
    sum += std::min(port.out->useful_gbps(), port.in->useful_gbps());
  return sum;
}

}  // namespace

Fabric::Fabric(const FabricSpec& spec, uint64_t seed, EventQueue& events)
    : spec_(spec), medium_(spec, seed, events) {
  for (uint32_t i = 0; i < spec.planes; ++i) planes_.push_back(build_plane());
}

Fabric::Plane Fabric::build_plane() {
  Plane plane;
  const uint32_t hosts_per_pod = spec_.leaves * spec_.hosts_per_leaf;
  for (uint32_t i = 0; i < spec_.total_leaves(); ++i) {
    Switch& leaf = switches_.emplace_back(medium_, i * spec_.hosts_per_leaf, 1);
    plane.leaves.push_back(&leaf);
    while (leaf.down.size() < spec_.hosts_per_leaf) {
      Link& up = links_.emplace_back(medium_, Hop::kHostUp);
      up.connect(leaf);
      leaf.down.push_back({&links_.emplace_back(medium_, Hop::kLastHop), &up, nullptr});
    }
  }
  for (uint32_t i = 0; i < spec_.pods * spec_.spines; ++i) {
    const uint32_t pod = i / spec_.spines;
    Switch& spine = switches_.emplace_back(medium_, pod * hosts_per_pod, spec_.hosts_per_leaf);
    plane.spines.push_back(&spine);
    for (Switch* leaf : std::span(plane.leaves).subspan(pod * spec_.leaves, spec_.leaves)) {
      join(*leaf, spine, Hop::kLeafUp, Hop::kSpineDown);
    }
  }
  for (uint32_t i = 0; i < spec_.spines * spec_.cores; ++i) {
    Switch& core = switches_.emplace_back(medium_, 0, hosts_per_pod);
    for (uint32_t pod = 0; pod < spec_.pods; ++pod) {
      join(*plane.spines[pod * spec_.spines + i / spec_.cores], core, Hop::kSpineUp,
           Hop::kCoreDown);
    }
  }
  return plane;
}

void Fabric::join(Switch& lower, Switch& upper, Hop up, Hop down) {
  Link& rising = links_.emplace_back(medium_, up);
  Link& falling = links_.emplace_back(medium_, down);
  rising.connect(upper);
  falling.connect(lower);
  lower.up.push_back({&rising, &falling, &upper});
  upper.down.push_back({&falling, &rising, &lower});
}

const Switch::Port& Fabric::port_of(const Plane& plane, uint32_t host) const {
  return plane.leaves[host / spec_.hosts_per_leaf]->down[host % spec_.hosts_per_leaf];
}

Link& Fabric::attach(uint32_t host, uint32_t plane, Actor& receiver) {
  const Switch::Port& port = port_of(planes_[plane], host);
  port.out->connect(receiver);
  return *port.in;
}

void Fabric::apply(std::span<const Fault> faults, std::span<const uint32_t> host_of_rank) {
  for (Link& link : links_) link.set_condition(link.healthy());
  medium_.any_link_down = false;
  for (const Fault& fault : faults) {
    if (!fault.active_at(medium_.events.now())) continue;
    medium_.any_link_down |= fault.down;
    for (uint32_t i = 0; i < planes_.size(); ++i) {
      if (fault.plane.value_or(i) == i) apply(fault, planes_[i], host_of_rank);
    }
  }
}

void Fabric::apply(const Fault& fault, const Plane& plane, std::span<const uint32_t> host_of_rank) {
  if (fault.rank) {
    damage_cable(port_of(plane, host_of_rank[*fault.rank]), fault);
  } else if (fault.leaf && fault.spine) {
    damage_cable(plane.leaves[*fault.leaf]->up[*fault.spine % spec_.spines], fault);
  } else if (fault.leaf || fault.spine) {
    const Switch& broken = fault.leaf ? *plane.leaves[*fault.leaf] : *plane.spines[*fault.spine];
    damage_side(broken.down, fault);
    damage_side(broken.up, fault);
  } else {
    for (const Switch* leaf : plane.leaves) damage_side(leaf->down, fault);
  }
}

double Fabric::capacity_gbps(std::span<const Pair> pairs) const {
  double sum = 0;
  for (const Plane& plane : planes_) {
    sum += std::min(cut_gbps(plane, pairs, true), cut_gbps(plane, pairs, false));
  }
  return sum;
}

// A leaf or a pod passes no more than its parts can offer, and no more than its uplinks plus the
// links of those hosts that have a peer inside it.
double Fabric::cut_gbps(const Plane& plane, std::span<const Pair> pairs, bool senders) const {
  struct Reach {
    double gbps = 0;
    bool within_leaf = false;
    bool within_pod = false;
  };
  const uint32_t hosts_per_pod = spec_.leaves * spec_.hosts_per_leaf;
  const auto gbps_of = [&](uint32_t host) { return useful_gbps({&port_of(plane, host), 1}); };
  std::vector<Reach> hosts(spec_.hosts());
  for (const auto [from, to] : pairs) {
    if (gbps_of(from) == 0 || gbps_of(to) == 0) continue;
    Reach& reach = hosts[senders ? from : to];
    reach.gbps = gbps_of(senders ? from : to);
    reach.within_leaf |= from / spec_.hosts_per_leaf == to / spec_.hosts_per_leaf;
    reach.within_pod |= from / hosts_per_pod == to / hosts_per_pod;
  }

  double total = 0;
  for (uint32_t pod = 0; pod < spec_.pods; ++pod) {
    double pod_offered = 0;
    double pod_limit = 0;
    for (uint32_t leaf = pod * spec_.leaves; leaf < (pod + 1) * spec_.leaves; ++leaf) {
      double offered = 0;
      double limit = useful_gbps(plane.leaves[leaf]->up);
      for (const Reach& host :
           std::span(hosts).subspan(leaf * spec_.hosts_per_leaf, spec_.hosts_per_leaf)) {
        offered += host.gbps;
        if (host.within_leaf) limit += host.gbps;
        if (host.within_pod) pod_limit += host.gbps;
      }
      pod_offered += std::min(offered, limit);
    }
    for (const Switch* spine : std::span(plane.spines).subspan(pod * spec_.spines, spec_.spines)) {
      pod_limit += useful_gbps(spine->up);
    }
    total += std::min(pod_offered, pod_limit);
  }
  return total;
}

Picos Fabric::sending_time(uint64_t message_bytes) const {
  const uint64_t packets = (message_bytes + spec_.mtu - 1) / spec_.mtu;
  return time_to_send(message_bytes + packets * overhead_bytes(spec_),
                      spec_.host_gbps * spec_.planes);
}

// After the first link, the last packet is stored and forwarded once by each switch.
Picos Fabric::idle_latency(Pair hosts, uint64_t message_bytes) const {
  const uint32_t from_leaf = hosts.from / spec_.hosts_per_leaf;
  const uint32_t to_leaf = hosts.to / spec_.hosts_per_leaf;
  const int uplinks =
      (from_leaf != to_leaf ? 2 : 0) + (from_leaf / spec_.leaves != to_leaf / spec_.leaves ? 2 : 0);
  const uint64_t last_bytes = (message_bytes - 1) % spec_.mtu + 1 + overhead_bytes(spec_);
  return sending_time(message_bytes) + (uplinks + 2) * medium_.delay +
         uplinks * time_to_send(last_bytes, spec_.uplink_gbps) +
         time_to_send(last_bytes, spec_.host_gbps);
}

}  // namespace braid::sim
