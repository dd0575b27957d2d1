#include "apps/braidd/node.h"

#include "drivers/dpdk/dpdk_port.h"
#include "drivers/os/format.h"
#include "drivers/os/scheduling.h"
#include "drivers/udp/udp_port.h"

namespace braid::daemon {
namespace {

Config fitted_to_host(Config config) {
  for (device::DeviceSettings& device : config.devices) {
    for (device::PlaneSettings& plane : device.planes) {
      if (plane.port.driver == Driver::kUdp) plane.port.link_mtu = udp::choose_mtu(plane.port);
    }
  }
  return config;
}

std::unique_ptr<Port> open_port(const PortSettings& settings) {
  return settings.driver == Driver::kUdp ? udp::open_port(settings)
                                         : std::move(dpdk::open_port(settings).front());
}

}  // namespace

Node::Node(Config settings)
    : config(fitted_to_host(std::move(settings))),
      connections(config.devices, [this](size_t device, const IpAddress& peer, Bytes message) {
        devices[device].management_qp().send(peer, message);
      }) {
  std::vector<PortSettings> dpdk_ports;
  for (const device::DeviceSettings& device : config.devices) {
    if (device.cpu && !may_run_on(*device.cpu)) {
      throw std::runtime_error(
          format("{}: this process may not run on cpu {}", device.name, *device.cpu));
    }
    for (const device::PlaneSettings& plane : device.planes) {
      if (plane.port.driver == Driver::kDpdk) dpdk_ports.push_back(plane.port);
    }
  }
  if (!dpdk_ports.empty()) eal.emplace(config.dpdk, dpdk_ports);

  for (const device::DeviceSettings& device : config.devices) {
    std::vector<std::unique_ptr<Port>> ports;
    ports.reserve(device.planes.size());
    for (const device::PlaneSettings& plane : device.planes) {
      ports.push_back(open_port(plane.port));
    }
    devices.emplace_back(device, std::move(ports));
  }
}

}  // namespace braid::daemon
