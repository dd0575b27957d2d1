// Which Service, and which of a port's queues, a packet belongs to.
#pragma once

#include <bit>
#include <optional>

#include "transport/wire/datagram.h"
#include "transport/wire/format.h"

namespace braid {

inline uint16_t udp_port_of(Service service, uint16_t metaroce_port) {
  return service == Service::kRoce ? kRoceUdpPort : metaroce_port;
}

/// Returns nullopt for a port of neither service. If both use one port, the opcode tells them
/// apart.
inline std::optional<Service> service_of(uint16_t udp_port, Bytes payload, uint16_t metaroce_port) {
  if (udp_port != kRoceUdpPort) {
    return udp_port == metaroce_port ? std::optional(Service::kMetaRoce) : std::nullopt;
  }
  const bool metaroce = udp_port == metaroce_port && !payload.empty() &&
                        (payload[0] & wire::kTransportMask) == wire::kTransportMetaRoce;
  return metaroce ? Service::kMetaRoce : Service::kRoce;
}

/// How arriving packets are shared among a port's queues.
enum class Steering : uint8_t {
  kNone,  // There is one queue, or the other end of a virtual link chooses.
  kRss,   // By a hash of the addresses and UDP ports.
  kByQp,  // MetaRoCE by steered_queue, and the rest to any queue.
};

/// Offset in the UDP payload of the destination QP's low byte, in both MetaRoCE and RoCEv2.
inline constexpr size_t kSteeringByte = 7;

inline uint32_t steered_queue(uint32_t destination_qp, uint32_t queues) {
  return (destination_qp & (std::bit_ceil(queues) - 1)) % queues;
}

}  // namespace braid
