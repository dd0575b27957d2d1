#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "perf/sim/fabric/link.h"
#include "perf/sim/fabric/switch.h"
#include "perf/sim/placement.h"

namespace braid::sim {

/// The links and switches between the hosts. It knows nothing of any transport.
class Fabric {
 public:
  Fabric(const FabricSpec& spec, uint64_t seed, EventQueue& events);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;

  Medium& medium() { return medium_; }

  /// Hands `receiver` the packets for a host on a plane, which it must release to the Medium.
  /// Returns the link that the host sends on.
  Link& attach(uint32_t host, uint32_t plane, Actor& receiver);

  /// Puts every link in the condition that the faults now in force give it.
  void apply(std::span<const Fault> faults, std::span<const uint32_t> host_of_rank);

  /// No transport can carry more between these hosts now, in Gb/s on the wire. It is the narrower
  /// of two cuts, one on the senders' side and one on the receivers'.
  double capacity_gbps(std::span<const Pair> pairs) const;

  /// From the first bit of a message to the arrival of its last, on an idle and healthy fabric.
  Picos idle_latency(Pair hosts, uint64_t message_bytes) const;

  /// The time that one host's links need for a message.
  Picos sending_time(uint64_t message_bytes) const;

 private:
  struct Plane {
    std::vector<Switch*> leaves;
    std::vector<Switch*> spines;
  };

  Plane build_plane();
  void join(Switch& lower, Switch& upper, Hop up, Hop down);
  const Switch::Port& port_of(const Plane& plane, uint32_t host) const;
  void apply(const Fault& fault, const Plane& plane, std::span<const uint32_t> host_of_rank);
  double cut_gbps(const Plane& plane, std::span<const Pair> pairs, bool senders) const;

  const FabricSpec& spec_;
  Medium medium_;
  std::deque<Link> links_;
  std::deque<Switch> switches_;
  std::vector<Plane> planes_;
};

}  // namespace braid::sim
