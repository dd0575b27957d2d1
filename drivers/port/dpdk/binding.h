// Translates a port's `device` into DPDK's device arguments, and names the lab's vhost devices.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "drivers/os/format.h"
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

// The wire between two processes on one host: DPDK's vhost at end 0, and its virtio at end 1.

/// Small enough for the ring and its buffers to stay in the cache.
inline constexpr uint32_t kVhostWireRing = 256;

inline std::string vhost_wire_device(uint32_t end, uint32_t plane, const std::string& socket) {
  return end == 0 ? format("net_vhost{},iface={}", plane, socket)
                  : format("net_virtio_user{},path={},packed_vq=1,in_order=1,queue_size={}", plane,
                           socket, kVhostWireRing);
}

}  // namespace braid::dpdk
