#include "drivers/os/host.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <sstream>

#include "drivers/os/format.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

// "pci0000:00", which names a root complex, is not a device.
bool is_pci_directory(const fs::path& directory) {
  return !full_pci_address(directory.filename()).empty();
}

}  // namespace

std::string read_attribute(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return std::string(absl::StripAsciiWhitespace(text.str()));
}

std::vector<std::string> names_in(const fs::path& directory) {
  std::vector<std::string> names;
  std::error_code absent;
  for (const fs::path& entry : fs::directory_iterator(directory, absent)) {
    names.push_back(entry.filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string link_target(const fs::path& link) {
  std::error_code absent;
  return fs::read_symlink(link, absent).filename();
}

std::string full_pci_address(const std::string& text) {
  const std::string whole = std::ranges::count(text, ':') == 1 ? "0:" + text : text;
  unsigned domain = 0, bus = 0, slot = 0, function = 0;
  char more = 0;
  if (std::sscanf(whole.c_str(), "%x:%x:%x.%x%c", &domain, &bus, &slot, &function, &more) != 4 ||
      bus > 0xff || slot > 0x1f || function > 7) {
    return "";
  }
  return format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, slot, function);
}

std::optional<int> PciDevice::numa_node() const {
  int node = -1;
  const bool known = absl::SimpleAtoi(attribute("numa_node"), &node) && node >= 0;
  return known ? std::optional(node) : std::nullopt;
}

std::optional<PciDevice> PciDevice::bridge() const {
  const fs::path above = directory.parent_path();
  return is_pci_directory(above) ? std::optional(PciDevice{above}) : std::nullopt;
}

std::string Host::cpu_info(const std::string& key) const {
  std::ifstream file(path("/proc/cpuinfo"));
  for (std::string line; std::getline(file, line);) {
    const std::pair<std::string, std::string> entry = absl::StrSplit(line, absl::MaxSplits(':', 1));
    if (absl::StripAsciiWhitespace(entry.first) == key) {
      return std::string(absl::StripAsciiWhitespace(entry.second));
    }
  }
  return "";
}

std::optional<PciDevice> Host::pci_device(const std::string& address) const {
  std::error_code absent;
  const fs::path directory = fs::canonical(path("/sys/bus/pci/devices/" + address), absent);
  return absent ? std::nullopt : std::optional(PciDevice{directory});
}

// A virtio interface is a level below its PCI device.
std::optional<PciDevice> Host::pci_device_under(const fs::path& interface) const {
  std::error_code absent;
  for (fs::path directory = fs::canonical(interface / "device", absent);
       directory.has_relative_path(); directory = directory.parent_path()) {
    if (is_pci_directory(directory)) return PciDevice{directory};
  }
  for (const std::string& name : names_in(interface)) {
    if (name.starts_with("lower_")) return pci_device_under(interface / name);
  }
  return std::nullopt;
}

}  // namespace braid
