#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <utility>

#include "drivers/net/frame.h"
#include "transport/base/time.h"

namespace braid::net {

/// Finds the MAC addresses of neighbours and answers for this host's own: ARP (RFC 826) on IPv4,
/// and neighbour discovery (RFC 4861) on IPv6.
class Neighbours {
 public:
  static constexpr size_t kMaxEntries = 65536;
  using SendFrame = std::function<void(Bytes)>;

  Neighbours(const IpAddress& address, const MacAddress& mac, SendFrame send)
      : address_(address), mac_(mac), send_(std::move(send)) {}

  /// Null while the neighbour is unknown. Asks for it when it is unknown or has not been confirmed
  /// for a while, so callers need no timer: their retransmissions repeat the question.
  const MacAddress* resolve(const IpAddress& neighbour, Nanos now);

  /// Each returns false for a malformed message.
  bool on_arp(Bytes message, Nanos now);
  bool on_icmpv6(const IpPacket& packet, const MacAddress& frame_source, Nanos now);

  /// Tells the link where this address now is.
  void announce();

  /// Whether any neighbour has become known since the last call.
  bool take_news() { return std::exchange(news_, false); }

 private:
  struct Entry {
    MacAddress mac{};
    bool known = false;
    Nanos next_question_at{};
  };

  Entry* entry_for(const IpAddress& neighbour, bool create);
  void learn(const IpAddress& neighbour, const MacAddress& mac, bool create, Nanos now);
  void ask(const IpAddress& neighbour);
  void send_arp(uint16_t operation, const IpAddress& target, const MacAddress& to);
  void send_discovery(uint8_t type, uint8_t flags, const IpAddress& target,
                      const IpAddress& destination, const MacAddress& to);

  const IpAddress address_;
  const MacAddress mac_;
  const SendFrame send_;
  absl::flat_hash_map<IpAddress, Entry> entries_;
  bool news_ = false;
};

}  // namespace braid::net
