#include "drivers/config/nic_name.h"

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cstdio>

#include "drivers/os/format.h"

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

std::string full_pci_address(const std::string& text) {
  const std::string whole = std::ranges::count(text, ':') == 1 ? "0:" + text : text;
  unsigned pd = 0, bus = 0, slot = 0, function = 0;
  char more = 0;
  if (std::sscanf(whole.c_str(), "%x:%x:%x.%x%c", &pd, &bus, &slot, &function, &more) != 4 ||
      bus > 0xff || slot > 0x1f || function > 7) {
    return "";
  }
  return format("{:04x}:{:02x}:{:02x}.{:x}", pd, bus, slot, function);
}

NicName::NicName(const std::string& device)
    : name(device.substr(0, device.find(','))),
      pci_address(full_pci_address(name)),
      interface(interface_in(device)) {}

// Vdevs that are named apart may each take their own frames from one interface.
bool NicName::clashes_with(const NicName& other) const {
  if (is_virtual() || (name.starts_with("net_af_") && other.name.starts_with("net_af_"))) {
    return name == other.name;
  }
  return pci_address == other.pci_address && interface == other.interface;
}

}  // namespace braid::daemon
