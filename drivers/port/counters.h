#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace braid {

#define BRAID_PORT_COUNTERS(X)                                                                   \
  X(tx_frames, "Frames sent")                                                                    \
  X(tx_frame_bytes, "Bytes in those frames")                                                     \
  X(tx_unroutable, "Packets dropped because the peer is off the subnet and there is no gateway") \
  X(tx_unresolved, "Packets dropped because the next hop did not answer ARP or a solicitation")  \
  X(tx_stalled, "Frames dropped because the device took none for 50 ms")                         \
  X(tx_no_buffers, "Times that sending had to wait for a packet buffer")                         \
  X(tx_refused, "Packets that the kernel refused, as it does for a firewall or a smaller MTU")   \
  X(tx_control_suppressed, "ARP, neighbour and ping frames not sent because of the rate limit")  \
  X(rx_frames, "Frames received")                                                                \
  X(rx_frame_bytes, "Bytes in those frames")                                                     \
  X(rx_foreign_frames, "Frames ignored because they were for another address, protocol or port") \
  X(rx_malformed_frames, "Frames dropped for a broken Ethernet, IP, UDP, ARP or ICMP header")    \
  X(rx_socket_drops, "Packets, or runs of them, that the kernel dropped at a full socket")       \
  X(rx_pings, "ICMP echo requests answered")                                                     \
  X(rx_too_big, "Reports from a router that a packet was larger than a link's MTU")              \
  X(neighbours_moved, "Times that a neighbour's MAC address changed")                            \
  X(injected_losses, "Packets dropped by fault injection")                                       \
  X(injected_reorders, "Packets held back by fault injection")                                   \
  X(injected_duplicates, "Packets repeated by fault injection")                                  \
  X(injected_corruptions, "Packets given a wrong bit by fault injection")                        \
  X(injected_marks, "Packets marked by the injected bottleneck")                                 \
  X(injected_overflows, "Packets dropped because the injected bottleneck or delay line was full")

struct PortCounters {
#define BRAID_DECLARE(name, meaning) uint64_t name = 0;
  BRAID_PORT_COUNTERS(BRAID_DECLARE)
#undef BRAID_DECLARE
};

struct PortCounterInfo {
  std::string_view name;
  std::string_view meaning;
  uint64_t PortCounters::* value;
};

#define BRAID_DESCRIBE(name, meaning) PortCounterInfo{#name, meaning, &PortCounters::name},
inline constexpr std::array kPortCounterInfo{BRAID_PORT_COUNTERS(BRAID_DESCRIBE)};
#undef BRAID_DESCRIBE

}  // namespace braid
