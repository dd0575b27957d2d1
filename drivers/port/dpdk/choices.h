// What to ask of a device, given what it says that it can do.
#pragma once

#include <rte_ethdev.h>

#include <vector>

#include "drivers/port/settings.h"

namespace braid::dpdk {

struct Choices {
  bool rss() const { return configuration.rxmode.mq_mode == RTE_ETH_MQ_RX_RSS; }
  bool interrupts() const { return configuration.intr_conf.rxq != 0; }
  bool writes_checksums() const {
    return (configuration.txmode.offloads & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM) != 0;
  }
  bool filters_vlans() const {
    return (configuration.rxmode.offloads & RTE_ETH_RX_OFFLOAD_VLAN_FILTER) != 0;
  }

  rte_eth_conf configuration{};
  uint16_t receive_ring = 0;
  uint16_t transmit_ring = 0;
};

/// Returns the configurations to try: the best first, then those that leave out some features,
/// since a device may list a feature and refuse to start with it. Throws for too small an MTU or
/// too few queues.
std::vector<Choices> choices_for(const rte_eth_dev_info& info, const PortSettings& settings);

/// The largest ring that `choices_for` picks, unless the device's minimum is larger.
uint32_t largest_ring(const PortSettings& settings);

/// Whether the kernel keeps using the device, so that the port may take only its own packets.
bool is_bifurcated(const rte_eth_dev_info& info);

}  // namespace braid::dpdk
