// A port on kernel sockets, for hosts where DPDK cannot have a NIC.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "drivers/port/port.h"
#include "drivers/port/settings.h"

namespace braid::udp {

/// Returns `settings.link_mtu` or, if that is zero, the default capped by the kernel interface's
/// MTU. Throws when the device is missing or cannot carry the MTU.
uint32_t choose_mtu(const PortSettings& settings);

/// One Port for each of `settings.queues`, any of which may release what another has received.
/// Throws when the address cannot be used.
std::vector<std::unique_ptr<Port>> open_port(const PortSettings& settings);

}  // namespace braid::udp
