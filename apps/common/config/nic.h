// Which NIC a port's settings name.
#pragma once

#include <string>

#include "drivers/os/host.h"
#include "drivers/port/settings.h"

namespace braid::daemon {

/// What the text of a port's `device` says, without looking at the host.
struct NicName {
  explicit NicName(const std::string& device);

  bool is_virtual() const { return pci_address.empty() && interface.empty(); }

  bool is_xdp() const { return name.starts_with("af_xdp:") || name.starts_with("net_af_xdp"); }

  /// Whether two dpdk ports with these names would compete for one device.
  bool clashes_with(const NicName& other) const;

  std::string name;  // Without DPDK's arguments.

  // At most one is not empty.
  std::string pci_address;
  std::string interface;
};

/// The hardware behind a port.
struct Nic {
  std::optional<int> numa_node() const { return pci ? pci->numa_node() : std::nullopt; }

  std::string pci_address;  // Set when DPDK is to drive a PCI device, even a missing one.
  std::string interface;    // Set when the kernel keeps an interface for the link.
  std::optional<PciDevice> pci;
};

Nic nic_of(const PortSettings& port, const Host& host);

}  // namespace braid::daemon
