#pragma once

#include <memory>
#include <vector>

#include "drivers/port/port.h"
#include "drivers/port/settings.h"

namespace braid::dpdk {

/// Returns `settings.link_mtu` or, if that is zero, the default capped by the kernel interface's
/// MTU. Throws when the device is missing or cannot carry the MTU.
uint32_t choose_mtu(const PortSettings& settings);

/// One Port for each of `settings.queues`. The device closes with the last of them. Needs an Eal
/// that was given these settings, and throws when the device cannot be used.
std::vector<std::unique_ptr<Port>> open_port(const PortSettings& settings);

}  // namespace braid::dpdk
