// The wire between two processes on one host: DPDK's vhost at end 0, and its virtio at end 1.
#pragma once

#include <cstdint>
#include <string>

#include "drivers/os/format.h"

namespace braid::dpdk {

/// Small enough for the ring and its buffers to stay in the cache.
inline constexpr uint32_t kVhostWireRing = 256;

inline std::string vhost_wire_device(uint32_t end, uint32_t plane, const std::string& socket) {
  return end == 0 ? format("net_vhost{},iface={}", plane, socket)
                  : format("net_virtio_user{},path={},packed_vq=1,in_order=1,queue_size={}", plane,
                           socket, kVhostWireRing);
}

}  // namespace braid::dpdk
