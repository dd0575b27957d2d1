// Which cores the workers get.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "drivers/common/settings.h"

namespace braid::daemon {

/// Reads the kernel's notation for cores, such as "2-5,8". The numbers are below CPU_SETSIZE.
std::optional<std::vector<int>> parse_ranges(const std::string& text);

/// The cores that this process may run on.
std::vector<int> allowed_cpus();

/// Checks the `cpus` that devices name against `allowed`, and finds those of devices that name a
/// `numa_node`. Tells the ports which node their workers are on. Throws when it cannot be done.
void place_workers(std::span<device::DeviceSettings> devices, std::span<const int> allowed,
                   const std::filesystem::path& sysfs = "/sys");

}  // namespace braid::daemon
