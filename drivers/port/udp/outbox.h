#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "drivers/port/port.h"
#include "drivers/port/udp/socket.h"
#include "transport/base/pool.h"

namespace braid::udp {

/// Sends a burst with one system call for each source port in it, and hands the kernel a run of one
/// flow's datagrams as one message.
class Outbox {
 public:
  /// More than a port receives at once, since the burst is shared out among the source ports.
  static constexpr size_t kBurst = 2 * Port::kBurst;

  /// RoCE leaves from `roce`, which must outlive the outbox, and MetaRoCE from a pool of sockets.
  Outbox(const PortSettings& settings, const Socket& roce, PortCounters& counters);
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;

  /// The same entropy always gives the same socket, and the next entropy another.
  const Socket& socket_for(const Envelope& envelope) const {
    return envelope.service == Service::kRoce ? roce_ : pool_[envelope.source_port % pool_.size()];
  }

  // As in Port.
  std::span<Datagram> buffers();
  void take_buffers(size_t count) { taken_ = std::max(taken_, count); }

  /// Takes up to kBurst packets with their buffers, but only while `flush` has nothing left.
  void post(std::span<const Datagram> packets);

  /// Returns true while some messages remain unsent.
  bool flush(Nanos now);

 private:
  using Buffer = std::array<uint8_t, wire::kMaxPacketBytes>;

  /// What a message header points to.
  struct Run {
    const Socket* socket;
    net::Endpoint to;
    alignas(cmsghdr) std::array<uint8_t, 2 * CMSG_SPACE(sizeof(int))> control;
  };

  size_t run_length(std::span<const Datagram* const> datagrams) const;
  void add_message(const Datagram& first, std::span<iovec> payloads);
  void drop_message(uint64_t& counter);

  const Socket& roce_;
  const uint16_t udp_port_;
  PortCounters& counters_;
  std::vector<Socket> pool_;
  bool offload_;

  Pool<Buffer> buffers_;
  std::array<Datagram, kBurst> offered_;
  size_t taken_ = kBurst;                // This many at the front of `offered_` have no buffer.
  std::vector<Buffer*> posted_buffers_;  // Free again once every message has gone.
  std::array<iovec, kBurst> payloads_;
  std::array<Run, kBurst> runs_;
  std::array<mmsghdr, kBurst> messages_;
  size_t posted_ = 0;  // Messages, of which `sent_` have gone.
  size_t sent_ = 0;
  Nanos stalled_since_ = kNever;
};

}  // namespace braid::udp
