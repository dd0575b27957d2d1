// The daemon's YAML file. docs/configuration.md is its reference.
#pragma once

#include <spdlog/common.h>

#include <string>
#include <vector>

#include "drivers/channel/socket.h"
#include "drivers/config/yaml.h"
#include "drivers/device/settings.h"
#include "drivers/dpdk/eal.h"

namespace braid::daemon {

struct Config {
  std::string socket = channel::kDefaultSocket;
  spdlog::level::level_enum log_level = spdlog::level::info;
  bool allow_faults = false;  // Whether an administrator may inject them while it runs.
  dpdk::EalSettings dpdk;
  std::vector<device::DeviceSettings> devices;
};

Config read_config(const yaml::Value& root);

}  // namespace braid::daemon
