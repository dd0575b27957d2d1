#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>

#include "transport/qp/context.h"
#include "transport/ud/ud_qp.h"

namespace braid {

/// An engine's UD QPs, which speak RoCEv2 on the first plane: its address is the device's GID.
class UdService {
 public:
  static constexpr uint8_t kPlane = 0;

  explicit UdService(EngineContext& context) : context_(context) {}

  uint32_t mtu() const { return std::min(context_.settings.max_mtu, roce::kMaxMtu); }
  bool has_qp(uint32_t number) const { return qps_.contains(number); }

  /// The first plane's, which is the device's GID.
  const IpAddress& address() const { return context_.settings.ud_address; }

  /// As Engine::accept.
  bool accept(uint8_t plane, const Datagram& datagram);

  bool has_output(uint8_t plane) const { return plane == kPlane && !ready_.empty(); }

  /// As Engine::plan.
  size_t plan(std::span<Datagram> buffers);

  bool is_unsettled() const { return !unsettled_.empty(); }
  void settle() {
    while (UdQp* qp = unsettled_.pop_front()) qp->settle();
  }

 private:
  friend class UdQp;

  EngineContext& context_;
  absl::flat_hash_map<uint32_t, UdQp*> qps_;
  Pool<UdSend> sends_;
  List<UdQp> ready_;
  List<UdQp> unsettled_;
};

}  // namespace braid
