#include "apps/common/config/nic.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "drivers/port/ip/kernel_link.h"

namespace braid::daemon {
namespace {

std::string interface_in(const std::string& device) {
  const std::vector<absl::string_view> parts = absl::StrSplit(device, ',');
  absl::string_view name = parts.front();
  if (absl::StartsWith(name, "net_af_")) {
    for (absl::string_view argument : parts) {
      if (absl::ConsumePrefix(&argument, "iface=")) return std::string(argument);
    }
  }
  const bool by_socket =
      absl::ConsumePrefix(&name, "af_packet:") || absl::ConsumePrefix(&name, "af_xdp:");
  const bool is_dpdks = absl::StrContains(name, ':') || absl::StartsWith(name, "net_") ||
                        absl::StartsWith(name, "eth_") || absl::StartsWith(name, "virtio_user");
  return by_socket || !is_dpdks ? std::string(name) : "";
}

}  // namespace

NicName::NicName(const std::string& device)
    : name(device.substr(0, device.find(','))),
      pci_address(full_pci_address(name)),
      interface(interface_in(device)) {}

// Two net_af_* vdevs with different names may share an interface: each takes its own frames.
bool NicName::clashes_with(const NicName& other) const {
  if (is_virtual() || (name.starts_with("net_af_") && other.name.starts_with("net_af_"))) {
    return name == other.name;
  }
  return pci_address == other.pci_address && interface == other.interface;
}

// Follows dpdk::binding_of: an mlx5 NIC has both a PCI address and an interface, whichever of the
// two the settings name.
Nic nic_of(const PortSettings& port, const Host& host) {
  const NicName named(port.device);
  Nic nic{.interface = port.driver == Driver::kDpdk ? named.interface : port.device};
  if (port.driver == Driver::kUdp && port.device.empty()) {
    nic.interface = net::KernelLink::name_with(port.address.address).value_or("");
  }
  if (!nic.interface.empty()) {
    const std::filesystem::path directory = host.path("/sys/class/net/" + nic.interface);
    nic.pci = host.pci_device_under(directory);
    if (port.driver == Driver::kDpdk && named.name == nic.interface &&
        link_target(directory / "device/driver") == kSharedDriver && nic.pci) {
      nic.pci_address = nic.pci->address();
    }
  } else if (port.driver == Driver::kDpdk) {
    nic.pci_address = named.pci_address;
    if (!nic.pci_address.empty()) nic.pci = host.pci_device(nic.pci_address);
    if (nic.pci && nic.pci->driver() == kSharedDriver) {
      const std::vector<std::string> interfaces = names_in(nic.pci->directory / "net");
      if (!interfaces.empty()) nic.interface = interfaces.front();
    }
  }
  return nic;
}

}  // namespace braid::daemon
