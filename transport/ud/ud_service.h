#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <span>

#include "transport/qp/context.h"
#include "transport/ud/ud_qp.h"

namespace braid {

/// An engine's UD QPs, which speak RoCEv2 on the first plane: its address is the device's GID.
class UdService {
 public:
  static constexpr uint8_t kPlane = 0;
  static constexpr size_t kMaxBurst = 64;

  explicit UdService(EngineContext& context) : context_(context) {}

  uint32_t mtu() const { return std::min(context_.settings.max_mtu, roce::kMaxMtu); }
  bool has_qp(uint32_t number) const { return qps_.contains(number); }

  /// Names the copies for one packet of a burst. `deliver` follows once they have been made.
  void accept(uint8_t plane, const Datagram& datagram);
  void deliver();

  bool has_output(uint8_t plane) const { return plane == kPlane && !ready_.empty(); }

  /// As Engine::transmit.
  size_t transmit(std::span<Datagram> burst);

  bool is_unsettled() const { return !unsettled_.empty(); }
  void settle() {
    while (UdQp* qp = unsettled_.pop_front()) qp->settle();
  }

  /// The first plane's, which the ICRC covers.
  IpAddress address;

 private:
  friend class UdQp;

  struct Arrival {
    UdQp* qp;
    Receive* receive;
    bool faulted;
    std::array<uint8_t, roce::kGrhBytes> grh;
  };

  bool is_intact(const Datagram& datagram) const;
  UdQp* find_taker(const roce::UdPacket& packet);
  roce::Route route_from(const Envelope& envelope) const {
    return {envelope.peer, address, envelope.source_port, envelope.fragment_word};
  }

  EngineContext& context_;
  absl::flat_hash_map<uint32_t, UdQp*> qps_;
  Pool<UdSend> sends_;
  List<UdQp> ready_;
  List<UdQp> unsettled_;
  std::array<Arrival, kMaxBurst> arrivals_;
  size_t arrived_ = 0;
};

}  // namespace braid
