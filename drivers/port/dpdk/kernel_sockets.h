// The sockets that let a DPDK port share an interface with the kernel.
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

/// This process's sockets of one address family, sorted. The af_packet and af_xdp drivers do not
/// expose their sockets, so the caller compares this list before and after starting one.
std::vector<int> sockets_of(int family);

/// Filters the kernel's own traffic out of an af_packet socket, and enlarges its send buffer.
void tune_packet_socket(int socket, const PortSettings& settings);

/// Counts the frames that found the socket's ring full since the last call.
uint32_t take_ring_drops(int socket);

/// Holds our UDP ports on an address that the kernel has too, and discards what arrives there. The
/// kernel would otherwise answer each of our packets with "port unreachable".
std::vector<Fd> reserve_udp_ports(const PortSettings& settings);

/// A thread that reads copies of the ARP and ICMP frames that a bifurcated NIC gives the kernel,
/// and handles them as another queue of the port would.
class ControlTap {
 public:
  ControlTap(const PortSettings& settings, const std::string& interface,
             net::InterfaceState& state);
  ~ControlTap();

 private:
  void run();
  void take_frame();

  Fd socket_;
  Fd stop_;
  PortCounters counters_;  // Nobody reads them: these frames are the kernel's.
  net::Interface interface_;
  std::vector<uint8_t> buffer_ = std::vector<uint8_t>(UINT16_MAX);
  std::jthread thread_;  // Last, so that it is joined before the rest is destroyed.
};

}  // namespace braid::dpdk
