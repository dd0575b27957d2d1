// What /sys, /proc and /dev say about a host's hardware.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace braid {

/// A NIC with this kernel driver keeps the driver, and its interface, while DPDK uses the NIC.
inline constexpr const char* kSharedDriver = "mlx5_core";

/// A small file's content without its surrounding space; empty when it cannot be read.
std::string read_attribute(const std::filesystem::path& file);

/// The names in a directory, sorted; none when it cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& directory);

/// The last component of a symbolic link's target; empty when there is no such link.
std::string link_target(const std::filesystem::path& link);

/// A PCI address as sysfs spells it; empty when `text` is none. `text` may leave out the domain.
std::string full_pci_address(const std::string& text);

struct PciDevice {
  std::string address() const { return directory.filename(); }
  std::string attribute(const char* name) const { return read_attribute(directory / name); }

  /// Each is empty when the device has none.
  std::string driver() const { return link_target(directory / "driver"); }
  std::string iommu_group() const { return link_target(directory / "iommu_group"); }
  std::optional<int> numa_node() const;

  /// The bridge just above the device; nullopt on a root complex.
  std::optional<PciDevice> bridge() const;

  /// Under /sys/devices, where the parent directories are the bridges above the device.
  std::filesystem::path directory;
};

class Host {
 public:
  /// `root` holds sys, proc and dev.
  explicit Host(std::filesystem::path root) : root_(std::move(root)) {}

  std::filesystem::path path(const std::filesystem::path& absolute) const {
    return root_ / absolute.relative_path();
  }
  std::string read(const std::string& absolute) const { return read_attribute(path(absolute)); }

  /// The first processor's value for a key of /proc/cpuinfo.
  std::string cpu_info(const std::string& key) const;

  std::optional<PciDevice> pci_device(const std::string& address) const;

  /// The NIC of an interface, given as its directory in sysfs. A VLAN or a bond counts as its first
  /// member.
  std::optional<PciDevice> pci_device_under(const std::filesystem::path& interface) const;

 private:
  std::filesystem::path root_;
};

}  // namespace braid
