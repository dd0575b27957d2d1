#include "drivers/port/dpdk/kernel_sockets.h"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pcap/pcap.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

#include "drivers/os/error.h"
#include "drivers/os/format.h"
#include "drivers/os/scheduling.h"
#include "drivers/os/system.h"
#include "drivers/port/ip/endpoint.h"

namespace braid::dpdk {
namespace {

void attach_filter(int socket, const sock_fprog& code) {
  if (!net::try_option(socket, SOL_SOCKET, SO_ATTACH_FILTER, code)) throw_errno("SO_ATTACH_FILTER");
}

// The kernel has taken any VLAN tag off before a socket's filter sees the frame.
void attach_filter(int socket, const std::string& expression) {
  const std::unique_ptr<pcap_t, void (*)(pcap_t*)> compiler(pcap_open_dead(DLT_EN10MB, UINT16_MAX),
                                                            pcap_close);
  bpf_program program{};
  if (pcap_compile(compiler.get(), &program, expression.c_str(), 1, PCAP_NETMASK_UNKNOWN) != 0) {
    throw std::runtime_error(format("filter '{}': {}", expression, pcap_geterr(compiler.get())));
  }
  const std::unique_ptr<bpf_program, void (*)(bpf_program*)> compiled(&program, pcap_freecode);
  attach_filter(socket, {static_cast<uint16_t>(program.bf_len),
                         reinterpret_cast<sock_filter*>(program.bf_insns)});
}

std::string control_frames(const IpAddress& address) {
  return address.is_v4() ? format("arp or (icmp and dst host {})", address.to_string()) : "icmp6";
}

// Solicitations come to a multicast group, which the kernel joins only for its own addresses. The
// membership ends with the socket.
void receive_all_multicast(int socket, const IpAddress& address) {
  sockaddr_ll bound{};
  socklen_t size = sizeof bound;
  if (address.is_v4() || getsockname(socket, reinterpret_cast<sockaddr*>(&bound), &size) != 0)
    return;
  net::try_option(socket, SOL_PACKET, PACKET_ADD_MEMBERSHIP,
                  packet_mreq{.mr_ifindex = bound.sll_ifindex, .mr_type = PACKET_MR_ALLMULTI});
}

// The socket is bound last, so that nothing arrives unfiltered.
Fd open_tap(const IpAddress& address, const std::string& interface) {
  Fd tap(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!tap) throw_errno(format("cannot listen to ARP on {}, which takes CAP_NET_RAW", interface));
  attach_filter(tap.get(), control_frames(address));
  net::try_option(tap.get(), SOL_PACKET, PACKET_AUXDATA, 1);
  net::try_option(tap.get(), SOL_PACKET, PACKET_IGNORE_OUTGOING, 1);
  const sockaddr_ll link{.sll_family = AF_PACKET,
                         .sll_protocol = htons(ETH_P_ALL),
                         .sll_ifindex = static_cast<int>(if_nametoindex(interface.c_str()))};
  checked(bind(tap.get(), reinterpret_cast<const sockaddr*>(&link), sizeof link), "bind");
  receive_all_multicast(tap.get(), address);
  return tap;
}

}  // namespace

std::vector<int> sockets_of(int family) {
  std::vector<int> sockets;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    int its_family = 0;
    socklen_t size = sizeof its_family;
    if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &its_family, &size) == 0 && its_family == family) {
      sockets.push_back(fd);
    }
  }
  std::ranges::sort(sockets);
  return sockets;
}

void tune_packet_socket(int socket, const PortSettings& settings) {
  const IpAddress& address = settings.address.address;
  const std::string direct =
      settings.ether_type != 0 ? format(" or ether proto {}", settings.ether_type) : "";
  attach_filter(socket, format("(dst host {} and (udp dst port {} or udp dst port {})) or {}{}",
                               address.to_string(), settings.udp_port, kRoceUdpPort,
                               control_frames(address), direct));
  receive_all_multicast(socket, address);

  // The driver blocks when the socket's share of the NIC's queue is spent before its ring is.
  const auto ring_bytes = static_cast<int>(2 * settings.descriptors * settings.link_mtu);
  if (!net::try_option(socket, SOL_SOCKET, SO_SNDBUFFORCE, ring_bytes)) {
    net::try_option(socket, SOL_SOCKET, SO_SNDBUF, ring_bytes);
  }
}

uint32_t take_ring_drops(int socket) {
  tpacket_stats statistics{};
  socklen_t size = sizeof statistics;
  getsockopt(socket, SOL_PACKET, PACKET_STATISTICS, &statistics, &size);
  return statistics.tp_drops;
}

std::vector<Fd> reserve_udp_ports(const PortSettings& settings) {
  const IpAddress& address = settings.address.address;
  std::vector<Fd> sockets;
  for (const uint16_t port : {settings.udp_port, kRoceUdpPort}) {
    const auto endpoint = net::Endpoint::of(address, port);
    const Fd& held = sockets.emplace_back(
        checked(socket(endpoint.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket"));
    sock_filter discard = BPF_STMT(BPF_RET | BPF_K, 0);
    attach_filter(held.get(), {1, &discard});
    // RoCE's port may be held by the kernel's own RDMA, which also prevents "port unreachable".
    if (bind(held.get(), &endpoint.any, endpoint.size()) != 0 && port != kRoceUdpPort) {
      throw std::runtime_error(
          format("cannot have UDP port {} of {}: {}; stop what `ss -ulpn` shows there, or choose "
                 "another udp_port",
                 port, address.to_string(), std::strerror(errno)));
    }
  }
  return sockets;
}

ControlTap::ControlTap(const PortSettings& settings, const std::string& interface,
                       net::InterfaceState& state)
    : socket_(open_tap(settings.address.address, interface)),
      stop_(checked(eventfd(0, EFD_CLOEXEC), "eventfd")),
      interface_(settings, state, counters_,
                 [this](Bytes frame) { send(socket_.get(), frame.data(), frame.size(), 0); }),
      thread_([this] { run(); }) {}

ControlTap::~ControlTap() { eventfd_write(stop_.get(), 1); }

void ControlTap::run() {
  name_this_thread("braid-arp");
  std::array<pollfd, 2> events{{{socket_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  while (TEMP_FAILURE_RETRY(poll(events.data(), events.size(), -1)) > 0 && events[1].revents == 0) {
    take_frame();
  }
}

void ControlTap::take_frame() {
  const MutableBytes room = MutableBytes(buffer_).subspan(sizeof(net::VlanTag));
  iovec part{room.data(), room.size()};
  alignas(cmsghdr) std::array<uint8_t, CMSG_SPACE(sizeof(tpacket_auxdata))> control{};
  msghdr message{.msg_iov = &part,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const ssize_t size = recvmsg(socket_.get(), &message, 0);
  if (size < static_cast<ssize_t>(sizeof(net::EthernetHeader))) return;

  MutableBytes frame = room.first(size);
  const auto details = load<tpacket_auxdata>(&control[CMSG_LEN(0)]);
  if ((details.tp_status & TP_STATUS_VLAN_VALID) != 0) {
    frame = net::insert_vlan_tag(frame, details.tp_vlan_tci & net::VlanTag::kIdMask, 0);
  }
  Datagram none;
  interface_.unwrap(frame, none, monotonic_now());
}

}  // namespace braid::dpdk
