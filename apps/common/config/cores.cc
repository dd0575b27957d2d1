#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <sched.h>

#include <algorithm>
#include <set>

#include "apps/common/config/daemon_config.h"
#include "apps/common/config/nic.h"
#include "drivers/os/format.h"
#include "drivers/os/scheduling.h"

namespace braid::daemon {
namespace {

using device::DeviceSettings;
using std::filesystem::path;

std::vector<int> cpus_in(const path& file) {
  return parse_ranges(read_attribute(file)).value_or(std::vector<int>());
}

std::vector<int> cpus_of_node(int node, const path& sysfs) {
  return cpus_in(sysfs / format("devices/system/node/node{}/cpulist", node));
}

std::optional<int> node_of_cpu(int cpu, const path& sysfs) {
  for (const int node : cpus_in(sysfs / "devices/system/node/online")) {
    if (std::ranges::count(cpus_of_node(node, sysfs), cpu) > 0) return node;
  }
  return std::nullopt;
}

int node_of_nic(const DeviceSettings& device, const path& sysfs) {
  const NicName nic(device.planes.front().port.device);
  for (const std::string& directory :
       {"bus/pci/devices/" + nic.pci_address, "class/net/" + nic.interface + "/device"}) {
    int node = -1;
    if (absl::SimpleAtoi(read_attribute(sysfs / directory / "numa_node"), &node) && node >= 0) {
      return node;
    }
  }
  const std::vector<int> nodes = cpus_in(sysfs / "devices/system/node/online");
  if (nodes.size() == 1) return nodes.front();
  throw std::runtime_error(format(
      "{}: the kernel does not say which NUMA node its first port is on; give numa_node a number",
      device.name));
}

// Takes the highest-numbered cores, since the system's own work gathers on the lowest. A core's
// second hardware thread is taken only when no whole core is left.
void choose_cpus(DeviceSettings& device, int node, std::span<const int> allowed,
                 std::set<int>& taken, const path& sysfs) {
  std::vector<int> free = cpus_of_node(node, sysfs);
  if (free.empty()) {
    throw std::runtime_error(
        format("{}: this host has no cores on NUMA node {}; give numa_node one that `lscpu` shows, "
               "or auto",
               device.name, node));
  }
  std::erase_if(
      free, [&](int cpu) { return taken.contains(cpu) || std::ranges::count(allowed, cpu) == 0; });
  if (free.size() < device.workers) {
    throw std::runtime_error(
        format("{}: its workers need {} cores on NUMA node {}, and this process has {} left there; "
               "lower workers, or allow the daemon more cores (AllowedCPUs=, taskset)",
               device.name, device.workers, node, free.size()));
  }
  const auto is_whole = [&](int cpu) {
    const path siblings = format("devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    return std::ranges::none_of(cpus_in(sysfs / siblings),
                                [&](int sibling) { return taken.contains(sibling); });
  };
  std::ranges::reverse(free);
  while (device.cpus.size() < device.workers) {
    auto chosen = std::ranges::find_if(free, is_whole);
    if (chosen == free.end()) chosen = free.begin();
    device.cpus.push_back(*chosen);
    taken.insert(*chosen);
    free.erase(chosen);
  }
}

}  // namespace

std::optional<std::vector<int>> parse_ranges(const std::string& text) {
  std::vector<int> cpus;
  for (const absl::string_view part : absl::StrSplit(text, ',')) {
    const size_t dash = part.find('-');
    int first = 0;
    int last = 0;
    if (!absl::SimpleAtoi(part.substr(0, dash), &first) ||
        !absl::SimpleAtoi(dash == part.npos ? part : part.substr(dash + 1), &last) ||
        last < first || last >= CPU_SETSIZE || cpus.size() >= CPU_SETSIZE) {
      return std::nullopt;
    }
    while (first <= last) cpus.push_back(first++);
  }
  return cpus;
}

std::vector<int> allowed_cpus() {
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (may_run_on(cpu)) cpus.push_back(cpu);
  }
  return cpus;
}

void place_workers(std::span<DeviceSettings> devices, std::span<const int> allowed,
                   const path& sysfs) {
  std::set<int> taken;
  for (const DeviceSettings& device : devices) {
    for (const int cpu : device.cpus) {
      taken.insert(cpu);
      if (std::ranges::count(allowed, cpu) > 0) continue;
      throw std::runtime_error(
          format("{}: this process may not run on cpu {}; change cpus, or allow the daemon that "
                 "core (AllowedCPUs=, taskset)",
                 device.name, cpu));
    }
  }
  for (DeviceSettings& device : devices) {
    if (device.numa_node == DeviceSettings::kNodeOfNic)
      device.numa_node = node_of_nic(device, sysfs);
    if (device.numa_node) choose_cpus(device, *device.numa_node, allowed, taken, sysfs);
    if (device.cpus.empty()) continue;
    const std::optional<int> node = node_of_cpu(device.cpus.front(), sysfs);
    for (device::PlaneSettings& plane : device.planes) plane.port.numa_node = node;
  }
}

}  // namespace braid::daemon
