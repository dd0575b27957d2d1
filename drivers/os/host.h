// What /sys, /proc and /dev say about a host's hardware, for `braid doctor` and `braid topology`.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "drivers/port/settings.h"

namespace braid::daemon {

/// The kernel's driver of the NICs that it shares with DPDK.
inline constexpr const char* kSharedDriver = "mlx5_core";

/// A small file's content without its surrounding space; empty when it cannot be read.
std::string read_attribute(const std::filesystem::path& file);

/// The names in a directory, sorted; none when it cannot be read.
std::vector<std::string> names_in(const std::filesystem::path& directory);

class PciDevice {
 public:
  explicit PciDevice(std::filesystem::path directory) : directory_(std::move(directory)) {}

  /// Under /sys/devices, so that the bridges above it are its parents.
  const std::filesystem::path& directory() const { return directory_; }
  std::string address() const { return directory_.filename(); }
  std::string attribute(const char* name) const { return read_attribute(directory_ / name); }

  /// Each is empty when it has none.
  std::string driver() const;
  std::string iommu_group() const;
  std::optional<int> numa_node() const;

  /// The bridge just above it; nullopt on a root complex.
  std::optional<PciDevice> bridge() const;

 private:
  std::filesystem::path directory_;
};

/// The hardware that a port's settings name.
struct Nic {
  std::string pci_address;  // Set when DPDK is to drive one, whether or not the host has it.
  std::string interface;    // Set when the kernel keeps one for the link.
  std::optional<PciDevice> pci;
};

class Host {
 public:
  /// `root` holds sys, proc and dev.
  explicit Host(std::filesystem::path root) : root_(std::move(root)) {}

  std::filesystem::path path(const std::string& absolute) const;
  std::string read(const std::string& absolute) const { return read_attribute(path(absolute)); }

  /// The first processor's value for a key of /proc/cpuinfo.
  std::string cpu_info(const std::string& key) const;

  std::optional<PciDevice> pci_device(const std::string& address) const;
  Nic nic_of(const PortSettings& port) const;

 private:
  std::optional<PciDevice> pci_device_under(const std::filesystem::path& interface) const;

  std::filesystem::path root_;
};

}  // namespace braid::daemon
