#pragma once

#include <memory>
#include <vector>

#include "drivers/port/port.h"

namespace braid::dpdk {

/// One Port for each of `settings.queues`. The device closes with the last of them. Needs an Eal
/// that was given these settings, and throws when the device cannot be used.
std::vector<std::unique_ptr<Port>> open_port(const PortSettings& settings);

}  // namespace braid::dpdk
