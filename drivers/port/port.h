#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "transport/base/time.h"
#include "transport/wire/datagram.h"
#include "transport/wire/format.h"

namespace braid {

class CaptureWriter;

enum class Driver : uint8_t { kDpdk, kUdp };

struct PortSettings {
  static constexpr uint32_t kMinLinkMtu = 576;

  Driver driver = Driver::kDpdk;
  std::string device;  // A PCI address or a vdev string; for udp, an interface or nothing.
  IpPrefix address;
  std::optional<IpAddress> gateway;
  uint16_t vlan = 0;  // Zero for untagged frames.
  uint32_t link_mtu = 4200;
  uint32_t queues = 1;           // Each is a Port of its own, for one worker.
  std::optional<int> numa_node;  // Of the workers. It places the pool if the device has none.
  uint32_t descriptors = 1024;   // In each ring, or as near as the device allows.
  uint16_t udp_port = wire::kDefaultUdpPort;
  uint16_t ether_type = 0;  // Unless zero, MetaRoCE goes directly in Ethernet frames of this type.
  bool interrupts = false;  // Whether the worker wants to sleep.
  uint32_t source_ports = 8;  // For udp: the sockets over which flows are spread.
  bool offload = true;        // For udp: whether runs of packets cross the kernel in one piece.

  bool reaches(const IpAddress& peer) const {
    if (driver == Driver::kUdp) {  // The kernel routes.
      const IpAddress& own = address.address;
      return own.is_v4() == peer.is_v4() && own.is_loopback() == peer.is_loopback();
    }
    if (ether_type != 0 && peer.embedded_mac()) return true;
    return address.contains(peer) || (gateway && gateway->is_v4() == peer.is_v4());
  }

  /// The largest QP MTU whose packets fit the link; zero when none does.
  uint32_t max_qp_mtu() const {
    const uint32_t overhead = (address.address.is_v4() ? 28 : 48) + wire::kMaxOverheadBytes;
    uint32_t mtu = wire::kMaxMtu;
    while (mtu >= wire::kMinMtu && mtu + overhead > link_mtu) mtu /= 2;
    return mtu >= wire::kMinMtu ? mtu : 0;
  }
};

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

inline uint16_t udp_port_of(Service service, uint16_t metaroce_port) {
  return service == Service::kRoce ? kRoceUdpPort : metaroce_port;
}

/// Nullopt for a foreign port. Where the two services share one, the opcode tells them apart.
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

/// MetaRoCE and RoCEv2 both have the low byte of the destination QP here in the UDP payload.
inline constexpr size_t kSteeringByte = 7;

inline uint32_t steered_queue(uint32_t destination_qp, uint32_t queues) {
  return (destination_qp & (std::bit_ceil(queues) - 1)) % queues;
}

/// What opening a port came to. It is the same for all of its queues, and never changes.
struct PortFacts {
  /// About what a worker moves where each packet crosses the kernel. See docs/performance.md.
  static constexpr uint32_t kGbpsThroughKernel = 5;

  std::string driver = "udp";  // Or DPDK's name for its own.
  std::string mac;
  Steering steering = Steering::kNone;
  bool checksum_offload = false;
  bool takes_loans = false;  // Datagrams to send may borrow their payloads.
  bool direct_ethernet = false;
  bool shared_with_kernel = true;
  uint32_t most_gbps = UINT32_MAX;  // For one worker, whatever the link and its `capacity` allow.
  std::optional<int> numa_node;     // Of the packet pool.
};

/// One plane's way to the network. A datagram addressed to the port itself comes back through it.
/// It carries both Services, and sends RoCE from exactly the envelope's source port, which the ICRC
/// covers. That is always kRoceUdpPort.
/// This is one of the port's queues. After construction, only one worker's thread calls it.
class Port {
 public:
  static constexpr size_t kBurst = 64;

  /// How many received datagrams the caller may keep before it releases them.
  static constexpr size_t kMaxHeld = 4096;

  /// Long enough for a peer that has lost its core. After that, frames are dropped, so that QPs
  /// time out and those within this host go on.
  static constexpr Nanos kStallLimit = 50ms;

  virtual ~Port() = default;

  /// Called on the worker's thread before anything else.
  virtual void attach_thread() {}

  /// Fills up to kBurst datagrams and returns how many. Each keeps its buffer until released.
  virtual size_t receive(std::span<Datagram> burst, Nanos now) = 0;

  /// Datagrams whose `buffer` is null are skipped. They may be another queue's.
  virtual void release(std::span<const Datagram> datagrams) = 0;

  /// Empty datagrams to fill, which may be reordered. There are none while the port is backed up.
  virtual std::span<Datagram> transmit_buffers(Nanos now) = 0;

  /// Sends the first `count` of them.
  virtual void send(size_t count, Nanos now) = 0;

  /// Tries again to send what had to wait. True while it should be called again soon.
  virtual bool flush(Nanos now) = 0;

  /// Called about every 100 ms. Returns whether the link is up.
  virtual bool maintain(Nanos now) = 0;

  /// Becomes readable, edge-triggered, when a packet arrives while wake-ups are on. It is -1 for a
  /// port that has to be polled. `maintain` may change it, but only to or from -1.
  virtual int wake_fd() const = 0;
  virtual void set_wakeups(bool on) = 0;

  /// Zero when the device does not know.
  virtual uint32_t link_gbps() const = 0;

  /// Packet buffers that are in a ring, or held. Queues that share a pool leave it to the first.
  virtual size_t buffers_in_use() const { return 0; }

  PortFacts facts;
  PortCounters counters;
  CaptureWriter* capture = nullptr;  // Is shown every frame.
};

}  // namespace braid
