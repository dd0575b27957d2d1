#include "drivers/port/dpdk/ethdev.h"

#include <rte_dev.h>
#include <rte_mbuf.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include <algorithm>
#include <stdexcept>

#include "drivers/os/format.h"
#include "drivers/port/dpdk/eal.h"

namespace braid::dpdk {
namespace {

using Kind = Binding::Kind;

constexpr uint32_t kPoolCache = 256;

// Covers the loopback queue, packets that wait for a neighbour, and the bursts in hand.
constexpr uint32_t kSpareBuffers = 1024;

// af_xdp keeps a fill ring and a completion ring of this size, whatever the others are.
constexpr uint32_t kXdpRing = 2048;

uint32_t buffer_count(const PortSettings& settings, Kind kind) {
  const uint32_t in_rings = 2 * (largest_ring(settings) + (kind == Kind::kAfXdp ? kXdpRing : 0));
  return settings.queues * (in_rings + Port::kMaxHeld + 2 * kPoolCache + kSpareBuffers);
}

uint32_t buffer_bytes(const PortSettings& settings, Kind kind) {
  return RTE_PKTMBUF_HEADROOM + buffer_room(settings, kind);
}

rte_mempool* make_pool(const std::string& name, const PortSettings& settings, Kind kind, int node) {
  const uint32_t count = buffer_count(settings, kind);
  const uint32_t bytes = buffer_bytes(settings, kind);
  if (kind != Kind::kAfXdp) {
    return rte_pktmbuf_pool_create(name.c_str(), count, kPoolCache, 0, bytes, node);
  }
  // The driver takes the buffers to be back to back, with no gaps at the ends of pages.
  return rte_mempool_create(name.c_str(), count, sizeof(rte_mbuf) + bytes, kPoolCache,
                            sizeof(rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, nullptr,
                            rte_pktmbuf_init, nullptr, node, RTE_MEMPOOL_F_NO_IOVA_CONTIG);
}

const char* hint_for(Kind kind) {
  return kind == Kind::kAfPacket ? "; af_packet takes CAP_NET_RAW"
         : kind == Kind::kAfXdp
             ? "; af_xdp takes root, and a channel of the NIC for each worker"
             : "; check the port's device, and see DPDK's reasons with log_level: debug";
}

}  // namespace

// Without hugepages, a pool reserves whole 4 KiB pages for each buffer and its headers. The rest is
// for the pool's ring and its caches.
size_t Ethdev::memory_bytes(const PortSettings& settings) {
  constexpr size_t kHeaderBytes = sizeof(rte_mbuf) + 4 * RTE_CACHE_LINE_SIZE;
  const Kind kind = binding_of(settings).kind;
  const size_t each = RTE_ALIGN_CEIL(buffer_bytes(settings, kind) + kHeaderBytes, 4096);
  return buffer_count(settings, kind) * each * 33 / 32;
}

Ethdev::Ethdev(PortSettings settings, Binding binding)
    : settings_(std::move(settings)), binding_(std::move(binding)) {
  try {
    open();
  } catch (const std::runtime_error& error) {
    const std::string logged = take_logged_error();
    close();
    throw std::runtime_error(format("device {}: {}{}", settings_.device, error.what(), logged));
  }
}

Ethdev::~Ethdev() {
  reconnection_.reset();
  close();
}

void Ethdev::open() {
  const bool over_sockets = binding_.kind == Kind::kAfPacket || binding_.kind == Kind::kAfXdp;
  const int family = binding_.kind == Kind::kAfXdp ? AF_XDP : AF_PACKET;
  const std::vector<int> earlier = over_sockets ? sockets_of(family) : std::vector<int>();
  remove_stale_vhost_socket(binding_.listens_at);
  const rte_eth_dev_info info = probe();
  facts_.driver = info.driver_name;
  facts_.direct_ethernet = settings_.ether_type != 0;
  if (binding_.kind == Kind::kAfPacket) facts_.most_gbps = PortFacts::kGbpsThroughKernel;
  create_pool();
  const Choices choices = start(info);
  if (over_sockets) {
    std::ranges::set_difference(sockets_of(family), earlier, std::back_inserter(sockets_));
  }

  facts_.checksum_offload = interface_state_.device_checksums = choices.writes_checksums();
  steer(info, choices);
  join_link(info);
  find_wake_fds(choices);
  facts_.link_gbps = measure_gbps();
  link_up_ = ask_link();
  if (!binding_.connects_to.empty()) {
    reconnection_.emplace(binding_.connects_to, settings_.queues, [this] { return reopen(); });
  }
  // Logged because an interface's name may select a far slower driver than the operator expects.
  if (kernel_link_) {
    spdlog::info("device {}: {}, with an MTU of {}", settings_.device, facts_.driver,
                 settings_.link_mtu);
  }
}

void Ethdev::close() {
  tap_.reset();
  rules_.reset();
  if (id_ == RTE_MAX_ETHPORTS) return;
  rte_eth_dev_stop(id_);
  rte_eth_dev_close(std::exchange(id_, RTE_MAX_ETHPORTS));
}

// Keeps the pool, and the old MAC address, since nothing on a vhost-user link filters by MAC.
bool Ethdev::reopen() {
  close();
  rte_eal_hotplug_remove("vdev", binding_.name().c_str());
  try {
    find_wake_fds(start(probe()));
    return true;
  } catch (const std::runtime_error& error) {
    spdlog::debug("device {}: {}{}", settings_.device, error.what(), take_logged_error());
    return false;
  }
}

std::optional<uint16_t> Ethdev::id(uint16_t queue) const {
  return !reconnection_ || reconnection_->is_held_by(queue) ? std::optional(id_) : std::nullopt;
}

// Finds the device and sets `id_`. The EAL has probed the PCI devices; a vdev is created here.
rte_eth_dev_info Ethdev::probe() {
  const bool pci = binding_.kind == Kind::kPci;
  if (!pci) {
    take_logged_error();
    if (rte_dev_probe(binding_.devargs.c_str()) != 0) {
      throw std::runtime_error(format("DPDK cannot create it{}", hint_for(binding_.kind)));
    }
  }
  rte_dev_iterator iterator{};
  const std::string name = binding_.name();
  RTE_ETH_FOREACH_MATCHING_DEV(id_, name.c_str(), &iterator) {
    rte_eth_iterator_cleanup(&iterator);
    rte_eth_dev_info info{};
    if (rte_eth_dev_info_get(id_, &info) != 0) throw std::runtime_error("it cannot be queried");
    return info;
  }
  throw std::runtime_error(
      !pci ? "it is not an Ethernet device; name a NIC or a net_* device"
      : binding_.interface.empty()
          ? "DPDK cannot drive it; is it a NIC, and bound to vfio-pci?"
          : "DPDK cannot drive it; is mlx5_ib loaded, and /dev/infiniband open?");
}

// Puts the pool on the NIC's NUMA node, since the NIC touches every byte. For a virtual device the
// workers do the copying, so their node is used.
void Ethdev::create_pool() {
  const int own_node = binding_.kind == Kind::kPci ? rte_eth_dev_socket_id(id_) : SOCKET_ID_ANY;
  const int node = own_node >= 0 ? own_node : settings_.numa_node.value_or(SOCKET_ID_ANY);
  const std::string name = format("braid{}", id_);
  pool_.reset(make_pool(name, settings_, binding_.kind, node));
  if (pool_ == nullptr && node != SOCKET_ID_ANY) {
    spdlog::warn("device {}: DPDK has too little memory on NUMA node {}, and will use another",
                 settings_.device, node);
    pool_.reset(make_pool(name, settings_, binding_.kind, SOCKET_ID_ANY));
  }
  if (pool_ == nullptr)
    throw std::runtime_error(
        "there is no memory for its packet pool; add hugepages, or lower descriptors, mtu or "
        "workers");
  if (pool_->mz->socket_id >= 0) facts_.numa_node = pool_->mz->socket_id;
}

Choices Ethdev::start(const rte_eth_dev_info& info) {
  const std::vector<Choices> candidates = choices_for(info, settings_);
  // Isolation must come first, or mlx5 would take all of the interface's traffic from the kernel.
  if (rte_flow_error error{}; is_bifurcated(info) && rte_flow_isolate(id_, 1, &error) != 0) {
    throw std::runtime_error(
        "it cannot leave the kernel its own traffic; give Braid a virtual function, or use driver: "
        "udp");
  }
  int error = 0;
  for (const Choices& choices : candidates) {
    take_logged_error();
    error = try_to_start(choices);
    if (error == 0) return choices;
  }
  throw std::runtime_error(
      format("it would not start: {}{}", rte_strerror(-error), hint_for(binding_.kind)));
}

int Ethdev::try_to_start(const Choices& choices) {
  const auto unless_unsupported = [](int error) { return error == -ENOTSUP ? 0 : error; };
  const int node = facts_.numa_node.value_or(SOCKET_ID_ANY);
  int error =
      rte_eth_dev_configure(id_, settings_.queues, settings_.queues, &choices.configuration);
  // ena is told its MTU by this call alone. An interface that the kernel has keeps its own.
  if (error == 0 && binding_.kind == Kind::kPci && binding_.interface.empty()) {
    error = unless_unsupported(rte_eth_dev_set_mtu(id_, settings_.link_mtu));
  }
  for (uint32_t queue = 0; queue < settings_.queues && error == 0; ++queue) {
    error = rte_eth_rx_queue_setup(id_, queue, choices.receive_ring, node, nullptr, pool());
    if (error == 0)
      error = rte_eth_tx_queue_setup(id_, queue, choices.transmit_ring, node, nullptr);
  }
  if (error == 0) error = rte_eth_dev_start(id_);
  if (error == 0 && choices.filters_vlans()) {
    error = unless_unsupported(rte_eth_dev_vlan_filter(id_, settings_.vlan, 1));
    if (error != 0) rte_eth_dev_stop(id_);
  }
  return error;
}

void Ethdev::steer(const rte_eth_dev_info& info, const Choices& choices) {
  rules_.emplace(id_, settings_);
  if (is_bifurcated(info)) {
    rules_->claim_udp_ports(choices.configuration.rx_adv_conf.rss_conf.rss_hf);
    if (settings_.ether_type != 0) rules_->claim_ether_type();
  }
  // NICs neither hash nor look into a frame that has no IP header.
  if (settings_.queues == 1 || settings_.ether_type != 0) return;
  if (rules_->steer_by_qp(info.driver_name)) {
    facts_.steering = Steering::kByQp;
  } else if (choices.rss() || !sockets_.empty()) {  // The kernel hashes for its sockets.
    facts_.steering = Steering::kRss;
  }
}

void Ethdev::join_link(const rte_eth_dev_info& info) {
  rte_ether_addr mac{};
  rte_eth_macaddr_get(id_, &mac);
  std::ranges::copy(mac.addr_bytes, interface_state_.mac.begin());
  facts_.mac = net::to_string(interface_state_.mac);
  if (!binding_.interface.empty()) {
    kernel_link_.emplace(binding_.interface, net::KernelLink::Fixed::kIndexAndMac);
  }

  // af_xdp leaves the kernel its interface, but none of the frames.
  const IpAddress& address = settings_.address.address;
  facts_.shared_with_kernel = is_bifurcated(info) || binding_.kind == Kind::kAfPacket;
  if (!facts_.shared_with_kernel) {
    // Neighbour solicitations are multicast. A device that cannot filter passes them anyway.
    if (!address.is_v4()) rte_eth_allmulticast_enable(id_);
    return;
  }

  interface_state_.kernel_answers = net::KernelLink::name_with(address).has_value();
  if (interface_state_.kernel_answers) reserved_ports_ = reserve_udp_ports(settings_);
  for (const int socket : sockets_) tune_packet_socket(socket, settings_);
  if (binding_.kind == Kind::kAfPacket && net::kernel_forwards(binding_.interface, address)) {
    spdlog::warn(
        "device {}: the kernel forwards a copy of all that it receives; run `ip route add "
        "blackhole {}`",
        settings_.device, address.to_string());
  }
  if (!is_bifurcated(info)) return;
  std::array<char, IF_NAMESIZE> name{};
  if (if_indextoname(info.if_index, name.data()) == nullptr) {
    throw std::runtime_error(
        "its interface is not in this network namespace; start braidd in the interface's");
  }
  tap_.emplace(settings_, name.data(), interface_state_);
}

void Ethdev::find_wake_fds(const Choices& choices) {
  wake_fds_.assign(settings_.queues, -1);
  if (!choices.interrupts()) return;
  for (uint32_t queue = 0; queue < settings_.queues; ++queue) {
    if (queue < sockets_.size()) {
      wake_fds_[queue] = sockets_[queue];
    } else if (rte_eth_dev_rx_intr_enable(id_, queue) == 0) {
      // The result is ignored: mlx5 reports an error whenever no interrupt was pending.
      rte_eth_dev_rx_intr_disable(id_, queue);
      wake_fds_[queue] = rte_eth_dev_rx_intr_ctl_q_get_fd(id_, queue);
    }
  }
}

void Ethdev::set_wakeups(uint16_t queue, bool on) const {
  if (wake_fd(queue) < 0 || !sockets_.empty()) return;
  (on ? rte_eth_dev_rx_intr_enable : rte_eth_dev_rx_intr_disable)(id_, queue);
}

bool Ethdev::link_up(uint16_t queue) {
  if (queue == 0 && id(queue)) {
    link_up_ = ask_link();
    if (!link_up_ && reconnection_) reconnection_->begin();
  }
  if (reconnection_) reconnection_->follow(queue);
  return link_up_ && id(queue);
}

// Asks the kernel if it has the link, because af_packet and af_xdp report every link as up.
bool Ethdev::ask_link() {
  if (kernel_link_) return kernel_link_->is_up();
  rte_eth_link link{};
  return rte_eth_link_get_nowait(id_, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
}

uint32_t Ethdev::measure_gbps() const {
  if (kernel_link_) return kernel_link_->gbps();
  rte_eth_link link{};
  if (binding_.kind != Kind::kPci || rte_eth_link_get(id_, &link) != 0) return 0;
  return link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed / 1000;
}

uint32_t Ethdev::take_drops(uint16_t queue) const {
  const bool has_ring = binding_.kind == Kind::kAfPacket && queue < sockets_.size();
  return has_ring ? take_ring_drops(sockets_[queue]) : 0;
}

}  // namespace braid::dpdk
