// From what a port's `device` says to what DPDK is told.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "drivers/port/settings.h"

namespace braid::dpdk {

/// An AF_XDP buffer must fit a page, with DPDK's headers and the kernel's headroom.
inline constexpr uint32_t kMaxXdpMtu = 2700;

struct Binding {
  enum class Kind : uint8_t { kPci, kAfPacket, kAfXdp, kVirtual };

  /// DPDK's name for the device.
  std::string name() const { return devargs.substr(0, devargs.find(',')); }

  Kind kind = Kind::kVirtual;
  std::string devargs;
  std::string interface;  // The kernel's for the same link, where it keeps one.

  // The socket of a vhost-user link. At most one is not empty.
  std::string listens_at;
  std::string connects_to;
};

/// An interface's name stands for its PCI device where DPDK shares that with the kernel, and
/// otherwise for af_packet. Throws when the host has no such interface or PCI device.
Binding binding_of(const PortSettings& settings, const std::filesystem::path& sysfs = "/sys");

/// The bytes that a packet buffer needs after its headroom.
uint32_t buffer_room(const PortSettings& settings, Binding::Kind kind);

}  // namespace braid::dpdk
