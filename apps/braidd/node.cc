#include "apps/braidd/node.h"

#include "drivers/dpdk/dpdk_port.h"
#include "drivers/os/format.h"
#include "drivers/os/scheduling.h"

namespace braid::daemon {

Node::Node(Config settings) : config(std::move(settings)) {
  std::vector<PortSettings> all_ports;
  for (const device::DeviceSettings& device : config.devices) {
    if (device.cpu && !may_run_on(*device.cpu)) {
      throw std::runtime_error(
          format("{}: this process may not run on cpu {}", device.name, *device.cpu));
    }
    for (const device::PlaneSettings& plane : device.planes) all_ports.push_back(plane.port);
  }
  eal.emplace(config.dpdk, all_ports);

  for (const device::DeviceSettings& device : config.devices) {
    std::vector<std::unique_ptr<Port>> ports;
    ports.reserve(device.planes.size());
    for (const device::PlaneSettings& plane : device.planes) {
      ports.push_back(dpdk::open_port(plane.port));
    }
    devices.emplace_back(device, std::move(ports));
  }
}

}  // namespace braid::daemon
