#include "apps/braidd/node/node.h"

#include <sys/resource.h>

#include <filesystem>

#include "apps/common/config/nic.h"
#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/port/dpdk/dpdk_port.h"
#include "drivers/port/udp/udp_port.h"

namespace braid::daemon {
namespace {

constexpr uint64_t kConnections = 8192;
constexpr uint64_t kCmIds = 1 << 17;

// A process has 65,530 mappings and 128 TiB of address space by default.
constexpr uint64_t kMappings = 49152;
constexpr uint64_t kAddressBytes = uint64_t{16} << 40;

// For metrics, a capture, a reload, and the descriptors that one request holds briefly.
constexpr uint64_t kSpareDescriptors = 128;

uint64_t free_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  std::error_code ignored;
  const uint64_t open =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd", ignored), {});
  return limit.rlim_cur - std::min<uint64_t>(limit.rlim_cur, open + kSpareDescriptors);
}

/// What this process can spare for clients, beyond what it has open now.
device::Amounts capacity_of_process() {
  return {.connections = kConnections,
          .descriptors = free_descriptors(),
          .mappings = kMappings,
          .address_bytes = kAddressBytes,
          .memory_bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize(),
          .cm_ids = kCmIds};
}

Config fitted_to_host(Config config) {
  place_workers(config.devices, allowed_cpus());
  for (device::DeviceSettings& device : config.devices) {
    if (const Nic nic = nic_of(device.planes.front().port, Host("/")); nic.pci) {
      device.pci_address = nic.pci->address();
    }
    for (device::PlaneSettings& plane : device.planes) {
      plane.port.link_mtu =
          (plane.port.driver == Driver::kUdp ? udp::choose_mtu : dpdk::choose_mtu)(plane.port);
    }
  }
  return config;
}

}  // namespace

device::PortQueues Node::open_by_driver(const PortSettings& settings) {
  return settings.driver == Driver::kUdp ? udp::open_port(settings) : dpdk::open_port(settings);
}

Node::Node(Config settings, OpenPort open_port)
    : config(fitted_to_host(std::move(settings))),
      rdma_cm(config.devices, [this](size_t device, const IpAddress& peer, Bytes message) {
        devices[device].management_qp().send(peer, message);
      }) {
  std::vector<PortSettings> dpdk_ports;
  for (const device::DeviceSettings& device : config.devices) {
    for (const device::PlaneSettings& plane : device.planes) {
      if (plane.port.driver == Driver::kDpdk) dpdk_ports.push_back(plane.port);
    }
  }
  if (!dpdk_ports.empty()) eal.emplace(config.dpdk, dpdk_ports);

  for (const device::DeviceSettings& device : config.devices) {
    std::vector<device::PortQueues> ports;
    ports.reserve(device.planes.size());
    for (const device::PlaneSettings& plane : device.planes) {
      ports.push_back(open_port(plane.port));
    }
    devices.emplace_back(device, std::move(ports));
  }
  const device::Amounts capacity = capacity_of_process();
  if (capacity.descriptors == 0) throw_errno("no descriptors are left for programs", EMFILE);
  account = std::make_shared<device::Account>(capacity);
}

std::shared_ptr<device::Account> Node::account_of(uid_t user) {
  if (auto known = user_accounts[user].lock()) return known;
  auto made =
      std::make_shared<device::Account>(format("user {}", user), account, config.user_share);
  user_accounts[user] = made;
  std::erase_if(user_accounts, [](const auto& entry) { return entry.second.expired(); });
  return made;
}

}  // namespace braid::daemon
