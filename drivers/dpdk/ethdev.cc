#include "drivers/dpdk/ethdev.h"

#include <absl/strings/str_cat.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "drivers/dpdk/eal.h"

namespace braid::dpdk {
namespace {

constexpr uint32_t kPoolCache = 256;

// Covers the loopback queue, packets that wait for a neighbour, and the bursts in hand.
constexpr uint32_t kSpareBuffers = 1024;

uint32_t buffer_count(const PortSettings& settings) {
  return settings.queues *
         (2 * settings.descriptors + Port::kMaxHeld + 2 * kPoolCache + kSpareBuffers);
}

// Several NICs use a receive buffer only in whole KiB.
uint32_t buffer_bytes(const PortSettings& settings) {
  constexpr uint32_t kFraming = RTE_ETHER_HDR_LEN + 2 * RTE_VLAN_HLEN + RTE_ETHER_CRC_LEN;
  return RTE_PKTMBUF_HEADROOM +
         RTE_ALIGN_CEIL(settings.link_mtu + kFraming + RTE_CACHE_LINE_SIZE, 1024);
}

[[noreturn]] void fail(const PortSettings& settings, const std::string& what) {
  throw std::runtime_error(
      absl::StrCat("device ", settings.device, ": ", what, take_logged_error()));
}

uint16_t probe(const PortSettings& settings) {
  const bool pci = is_pci(settings.device);
  if (!pci) {
    take_logged_error();
    std::string device = settings.device;
    if ((device.starts_with("net_vhost") || device.starts_with("net_virtio_user")) &&
        device.find(",queues=") == std::string::npos) {
      absl::StrAppend(&device, ",queues=", settings.queues);
    }
    if (rte_dev_probe(device.c_str()) != 0) fail(settings, "DPDK cannot create it");
  }
  const std::string name = settings.device.substr(0, settings.device.find(','));
  rte_dev_iterator iterator{};
  uint16_t id = 0;
  RTE_ETH_FOREACH_MATCHING_DEV(id, name.c_str(), &iterator) {
    rte_eth_iterator_cleanup(&iterator);
    return id;
  }
  fail(settings, pci ? "DPDK cannot drive it; is it a NIC, and bound to vfio-pci?"
                     : "it is not an Ethernet device");
}

rte_mempool* create_pool(const PortSettings& settings, uint16_t id) {
  rte_mempool* pool =
      rte_pktmbuf_pool_create(absl::StrCat("braid", id).c_str(), buffer_count(settings), kPoolCache,
                              0, buffer_bytes(settings), rte_eth_dev_socket_id(id));
  if (pool == nullptr) fail(settings, "there is no memory for its packet pool");
  return pool;
}

}  // namespace

// An eighth more allows for the pool's headers, its ring and its alignment.
size_t Ethdev::memory_bytes(const PortSettings& settings) {
  return size_t{buffer_count(settings)} * (buffer_bytes(settings) + sizeof(rte_mbuf)) * 9 / 8;
}

Ethdev::Ethdev(const PortSettings& settings)
    : id_(probe(settings)),
      is_virtual_(!is_pci(settings.device)),
      pool_(create_pool(settings, id_), rte_mempool_free) {
  rte_eth_dev_info info{};
  if (rte_eth_dev_info_get(id_, &info) == 0 && settings.link_mtu > info.max_mtu) {
    fail(settings, absl::StrCat("its MTU is at most ", info.max_mtu, "; set `mtu` for this port"));
  }
  if (const uint16_t most = std::min(info.max_rx_queues, info.max_tx_queues);
      settings.queues > most) {
    fail(settings, absl::StrCat("it has only ", most, " queues, and each worker needs one"));
  }
  int error = start(settings, settings.interrupts);
  if (error != 0 && settings.interrupts) error = start(settings, false);
  if (error != 0) {
    rte_eth_dev_close(id_);
    fail(settings, absl::StrCat("it would not start: ", rte_strerror(-error)));
  }

  rte_ether_addr address{};
  rte_eth_macaddr_get(id_, &address);
  std::ranges::copy(address.addr_bytes, station_.mac.begin());
  facts_ = {.driver = info.driver_name,
            .mac = net::to_string(station_.mac),
            .steering = facts_.steering,
            .shared_with_kernel = false};
  // Neighbour solicitations are multicast. A device that cannot filter passes them anyway.
  if (!settings.address.address.is_v4()) rte_eth_allmulticast_enable(id_);
}

int Ethdev::start(const PortSettings& settings, bool interrupts) {
  rte_eth_conf configuration{};
  configuration.rxmode.mtu = settings.link_mtu;
  configuration.intr_conf.rxq = interrupts ? 1 : 0;
  auto receive_ring = static_cast<uint16_t>(settings.descriptors);
  uint16_t transmit_ring = receive_ring;
  const int socket = rte_eth_dev_socket_id(id_);

  rte_eth_dev_info info{};
  rte_eth_dev_info_get(id_, &info);
  const uint64_t hashes = info.flow_type_rss_offloads & RTE_ETH_RSS_UDP;
  if (settings.queues > 1 && hashes != 0) {
    configuration.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
    configuration.rx_adv_conf.rss_conf.rss_hf = hashes;
    facts_.steering = Steering::kRss;
  }

  int error = rte_eth_dev_configure(id_, settings.queues, settings.queues, &configuration);
  if (error == 0) error = rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive_ring, &transmit_ring);
  for (uint32_t queue = 0; queue < settings.queues && error == 0; ++queue) {
    error = rte_eth_rx_queue_setup(id_, queue, receive_ring, socket, nullptr, pool());
    if (error == 0) error = rte_eth_tx_queue_setup(id_, queue, transmit_ring, socket, nullptr);
  }
  if (error == 0) error = rte_eth_dev_start(id_);
  interrupt_fds_.assign(settings.queues, -1);
  for (uint32_t queue = 0; queue < settings.queues && error == 0 && interrupts; ++queue) {
    if (rte_eth_dev_rx_intr_disable(id_, queue) != 0) continue;
    interrupt_fds_[queue] = rte_eth_dev_rx_intr_ctl_q_get_fd(id_, queue);
  }
  return error;
}

Ethdev::~Ethdev() {
  rte_eth_dev_stop(id_);
  rte_eth_dev_close(id_);
}

bool Ethdev::link_up() const {
  rte_eth_link link{};
  return rte_eth_link_get_nowait(id_, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
}

uint32_t Ethdev::link_gbps() const {
  rte_eth_link link{};
  if (is_virtual_ || rte_eth_link_get(id_, &link) != 0) return 0;
  return link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed / 1000;
}

}  // namespace braid::dpdk
