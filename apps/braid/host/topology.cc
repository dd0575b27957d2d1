// NCCL takes a verbs device's place from a <net> of that name in its topology file, if there is
// one, and otherwise asks the preloaded library. It adds the GPUs to the same tree by itself.
//
// What is above a <net> must be complete, with every attribute that NCCL would have detected. A
// rank fills in only what is above its own GPU, and the ranks' trees are then merged by comparing
// all attributes, so an element that one of them had completed would appear twice.

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <pugixml.hpp>
#include <sstream>

#include "apps/braid/admin/control.h"
#include "apps/braid/host/commands.h"
#include "apps/common/config/daemon_config.h"
#include "apps/common/config/nic.h"
#include "drivers/os/format.h"

namespace braid::cli {
namespace {

using Element = pugi::xml_node;

void set(Element element, const char* name, const std::string& value) {
  element.append_attribute(name) = value.c_str();
}

int whole_number(const std::string& text) {
  int number = 0;
  return absl::SimpleAtoi(text, &number) ? number : 0;
}

// NCCL cuts a value at 254 characters, and a large kernel's CPU mask can be longer.
std::string without_leading_zeros(absl::string_view mask) {
  while (absl::ConsumePrefix(&mask, "00000000,")) {
  }
  return std::string(mask);
}

void describe_processor(Element cpu, const Host& host) {
  const std::string vendor = host.cpu_info("vendor_id");
  if (vendor.empty()) {
    set(cpu, "arch", host.cpu_info("cpu").starts_with("POWER") ? "ppc64" : "arm64");
    return;
  }
  // The kernel adds CPUID's extended family to 15, and NCCL first shifts it.
  constexpr int kExtended = 15;
  const int family = whole_number(host.cpu_info("cpu family"));
  set(cpu, "arch", "x86_64");
  set(cpu, "vendor", vendor);
  set(cpu, "familyid",
      std::to_string(family <= kExtended ? family : kExtended + ((family - kExtended) << 4)));
  set(cpu, "modelid", host.cpu_info("model"));
}

Element cpu_above(const PciDevice& device, Element system, const Host& host) {
  const std::string node = std::to_string(device.numa_node().value_or(-1));
  if (const Element known = system.find_child_by_attribute("numaid", node.c_str())) return known;
  const Element cpu = system.append_child("cpu");
  set(cpu, "numaid", node);
  set(cpu, "affinity", without_leading_zeros(device.attribute("local_cpus")));
  describe_processor(cpu, host);
  return cpu;
}

// A link is as slow and as narrow as the lesser of its ends.
void describe_link(Element pci, const PciDevice& device) {
  const PciDevice port = device.bridge().value_or(device);
  const auto lesser = [&](const char* name) {
    const double ours = std::strtod(device.attribute(name).c_str(), nullptr);
    const double theirs = std::strtod(port.attribute(name).c_str(), nullptr);
    return (theirs > 0 && theirs < ours ? port : device).attribute(name);
  };
  set(pci, "link_speed", lesser("max_link_speed"));
  set(pci, "link_width", std::to_string(whole_number(lesser("max_link_width"))));
}

// NCCL knows a switch by its upstream port, and skips its downstream ports and the root ports.
Element element_for(const PciDevice& device, Element system, const Host& host) {
  const std::optional<PciDevice> port = device.bridge();
  const std::optional<PciDevice> upstream = port ? port->bridge() : std::nullopt;
  Element parent =
      upstream ? element_for(*upstream, system, host) : cpu_above(device, system, host);
  const std::string address = device.address();
  Element next = parent.first_child();
  while (next && next.attribute("busid").value() < address) next = next.next_sibling();
  if (next.attribute("busid").value() == address) return next;

  const Element pci = next ? parent.insert_child_before("pci", next) : parent.append_child("pci");
  set(pci, "busid", address);
  for (const char* name : {"class", "vendor", "device", "subsystem_vendor", "subsystem_device"}) {
    set(pci, name, device.attribute(name));
  }
  describe_link(pci, device);
  return pci;
}

}  // namespace

void print_topology(const HostOptions& options) {
  const Host host(options.root);
  const std::string file = options.config.empty() ? configuration_in_use() : options.config;
  pugi::xml_document document;
  const Element system = document.append_child("system");
  set(system, "version", "1");
  for (const device::DeviceSettings& device : daemon::load_config(file).devices) {
    const daemon::Nic nic = daemon::nic_of(device.planes.front().port, host);
    if (!nic.pci && !nic.pci_address.empty()) {
      throw std::runtime_error(
          format("{}: this host has no PCI device {}", device.name, nic.pci_address));
    }
    if (!nic.pci) {
      fmt::print(stderr, "braid: {} is left out: its first port is not a PCI device\n",
                 device.name);
      continue;
    }
    Element pci = element_for(*nic.pci, system, host);
    Element card = pci.child("nic") ? pci.child("nic") : pci.append_child("nic");
    set(card.append_child("net"), "name", device.name);
  }
  if (!system.first_child()) throw std::runtime_error("no device has a place to tell NCCL of");
  // NCCL's parser takes no declaration, no tab, and no space before "/>".
  std::ostringstream text;
  document.save(text, "  ", pugi::format_indent | pugi::format_no_declaration);
  fmt::print("{}", absl::StrReplaceAll(text.str(), {{" />", "/>"}}));
}

}  // namespace braid::cli
