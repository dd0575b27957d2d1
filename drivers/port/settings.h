#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "transport/framing/ethernet.h"
#include "transport/framing/mcrc.h"
#include "transport/wire/ip.h"

namespace braid {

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
  std::optional<int> numa_node;  // Of the workers. Holds the pool if the NIC has no node.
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

  /// A new instance, for one worker, of what stands between this port and the engine.
  std::unique_ptr<Framing> framing() const {
    if (ether_type != 0) return std::make_unique<EthernetFraming>();
    return std::make_unique<McrcFraming>();
  }

  /// The largest QP MTU whose packets fit the link; zero when none does.
  uint32_t max_qp_mtu() const {
    const uint32_t overhead = net::ip_header_bytes(address.address) + sizeof(net::UdpHeader) +
                              wire::kMaxHeaderBytes + framing()->overhead_bytes();
    uint32_t mtu = wire::kMaxMtu;
    while (mtu >= wire::kMinMtu && mtu + overhead > link_mtu) mtu /= 2;
    return mtu >= wire::kMinMtu ? mtu : 0;
  }
};

}  // namespace braid
