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

/// A UDP payload on its way into or out of the engine, in a buffer that the port owns.
struct Datagram {
  Envelope envelope;
  uint8_t* data = nullptr;
  uint32_t size = 0;
  void* buffer = nullptr;  // The port's handle; the engine only carries it along.

  // A packet to send may borrow its payload from the program, and leave a gap for it in `data`. The
  // port must be done with it, or have called `fill_gap`, before the engine is called again.
  const uint8_t* payload = nullptr;
  uint16_t payload_offset = 0;
  uint16_t payload_bytes = 0;

  MutableBytes bytes() const { return {data, size}; }

  MutableBytes head() const { return bytes().first(payload_offset); }
  Bytes borrowed() const { return {payload, payload_bytes}; }
  MutableBytes tail() const { return bytes().subspan(payload_offset + payload_bytes); }

  void fill_gap() {
    if (payload != nullptr) std::memcpy(data + payload_offset, payload, payload_bytes);
    payload = nullptr;
  }
};

}  // namespace braid
