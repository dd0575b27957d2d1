#pragma once

#include <cstdint>
#include <vector>

#include "perf/sim/fabric/link.h"

namespace braid::sim {

/// A store-and-forward switch of a folded Clos: one way down to each host below it, and a choice of
/// ways up to the rest. Routes around a link that is down are there at once.
class Switch final : public Actor {
 public:
  struct Port {
    Link* out;
    Link* in;
    Switch* peer;  // Null for a host.
  };

  /// Down port i leads to `hosts_per_port` hosts, the first of them after i such groups.
  Switch(Medium& medium, uint32_t first_host, uint32_t hosts_per_port)
      : medium_(medium),
        first_host_(first_host),
        hosts_per_port_(hosts_per_port),
        salt_(medium.random.next()) {}

  void act(Packet* packet) override;

  std::vector<Port> down;
  std::vector<Port> up;

 private:
  struct Flowlet {
    Nanos ends_at{};
    uint32_t choice = 0;
  };

  const Port* port_down_to(uint32_t host) const;
  const Port& port_up_for(const Packet& packet);
  uint32_t choose(const Packet& packet);
  static bool leads_to(const Port& port, uint32_t host);

  Medium& medium_;
  uint32_t first_host_;
  uint32_t hosts_per_port_;
  uint64_t salt_;  // Its own, so that one tier's choice says nothing about the next one's.
  std::vector<Flowlet> flowlets_;
};

}  // namespace braid::sim
