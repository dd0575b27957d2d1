#include "drivers/port/udp/udp_port.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <deque>

#include "drivers/os/format.h"
#include "drivers/os/poller.h"
#include "drivers/port/capture.h"
#include "drivers/port/demux.h"
#include "drivers/port/ip/interface.h"
#include "drivers/port/ip/kernel_link.h"
#include "drivers/port/udp/inbox.h"
#include "drivers/port/udp/outbox.h"

namespace braid::udp {
namespace {

// Room for what the peers send while the worker is descheduled.
constexpr int kReceiveBufferBytes = 4 << 20;

// While MetaRoCE keeps arriving, RoCE's socket is read only once in this many bursts.
constexpr uint32_t kRoceTurn = 8;

/// The interface that the settings name, or else the one that has the port's address.
net::KernelLink link_of(const PortSettings& settings) {
  if (!settings.device.empty())
    return net::KernelLink(settings.device, net::KernelLink::Fixed::kIndex);
  const IpAddress& address = settings.address.address;
  if (const auto name = net::KernelLink::name_with(address)) return net::KernelLink(*name);
  throw std::runtime_error(
      format("this host has no address {}; give the port an address that `ip address` shows",
             address.to_string()));
}

/// For each queue, MetaRoCE's socket and then RoCE's, unless they are the same.
std::vector<std::vector<Socket>> open_services(const PortSettings& settings) {
  std::vector<std::vector<Socket>> queues(settings.queues);
  std::vector<Socket>& first = queues.front();
  int granted = 0;
  for (const uint16_t udp_port : {settings.udp_port, kRoceUdpPort}) {
    if (!first.empty() && first.front().udp_port() == udp_port) continue;
    for (std::vector<Socket>& sockets : queues) {
      const Socket& socket = sockets.emplace_back(settings, udp_port, &sockets != &first);
      if (!socket.is_open()) {
        throw std::runtime_error(
            format("UDP port {} on {} is in use, perhaps by another braidd; stop what `ss -ulpn` "
                   "shows there, or give the port another address",
                   udp_port, settings.address.address.to_string()));
      }
      granted = socket.ask_for_receive_buffer(kReceiveBufferBytes);
      if (queues.size() > 1) socket.let_others_join();
    }
  }
  if (granted < kReceiveBufferBytes) {
    spdlog::warn("{} may lose bursts, with a receive buffer of {} bytes: set net.core.rmem_max={}",
                 settings.address.address.to_string(), granted, kReceiveBufferBytes);
  }
  return queues;
}

class UdpPort final : public Port {
 public:
  UdpPort(const PortSettings& settings, std::vector<Socket> services)
      : address_(settings.address.address),
        udp_port_(settings.udp_port),
        link_(link_of(settings)),
        services_(std::move(services)),
        outbox_(settings, services_.back(), counters) {
    facts.link_gbps = link_.gbps();
    facts.most_gbps = PortFacts::kGbpsThroughKernel;
    for (const Socket& socket : services_) {
      inboxes_.emplace_back(socket, settings.offload);
      if (settings.interrupts) arrivals_.add(socket.fd());
    }
  }

  size_t receive(std::span<Datagram> burst, Nanos /*now*/) override {
    burst = burst.first(std::min(burst.size(), kBurst));
    const size_t first = ++bursts_ % kRoceTurn == 0 ? 1 : 0;
    size_t count = 0;
    for (size_t turn = 0; turn < inboxes_.size() && count == 0; ++turn) {
      count = receive_from(inboxes_[(first + turn) % inboxes_.size()], burst);
    }
    return count;
  }

  void release(std::span<const Datagram> datagrams) override {
    inboxes_.front().release(datagrams);
  }

  std::span<Datagram> transmit_buffers(Nanos now) override {
    return flush(now) ? std::span<Datagram>() : outbox_.buffers();
  }

  void take_buffers(size_t count) override { outbox_.take_buffers(count); }

  size_t send(std::span<const Datagram> packets, Nanos now) override {
    if (flush(now)) return 0;
    packets = packets.first(std::min(packets.size(), Outbox::kBurst));
    for (const Datagram& datagram : packets) {
      if (datagram.data == nullptr) continue;
      const Envelope& envelope = datagram.envelope;
      ++counters.tx_frames;
      counters.tx_frame_bytes += header_bytes_ + datagram.size;
      if (capture == nullptr) continue;
      write_capture(datagram, net::Endpoint::of(address_, outbox_.socket_for(envelope).udp_port()),
                    net::Endpoint::of(envelope.peer, udp_port_of(envelope.service, udp_port_)));
    }
    outbox_.post(packets);
    flush(now);
    return packets.size();
  }

