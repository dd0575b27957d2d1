// What packets cost on a link.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>

#include "perf/sim/scenario.h"
#include "transport/wire/format.h"

namespace braid::sim {

/// Links keep finer time than the clock, since an acknowledgment can take about a nanosecond.
using Picos = std::chrono::duration<int64_t, std::pico>;

/// Preamble, Ethernet, IPv4, UDP, frame check sequence and the gap between frames.
inline constexpr uint32_t kFramingBytes = 8 + 14 + 20 + 8 + 4 + 12;

inline constexpr uint32_t kDataOverheadBytes = kFramingBytes + sizeof(wire::BaseHeader) +
                                               sizeof(wire::DataHeader) +
                                               sizeof(wire::RemoteHeader) + wire::kMcrcBytes;
inline constexpr uint32_t kAckBytes =
    kFramingBytes + sizeof(wire::BaseHeader) + sizeof(wire::AckHeader) + wire::kMcrcBytes;

/// Direct Ethernet has no IP or UDP header, and needs a VLAN tag for its priority.
inline uint32_t framing_bytes(const FabricSpec& fabric) {
  return fabric.direct_ethernet ? kFramingBytes - 20 - 8 + 4 : kFramingBytes;
}

inline uint32_t mcrc_bytes(const FabricSpec& fabric) {
  return fabric.direct_ethernet ? 0 : wire::kMcrcBytes;
}

/// Of a write's packet.
inline uint32_t overhead_bytes(const FabricSpec& fabric) {
  return kDataOverheadBytes - kFramingBytes - wire::kMcrcBytes + framing_bytes(fabric) +
         mcrc_bytes(fabric);
}

inline Picos time_to_send(uint64_t bytes, double gbps) {
  return Picos(std::llround(static_cast<double>(bytes) * 8000 / gbps));
}

/// The part of a link's rate that is payload when every packet is full.
inline double payload_share(const FabricSpec& fabric) {
  return static_cast<double>(fabric.mtu) / (fabric.mtu + overhead_bytes(fabric));
}

/// The same on every link, and such that the round trip across a spine is the one asked for.
inline Picos link_delay(const FabricSpec& fabric) {
  const uint32_t bytes = fabric.mtu + kDataOverheadBytes + kAckBytes;
  const Picos sending =
      2 * time_to_send(bytes, fabric.host_gbps) + 2 * time_to_send(bytes, fabric.uplink_gbps);
  return (fabric.round_trip - sending) / 8;
}

/// What can still arrive at a port after it has asked for a pause, with a margin.
inline uint64_t pfc_headroom_bytes(const FabricSpec& fabric) {
  const double gbps = std::max<double>(fabric.host_gbps, fabric.uplink_gbps);
  const double in_cable = static_cast<double>(link_delay(fabric).count()) * gbps / 8000;
  return std::llround(3 * in_cable) + 3 * (fabric.mtu + kDataOverheadBytes);
}

}  // namespace braid::sim
