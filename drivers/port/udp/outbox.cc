#include "drivers/port/udp/outbox.h"

#include <netinet/udp.h>

#include <algorithm>
#include <cassert>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "drivers/port/demux.h"
#include "transport/multipath/lane.h"

namespace braid::udp {
namespace {

// A run must fit the length field of the one IP packet that it starts as.
constexpr size_t kMaxRunBytes = UINT16_MAX - 64;

std::vector<Socket> open_pool(const PortSettings& settings) {
  std::vector<Socket> pool;
  EntropyCounter ports(secure_random());
  for (int tried = 0; pool.size() < settings.source_ports; ++tried) {
    if (tried == EntropyCounter::kPorts) {
      throw std::runtime_error(
          format("{} has fewer than {} free UDP ports above 49151; lower the port's source_ports",
                 settings.address.address.to_string(), settings.source_ports));
    }
    Socket socket(settings, ports.next());
    if (!socket.is_open()) continue;
    socket.ask_for_receive_buffer(0);  // Nothing reads it.
    pool.push_back(std::move(socket));
  }
  return pool;
}

template <class T>
void add_cmsg(msghdr& message, int level, int type, T value) {
  auto* cmsg = reinterpret_cast<cmsghdr*>(static_cast<uint8_t*>(message.msg_control) +
                                          message.msg_controllen);
  *cmsg = {.cmsg_len = CMSG_LEN(sizeof value), .cmsg_level = level, .cmsg_type = type};
  store(CMSG_DATA(cmsg), value);
  message.msg_controllen += CMSG_SPACE(sizeof value);
}

}  // namespace

Outbox::Outbox(const PortSettings& settings, const Socket& roce, PortCounters& counters)
    : roce_(roce),
      udp_port_(settings.udp_port),
      counters_(counters),
      pool_(open_pool(settings)),
      offload_(settings.offload &&
               net::try_option(pool_.front().fd(), IPPROTO_UDP, UDP_SEGMENT, 0)) {}

std::span<Datagram> Outbox::buffers() {
  for (; taken_ > 0; --taken_) {
    Buffer* buffer = buffers_.acquire();
    offered_[taken_ - 1] = {.data = buffer->data(), .buffer = buffer};
  }
  return offered_;
}

// Groups the burst by socket, because flows alternate packet by packet. Each flow keeps its order.
void Outbox::post(std::span<const Datagram> packets) {
  assert(sent_ == posted_);
  std::array<std::pair<uint16_t, const Datagram*>, kBurst> order;
  size_t count = 0;
  for (const Datagram& packet : packets) {
    posted_buffers_.push_back(static_cast<Buffer*>(packet.buffer));
    if (packet.data != nullptr) order[count++] = {socket_for(packet.envelope).udp_port(), &packet};
  }
  std::ranges::sort(std::span(order).first(count));

  std::array<const Datagram*, kBurst> sorted;
  for (size_t at = 0; at < count; ++at) {
    sorted[at] = order[at].second;
    payloads_[at] = {sorted[at]->data, sorted[at]->size};
  }
  posted_ = sent_ = 0;
  for (size_t at = 0; at < count;) {
    const size_t length = run_length(std::span(sorted).subspan(at, count - at));
    add_message(*sorted[at], std::span(payloads_).subspan(at, length));
    at += length;
  }
}

// Counts the leading datagrams that can go as one message, which the kernel cuts into pieces of the
// first one's size. RoCE never does: the kernel numbers the pieces, which would break the ICRC.
size_t Outbox::run_length(std::span<const Datagram* const> datagrams) const {
  const Datagram& first = *datagrams.front();
  if (!offload_ || first.envelope.service == Service::kRoce) return 1;
  size_t length = 1;
  for (; length < datagrams.size() && (length + 1) * first.size <= kMaxRunBytes; ++length) {
    const Datagram& next = *datagrams[length];
    if (datagrams[length - 1]->size != first.size || next.size > first.size || next.size == 0 ||
        next.envelope.peer != first.envelope.peer ||
        next.envelope.traffic_class() != first.envelope.traffic_class() ||
        &socket_for(next.envelope) != &socket_for(first.envelope)) {
      break;
    }
  }
  return length;
}

void Outbox::add_message(const Datagram& first, std::span<iovec> payloads) {
  const Envelope& envelope = first.envelope;
  Run& run = runs_[posted_];
  run = {&socket_for(envelope),
         net::Endpoint::of(envelope.peer, udp_port_of(envelope.service, udp_port_))};
  msghdr& message = messages_[posted_++].msg_hdr;
  message = {.msg_name = &run.to,
             .msg_namelen = run.to.size(),
             .msg_iov = payloads.data(),
             .msg_iovlen = payloads.size(),
             .msg_control = run.control.data()};
  const bool v4 = envelope.peer.is_v4();
  add_cmsg<int>(message, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_TOS : IPV6_TCLASS,
                envelope.traffic_class());
  if (payloads.size() > 1) add_cmsg<uint16_t>(message, IPPROTO_UDP, UDP_SEGMENT, first.size);
}

bool Outbox::flush(Nanos now) {
  while (sent_ < posted_) {
    const Socket* socket = runs_[sent_].socket;
    size_t end = sent_ + 1;
    while (end < posted_ && runs_[end].socket == socket) ++end;

    if (const int taken = sendmmsg(socket->fd(), &messages_[sent_], end - sent_, 0); taken > 0) {
      sent_ += taken;
      stalled_since_ = kNever;
    } else if (errno == EAGAIN) {
      stalled_since_ = std::min(stalled_since_, now);
      if (now - stalled_since_ < Port::kStallLimit) return true;
      drop_message(counters_.tx_stalled);
    } else {
      // Some routes cannot take a run: those through IPsec, or without checksum offload.
      if (errno == EIO) offload_ = false;
      const bool no_route = errno == ENETUNREACH || errno == EHOSTUNREACH;
      drop_message(no_route ? counters_.tx_unroutable : counters_.tx_refused);
    }
  }
  for (Buffer* buffer : posted_buffers_) buffers_.release(buffer);
  posted_buffers_.clear();
  return false;
}

void Outbox::drop_message(uint64_t& counter) { counter += messages_[sent_++].msg_hdr.msg_iovlen; }

}  // namespace braid::udp
