// One entry of a device's `ports` in the daemon's file.
#pragma once

#include "drivers/common/settings.h"
#include "drivers/config/yaml.h"

namespace braid::daemon {

/// `plane` holds the defaults.
device::PlaneSettings read_port(const yaml::Value& value, device::PlaneSettings plane);

/// A rate in whole Gb/s, which is how hints carry it.
yaml::Field rate_field(std::string_view key, uint32_t& gbps);

}  // namespace braid::daemon
