// The daemon's YAML file, and the cores that it gives the workers. docs/configuration.md is its
// reference.
#pragma once

#include <spdlog/common.h>
#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "drivers/channel/socket.h"
#include "drivers/common/device_set.h"
#include "drivers/common/settings.h"
#include "drivers/config/yaml.h"
#include "drivers/port/dpdk/eal.h"

namespace braid::daemon {

inline constexpr const char* kDefaultConfig = "/etc/braid/braidd.yaml";

/// A further socket, which offers only some devices and no administrator's commands.
struct JobSocket {
  std::string path;
  DeviceSet devices;
};

struct MetricsSettings {
  IpAddress address = IpAddress::from_v4({127, 0, 0, 1});
  uint16_t port = 0;

  bool operator==(const MetricsSettings&) const = default;
};

struct Config {
  std::string file;                            // Absolute; empty when it came from no file.
  std::map<std::string, std::string> written;  // Each value in the file, by its key's path.
  std::string socket = channel::kDefaultSocket;
  spdlog::level::level_enum log_level = spdlog::level::info;
  bool allow_faults = false;            // Whether an administrator may inject them while it runs.
  double user_share = 0.5;              // Of what other users have left: see device::Account.
  std::map<std::string, gid_t> groups;  // By device name, for devices limited to one group.
  std::vector<JobSocket> job_sockets;
  std::optional<MetricsSettings> metrics;
  dpdk::EalSettings dpdk;
  std::vector<device::DeviceSettings> devices;
};

Config read_config(const yaml::Value& root);
Config load_config(const std::string& file);

/// `plane` holds the defaults.
device::PlaneSettings read_port(const yaml::Value& value, device::PlaneSettings plane);

/// A rate in whole Gb/s, which is how hints carry it.
yaml::Field rate_field(std::string_view key, uint32_t& gbps);

// The values in the daemon's file, kept so that a later reading can be compared with them.

/// Returns the values by their keys' paths, normalised so that all spellings of a value are equal.
std::map<std::string, std::string> written_in(const yaml::Value& root);

/// A hash that shows whether two files have the same values, without revealing the values.
std::string digest_of(const std::map<std::string, std::string>& written);

/// Reads the kernel's notation for cores, such as "2-5,8". The numbers are below CPU_SETSIZE.
std::optional<std::vector<int>> parse_ranges(const std::string& text);

/// The cores that this process may run on.
std::vector<int> allowed_cpus();

/// Checks the `cpus` that devices name against `allowed`, and finds those of devices that name a
/// `numa_node`. Tells the ports which node their workers are on. Throws when it cannot be done.
void place_workers(std::span<device::DeviceSettings> devices, std::span<const int> allowed,
                   const std::filesystem::path& sysfs = "/sys");

}  // namespace braid::daemon
