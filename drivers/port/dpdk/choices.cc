#include "drivers/port/dpdk/choices.h"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <string_view>

#include "drivers/os/format.h"

namespace braid::dpdk {
namespace {

// A power of two: ena takes no other size, and it satisfies every driver's alignment.
uint16_t ring_size(const rte_eth_desc_lim& limits, const PortSettings& settings) {
  const uint32_t most = std::bit_floor<uint32_t>(limits.nb_max != 0 ? limits.nb_max : UINT16_MAX);
  return std::min(std::max(largest_ring(settings), std::bit_ceil<uint32_t>(limits.nb_min)), most);
}

// Hashes by UDP port if the device can, since only the source port differs between a QP's flows. A
// hash of the addresses still spreads different peers.
uint64_t rss_hashes(const rte_eth_dev_info& info, bool v4) {
  const uint64_t by_port = v4 ? RTE_ETH_RSS_NONFRAG_IPV4_UDP : RTE_ETH_RSS_NONFRAG_IPV6_UDP;
  const uint64_t by_address = v4 ? RTE_ETH_RSS_IPV4 : RTE_ETH_RSS_IPV6;
  const uint64_t offered = info.flow_type_rss_offloads;
  return (offered & by_port) != 0 ? by_port : offered & by_address;
}

Choices best_choices(const rte_eth_dev_info& info, const PortSettings& settings) {
  Choices best{.receive_ring = ring_size(info.rx_desc_lim, settings),
               .transmit_ring = ring_size(info.tx_desc_lim, settings)};
  rte_eth_conf& configuration = best.configuration;
  // af_packet claims 1,500 bytes whatever its frames hold, and would refuse to be told more.
  const bool af_packet = std::string_view(info.driver_name) == "net_af_packet";
  configuration.rxmode.mtu = af_packet ? RTE_ETHER_MTU : settings.link_mtu;
  configuration.intr_conf.rxq = settings.interrupts ? 1 : 0;

  // The UDP checksum is zero, and IPv6 has no other.
  const bool v4 = settings.address.address.is_v4();
  if (v4) {
    configuration.rxmode.offloads |= info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM;
    configuration.txmode.offloads |= info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
  }
  // A device that can filter, as virtio can, may drop the VLANs that it has not been told of.
  if (settings.vlan != 0 && !is_bifurcated(info)) {
    configuration.rxmode.offloads |= info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_FILTER;
  }
  if (const uint64_t hashes = rss_hashes(info, v4); settings.queues > 1 && hashes != 0) {
    configuration.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    configuration.rx_adv_conf.rss_conf.rss_hf = hashes;
  }
  return best;
}

}  // namespace

uint32_t largest_ring(const PortSettings& settings) { return std::bit_ceil(settings.descriptors); }

bool is_bifurcated(const rte_eth_dev_info& info) {
  return std::string_view(info.driver_name).starts_with("mlx5");
}

std::vector<Choices> choices_for(const rte_eth_dev_info& info, const PortSettings& settings) {
  if (settings.link_mtu > info.max_mtu) {
    throw std::runtime_error(
        format("its MTU is at most {}; set `mtu` for this port", info.max_mtu));
  }
  if (const uint16_t most = std::min(info.max_rx_queues, info.max_tx_queues);
      settings.queues > most) {
    throw std::runtime_error(format("{} workers need a queue each, and it has {}; lower `workers`",
                                    settings.queues, most));
  }

  std::vector<Choices> candidates{best_choices(info, settings)};
  const auto also_try = [&candidates](const auto& drop_feature) {
    const size_t earlier = candidates.size();
    for (size_t i = 0; i < earlier; ++i) {
      Choices reduced = candidates[i];
      drop_feature(reduced.configuration);
      candidates.push_back(reduced);
    }
  };
  const Choices best = candidates.front();
  if (best.writes_checksums()) {
    also_try([](rte_eth_conf& reduced) {
      reduced.rxmode.offloads &= ~RTE_ETH_RX_OFFLOAD_IPV4_CKSUM;
      reduced.txmode.offloads &= ~RTE_ETH_TX_OFFLOAD_IPV4_CKSUM;
    });
  }
  if (best.interrupts()) also_try([](rte_eth_conf& reduced) { reduced.intr_conf.rxq = 0; });
  if (best.rss()) {
    also_try([](rte_eth_conf& reduced) {
      reduced.rxmode.mq_mode = RTE_ETH_MQ_RX_NONE;
      reduced.rx_adv_conf.rss_conf.rss_hf = 0;
    });
  }
  return candidates;
}

}  // namespace braid::dpdk
