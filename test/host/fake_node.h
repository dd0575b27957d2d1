#pragma once

#include <string>

#include "test/host/two_devices.h"

namespace braid::test {

/// The /sys, /proc and /dev of the node in config/eight-rails.yaml, in good order: two sockets, and
/// eight PCI switches that each have a GPU and a NIC.
class FakeNode {
 public:
  static constexpr const char* kSharedHugePages =
      "/sys/kernel/mm/transparent_hugepage/shmem_enabled";

  static constexpr std::array kNics{"0000:18:00.0", "0000:40:00.0", "0000:4f:00.0", "0000:5e:00.0",
                                    "0000:9a:00.0", "0000:aa:00.0", "0000:c0:00.0", "0000:dc:00.0"};

  FakeNode();

  std::string root() const { return directory_ / "root"; }
  void write(const std::string& path, const std::string& text) const;
  void link(const std::string& path, const std::string& target) const;
  void remove(const std::string& path) const;

  /// The path of a PCI device's file.
  static std::string of(const std::string& address, const std::string& name) {
    return format("/sys/bus/pci/devices/{}/{}", address, name);
  }

  /// Returns its directory. `above` is that of its bridge or root complex.
  std::string add_pci(const std::string& above, const std::string& address, const char* kind,
                      int node) const;
  void bind(const std::string& address, const std::string& driver) const;
  void join_group(const std::string& address, int group) const;
  void add_interface(const std::string& name, const std::string& address, int mtu) const;

  /// A configuration whose one device has this port.
  std::string config_with(const std::string& port, const std::string& device_keys = "") const;

 private:
  TemporaryDirectory directory_;
};

}  // namespace braid::test
