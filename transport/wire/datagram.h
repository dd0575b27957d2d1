#pragma once

#include <cstdint>

#include "transport/base/bytes.h"
#include "transport/base/ip_address.h"

namespace braid {

/// The ECN field of the IP header.
enum class Ecn : uint8_t { kNotCapable = 0, kEct1 = 1, kEct0 = 2, kCongested = 3 };

/// Which of a port's two UDP destination ports a packet is for. RoCEv2 carries only UD.
enum class Service : uint8_t { kMetaRoce, kRoce };

inline constexpr uint16_t kRoceUdpPort = 4791;

/// The IPv4 identification and flags that ports send: zero, and "don't fragment". Linux does the
/// same for an unconnected socket with IP_PMTUDISC_DO.
inline constexpr uint32_t kUnnumbered = 0x4000;

/// What the IP and UDP headers say about a packet, apart from this host's own address and port.
struct Envelope {
  uint8_t traffic_class() const { return dscp << 2 | static_cast<uint8_t>(ecn); }
  void set_traffic_class(uint8_t bits) {
    dscp = bits >> 2;
    ecn = static_cast<Ecn>(bits & 3);
  }
  IpAddress peer;
  uint16_t source_port = 0;  // The flow's entropy.
  uint8_t dscp = 0;
  Ecn ecn = Ecn::kEct0;
  Service service = Service::kMetaRoce;

  /// The second word of a received IPv4 header, which RoCE's ICRC covers. A port that cannot see it
  /// leaves it alone, and then takes UD only from senders that do not number their packets.
  uint32_t fragment_word = kUnnumbered;
};

/// Where a packet came from, and so where its answer goes: back out of the same plane to the same
/// address, from the same source port (7.1.1).
struct Origin {
  uint8_t plane = 0;
  Envelope envelope;
};

/// A UDP payload in one of a port's buffers.
struct Datagram {
  MutableBytes bytes() const { return {data, size}; }

  Envelope envelope;
  uint8_t* data = nullptr;
  uint32_t size = 0;
  void* buffer = nullptr;  // The port's handle; the engine only carries it along.
};

}  // namespace braid
