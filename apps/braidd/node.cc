#include "apps/braidd/node.h"

#include "apps/common/config/cores.h"
#include "apps/common/config/nic.h"
#include "drivers/os/error.h"
#include "drivers/port/dpdk/dpdk_port.h"
#include "drivers/port/udp/udp_port.h"

namespace braid::daemon {
namespace {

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

device::Queues Node::open_by_driver(const PortSettings& settings) {
  return settings.driver == Driver::kUdp ? udp::open_port(settings) : dpdk::open_port(settings);
}

Node::Node(Config settings, OpenPort open_port)
    : config(fitted_to_host(std::move(settings))),
      connections(config.devices, [this](size_t device, const IpAddress& peer, Bytes message) {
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
    std::vector<device::Queues> ports;
    ports.reserve(device.planes.size());
    for (const device::PlaneSettings& plane : device.planes) {
      ports.push_back(open_port(plane.port));
    }
    devices.emplace_back(device, std::move(ports));
  }
  const device::Amounts capacity = device::UserAccounts::capacity_of_process();
  if (capacity.descriptors == 0) throw_errno("no descriptors are left for programs", EMFILE);
  accounts = {capacity, config.user_share};
}

}  // namespace braid::daemon
