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

/// A port's presence on its link, which all of its queues share.
struct Station {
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

  /// For answers, and again for questions to the whole link, which strangers can provoke too.
  static constexpr uint32_t kFramesPerSecond = 10'000;
  static constexpr uint32_t kFrameBurst = 1024;

  Neighbours(const IpAddress& address, Station& station, PortCounters& counters, SendFrame send)
      : address_(address), station_(station), counters_(counters), send_(std::move(send)) {}

  /// Null while the neighbour is unknown. Asks for it when it is unknown or has not been confirmed
  /// for a while, so callers need no timer: their retransmissions repeat the question.
  const MacAddress* resolve(const IpAddress& neighbour, Nanos now);

  /// While packets go out and none come back, a neighbour may have moved without saying so. Those
  /// in use are then confirmed far more often.
  void set_doubting(bool doubting);

  /// Each returns false for a malformed message.
  bool on_arp(Bytes message, Nanos now);
  bool on_icmpv6(const IpPacket& packet, const MacAddress& frame_source, Nanos now);

  /// Tells the link where this address now is.
  void announce();

  /// Whether any neighbour has become known, on any queue, since the last call.
  bool take_news() {
    const uint32_t version = station_.neighbours.found_version();
    return std::exchange(news_version_, version) != version;
  }

 private:
  struct Remembered {
    std::optional<MacAddress> mac;
    uint32_t version = 0;  // The table's moved_version or, without a MAC, its found_version.
    Nanos until{};
  };

  const Remembered& consult_table(const IpAddress& neighbour, Nanos now);
  void learn(const IpAddress& neighbour, const MacAddress& mac, bool create, Nanos now);
  bool may_send(RateLimit& limit, Nanos now);
  void ask(const IpAddress& neighbour, const std::optional<MacAddress>& at);
  void send_arp(uint16_t operation, const IpAddress& target, const MacAddress& to);
  void send_discovery(uint8_t type, uint8_t flags, const IpAddress& target,
                      const IpAddress& destination, const MacAddress& to);

  const IpAddress address_;
  Station& station_;
  PortCounters& counters_;
  const SendFrame send_;
  absl::flat_hash_map<IpAddress, Remembered> remembered_;
  size_t unknowns_remembered_ = 0;  // Since those were last forgotten.
  RateLimit answers_{kFramesPerSecond, kFrameBurst};
  RateLimit broadcasts_{kFramesPerSecond, kFrameBurst};
  uint32_t news_version_ = 0;
  bool doubting_ = false;
};

}  // namespace braid::net
