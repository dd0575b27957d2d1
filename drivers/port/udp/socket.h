// The kernel's UDP sockets, for either version of IP.
#pragma once

#include <sys/socket.h>

#include <cstdint>

#include "drivers/os/bare/fd.h"
#include "drivers/port/ip/endpoint.h"
#include "drivers/port/settings.h"

namespace braid::udp {

/// Never blocks, never fragments, and reports the traffic class of what it receives.
class Socket {
 public:
  /// If another socket has this UDP port, `is_open` is false; any other failure throws. With
  /// `joins`, shares the port with a socket that has called `let_others_join`.
  Socket(const PortSettings& settings, uint16_t udp_port, bool joins = false);

  void let_others_join() const;

  /// Asks the kernel to give each packet to the socket of its QP's worker; a run follows its first
  /// packet. Call it once all sockets have joined, in the workers' order. If false, the kernel
  /// hashes.
  bool steer_by_qp(uint32_t sockets) const;

  bool is_open() const { return static_cast<bool>(fd_); }
  int fd() const { return fd_.get(); }
  uint16_t udp_port() const { return udp_port_; }

  /// Returns what the kernel granted, which is limited by net.core.rmem_max for most users.
  int ask_for_receive_buffer(int bytes) const;

  /// Counts the arrivals that the kernel has dropped. The count wraps.
  uint32_t drops() const;

 private:
  void set_option(int level, int name, int value) const;

  Fd fd_;
  uint16_t udp_port_;
};

}  // namespace braid::udp
