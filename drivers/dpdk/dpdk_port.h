#pragma once

#include <memory>

#include "drivers/port/port.h"

namespace braid::dpdk {

/// Needs an Eal that was given these settings. Throws when the device cannot be used.
std::unique_ptr<Port> open_port(const PortSettings& settings);

}  // namespace braid::dpdk
