// What a port's `device` names, as far as its text alone tells.
#pragma once

#include <string>

namespace braid::daemon {

/// As sysfs spells it; empty when the text is no PCI address. DPDK lets the domain be left out.
std::string full_pci_address(const std::string& text);

struct NicName {
  explicit NicName(const std::string& device);

  /// Whether it is neither a PCI device nor one of the kernel's interfaces.
  bool is_virtual() const { return pci_address.empty() && interface.empty(); }

  bool is_xdp() const { return name.starts_with("af_xdp:") || name.starts_with("net_af_xdp"); }

  /// Whether two dpdk ports would compete for it.
  bool clashes_with(const NicName& other) const;

  std::string name;  // Without DPDK's arguments.

  // At most one is not empty.
  std::string pci_address;
  std::string interface;
};

}  // namespace braid::daemon
