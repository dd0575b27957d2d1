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

/// The best first, then others that each do without something: a device may list a feature and yet
/// refuse to start with it. Throws when the device has too small an MTU or too few queues.
std::vector<Choices> choices_for(const rte_eth_dev_info& info, const PortSettings& settings);

/// No ring that `choices_for` picks is larger, unless the device takes none so small.
uint32_t largest_ring(const PortSettings& settings);

/// Whether the kernel goes on using the device, so that we may take only our own packets.
bool is_bifurcated(const rte_eth_dev_info& info);

}  // namespace braid::dpdk
