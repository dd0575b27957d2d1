#include "drivers/port/udp/socket.h"

#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <netinet/udp.h>

#include <array>
#include <bit>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/port/demux.h"

namespace braid::udp {

Socket::Socket(const PortSettings& settings, uint16_t udp_port, bool joins) : udp_port_(udp_port) {
  const IpAddress& address = settings.address.address;
  const net::Endpoint local = net::Endpoint::of(address, udp_port);
  fd_ = Fd(socket(local.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd_) throw_errno("cannot open a UDP socket for " + address.to_string());

  // PROBE is "don't fragment" whatever an ICMP message claims. It also leaves IPv4's identification
  // at zero, which RoCE's ICRC relies on.
  if (address.is_v4()) {
    set_option(IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
    set_option(IPPROTO_IP, IP_RECVTOS, 1);
  } else {
    set_option(IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
    set_option(IPPROTO_IPV6, IPV6_DONTFRAG, 1);
    set_option(IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
    // Peers need not fill in the checksum (4.1).
    net::try_option(fd(), IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);
  }
  // What waits in a queueing discipline, or for a neighbour, counts against the sender's buffer.
  constexpr int kSendBufferBytes = 4 << 20;
  if (!net::try_option(fd(), SOL_SOCKET, SO_SNDBUFFORCE, kSendBufferBytes)) {
    set_option(SOL_SOCKET, SO_SNDBUF, kSendBufferBytes);
  }
  if (!settings.device.empty() && setsockopt(fd(), SOL_SOCKET, SO_BINDTODEVICE,
                                             settings.device.data(), settings.device.size()) != 0) {
    throw_errno("cannot use the interface " + settings.device);
  }

  if (joins) set_option(SOL_SOCKET, SO_REUSEPORT, 1);
  if (bind(fd(), &local.any, local.size()) == 0) return;
  if (errno == EADDRNOTAVAIL) {
    throw std::runtime_error(
        format("this host has no address {}; give the port an address that `ip address` shows, and "
               "that is not tentative",
               address.to_string()));
  }
  if (errno == EACCES) {
    throw std::runtime_error(
        format("UDP port {} takes CAP_NET_BIND_SERVICE; choose a higher udp_port", udp_port));
  }
  if (errno != EADDRINUSE) {
    throw_errno(format("cannot use UDP port {} on {}", udp_port, address.to_string()));
  }
  fd_ = Fd();
}

// SO_REUSEPORT is set only after binding, so that a second daemon still finds the port taken.
void Socket::let_others_join() const { set_option(SOL_SOCKET, SO_REUSEPORT, 1); }

bool Socket::steer_by_qp(uint32_t sockets) const {
  auto code = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, kSteeringByte),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, std::bit_ceil(sockets) - 1),
      BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, sockets),
      BPF_STMT(BPF_RET | BPF_A, 0),
  });
  return net::try_option(fd(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF,
                         sock_fprog{code.size(), code.data()});
}

void Socket::set_option(int level, int name, int value) const {
  if (!net::try_option(fd(), level, name, value)) throw_errno("setsockopt");
}

int Socket::ask_for_receive_buffer(int bytes) const {
  if (!net::try_option(fd(), SOL_SOCKET, SO_RCVBUFFORCE, bytes))
    set_option(SOL_SOCKET, SO_RCVBUF, bytes);
  socklen_t size = sizeof bytes;
  checked(getsockopt(fd(), SOL_SOCKET, SO_RCVBUF, &bytes, &size), "getsockopt");
  return bytes / 2;  // The kernel has doubled it, for its own overhead.
}

uint32_t Socket::drops() const {
  std::array<uint32_t, SK_MEMINFO_VARS> figures{};
  socklen_t size = sizeof figures;
  getsockopt(fd(), SOL_SOCKET, SO_MEMINFO, figures.data(), &size);
  return figures[SK_MEMINFO_DROPS];
}

}  // namespace braid::udp
