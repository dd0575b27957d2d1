#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <utility>

#include "drivers/port/counters.h"
#include "drivers/port/ip/frame.h"
#include "drivers/port/ip/neighbour_table.h"
#include "transport/base/rate_limit.h"
#include "transport/base/time.h"

namespace braid::net {

/// What the Interfaces of all of a port's queues share.
struct InterfaceState {
  MacAddress mac{};
  bool kernel_answers = false;    // The address is the kernel's too, which answers ARP and pings.
  bool device_checksums = false;  // The device fills in the checksum of a datagram's IPv4 header.
  NeighbourTable neighbours;
};

/// Finds the MAC addresses of neighbours and answers for this host's own: ARP (RFC 826) on IPv4,
/// and neighbour discovery (RFC 4861) on IPv6. Each of a port's queues has one.
class Neighbours {
 public:
  using SendFrame = std::function<void(Bytes)>;

  /// The rate limit for replies, and another for broadcast requests. Anyone on the link can cause
  /// both.
  static constexpr uint32_t kFramesPerSecond = 10'000;
  static constexpr uint32_t kFrameBurst = 1024;

  Neighbours(const IpAddress& address, InterfaceState& state, PortCounters& counters,
             SendFrame send)
      : address_(address), state_(state), counters_(counters), send_(std::move(send)) {}

  /// Returns the neighbour's MAC address, or null while it is unknown. Sends a request if the
  /// address is unknown or stale, so callers need no timer: their retransmissions repeat the
  /// request.
  const MacAddress* resolve(const IpAddress& neighbour, Nanos now);

  /// Confirms the neighbours in use far more often. Turn it on while packets go out and none come
  /// back, since a neighbour may then have moved without announcing it.
  void set_fast_confirm(bool on);

  /// Each returns false for a malformed message.
  bool on_arp(Bytes message, Nanos now);
  bool on_icmpv6(const IpPacket& packet, const MacAddress& frame_source, Nanos now);

  /// Whether `limit` allows another control frame. Counts the frame as suppressed if not.
  bool may_send(RateLimit& limit, Nanos now);

  /// Tells the link where this address now is.
  void announce();

  /// Whether any neighbour has become known, on any queue, since the last call.
  bool poll_newly_resolved() {
    const uint32_t version = state_.neighbours.found_version();
    return std::exchange(polled_version_, version) != version;
  }

 private:
  struct CacheEntry {
    std::optional<MacAddress> mac;
    uint32_t version = 0;  // The table's moved_version or, without a MAC, its found_version.
    Nanos until{};
  };

  const CacheEntry& refresh_cache(const IpAddress& neighbour, Nanos now);
  void learn(const IpAddress& neighbour, const MacAddress& mac, bool create, Nanos now);
  void send_request(const IpAddress& neighbour, const std::optional<MacAddress>& at);
  void send_arp(uint16_t operation, const IpAddress& target, const MacAddress& to);
  void send_discovery(uint8_t type, uint8_t flags, const IpAddress& target,
                      const IpAddress& destination, const MacAddress& to);

  const IpAddress address_;
  InterfaceState& state_;
  PortCounters& counters_;
  const SendFrame send_;
  absl::flat_hash_map<IpAddress, CacheEntry> cache_;
  size_t unresolved_cached_ = 0;  // Entries with no MAC, since they were last erased.
  RateLimit answers_{kFramesPerSecond, kFrameBurst};
  RateLimit broadcasts_{kFramesPerSecond, kFrameBurst};
  uint32_t polled_version_ = 0;
  bool fast_confirm_ = false;
};

}  // namespace braid::net
