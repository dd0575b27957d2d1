// Translates a port's `device` into DPDK's device arguments.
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
  std::string interface;  // The kernel's interface for the same link, if there is one.

  // The socket of a vhost-user link. At most one is not empty.
  std::string listens_at;
  std::string connects_to;
};

/// An interface's name means its PCI device if DPDK can share that device with the kernel, and
/// otherwise af_packet. Throws when the host has no such interface or PCI device.
Binding binding_of(const PortSettings& settings, const std::filesystem::path& sysfs = "/sys");

/// The bytes that a packet buffer needs after its headroom.
uint32_t buffer_room(const PortSettings& settings, Binding::Kind kind);

}  // namespace braid::dpdk
