// Which UDP destination port belongs to which Service.
#pragma once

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

}  // namespace braid
