// The sockets by which a DPDK port lives with the kernel on one interface.
#pragma once

#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "drivers/os/bare/fd.h"
#include "drivers/port/counters.h"
#include "drivers/port/ip/interface.h"
#include "drivers/port/settings.h"

namespace braid::dpdk {

/// This process's sockets of one address family, in the order of their descriptors. The af_packet
/// and af_xdp drivers do not tell theirs, so they are found as the ones that are new.
std::vector<int> sockets_of(int family);

/// Spares one of af_packet's sockets a copy of the kernel's own traffic, and gives it room to send.
void tune_packet_socket(int socket, const PortSettings& settings);

/// The frames that found its ring full since the last call.
uint32_t take_ring_drops(int socket);

/// Holds our UDP ports on an address that the kernel has too, and discards what arrives there. The
/// kernel would otherwise answer each of our packets with "port unreachable".
std::vector<Fd> reserve_udp_ports(const PortSettings& settings);

/// On a NIC that steers only our UDP ports to us, ARP and ICMP go to the kernel. This thread reads
/// a copy of them, and deals with it as one more queue of the port would.
class ControlTap {
 public:
  ControlTap(const PortSettings& settings, const std::string& interface, net::Station& station);
  ControlTap(const ControlTap&) = delete;
  ControlTap& operator=(const ControlTap&) = delete;
  ~ControlTap();

 private:
  void run();
  void take_frame();

  Fd socket_;
  Fd stop_;
  PortCounters counters_;  // Nobody reads them: these frames are the kernel's.
  net::Interface interface_;
  std::vector<uint8_t> buffer_;
  std::thread thread_;
};

}  // namespace braid::dpdk