  bool flush(Nanos now) override { return outbox_.flush(now); }

  bool maintain(Nanos /*now*/) override {
    uint32_t drops = 0;
    for (const Socket& socket : services_) drops += socket.drops();
    counters.rx_socket_drops += drops - std::exchange(drops_, drops);
    return link_.is_up();
  }

  int wake_fd() const override { return arrivals_.fd(); }

  // Wake-ups stay on: turning them off takes a system call, which costs more than they do.
  void set_wakeups(bool /*on*/) override {}

  size_t buffers_in_use() const override {
    size_t count = 0;
    for (const Inbox& inbox : inboxes_) count += inbox.buffers_in_use();
    return count;
  }

 private:
  size_t receive_from(Inbox& inbox, std::span<Datagram> burst) {
    const uint16_t to = inbox.socket().udp_port();
    const size_t count = inbox.receive(burst);
    for (Datagram& datagram : burst.first(count)) {
      Envelope& envelope = datagram.envelope;
      envelope.service = *service_of(to, datagram.bytes(), udp_port_);
      ++counters.rx_frames;
      counters.rx_frame_bytes += header_bytes_ + datagram.size;
      if (capture == nullptr) continue;
      write_capture(datagram, net::Endpoint::of(envelope.peer, envelope.source_port),
                    net::Endpoint::of(address_, to));
    }
    return count;
  }

  // A socket sees no headers, so the capture gets rebuilt ones, with zero MAC addresses.
  void write_capture(const Datagram& datagram, const net::Endpoint& from, const net::Endpoint& to) {
    const MutableBytes udp = std::span(frame_).subspan(header_bytes_ - sizeof(net::UdpHeader),
                                                       sizeof(net::UdpHeader) + datagram.size);
    const net::UdpHeader header{from.port(), to.port(), static_cast<uint16_t>(udp.size()), 0};
    std::copy_n(datagram.data, datagram.size, store(udp.data(), header));
    capture->write(net::prepend_headers({.source = from.address(),
                                         .destination = to.address(),
                                         .traffic_class = datagram.envelope.traffic_class(),
                                         .payload = udp},
                                        {}, {}));
  }

  const IpAddress address_;
  const uint16_t udp_port_;
  const size_t header_bytes_ =
      sizeof(net::EthernetHeader) + net::ip_header_bytes(address_) + sizeof(net::UdpHeader);
  const net::KernelLink link_;
  const std::vector<Socket> services_;
  std::deque<Inbox> inboxes_;
  Outbox outbox_;
  Poller arrivals_;
  uint32_t bursts_ = 0;
  uint32_t drops_ = 0;  // What the kernel had counted when it was last asked.
  std::array<uint8_t, net::Interface::kMaxHeaderBytes + UINT16_MAX> frame_;
};

}  // namespace

uint32_t choose_mtu(const PortSettings& settings) {
  const net::KernelLink link = link_of(settings);
  const uint32_t mtu =
      settings.link_mtu != 0 ? settings.link_mtu : std::min(PortSettings().link_mtu, link.mtu());
  if (std::max(mtu, PortSettings::kMinLinkMtu) > link.mtu()) {
    throw std::runtime_error(
        format("{0} needs an MTU of {1}, and {2} has {3}; lower the port's mtu, or run `ip link "
               "set {2} mtu {1}`",
               settings.address.address.to_string(), std::max(mtu, PortSettings::kMinLinkMtu),
               link.name(), link.mtu()));
  }
  return mtu;
}

std::vector<std::unique_ptr<Port>> open_port(const PortSettings& settings) {
  std::vector<std::vector<Socket>> sockets = open_services(settings);
  Steering steering = Steering::kNone;
  if (settings.queues > 1) {
    const auto steer = [&](const Socket& first) { return first.steer_by_qp(settings.queues); };
    steering = std::ranges::all_of(sockets.front(), steer) ? Steering::kByQp : Steering::kRss;
  }
  std::vector<std::unique_ptr<Port>> queues;
  for (std::vector<Socket>& services : sockets) {
    queues.push_back(std::make_unique<UdpPort>(settings, std::move(services)));
    queues.back()->facts.steering = steering;
  }
  return queues;
}

}  // namespace braid::udp
