// What a client of the daemon might ask for: mostly well-formed, with the input choosing.
#pragma once

#include <cstdint>
#include <functional>

#include "drivers/channel/rings.h"
#include "test/fuzz/input.h"
#include "transport/base/ip_address.h"
#include "transport/message/work.h"

namespace braid::fuzz {

inline constexpr uint32_t kQkey = 7;

ibv_qp_cap some_capacity(Input& input);

ibv_ah_attr vector_to(const IpAddress& peer);

/// With the attributes that the move needs, for an RC or a UD QP. The handle is left zero.
channel::ModifyQp move_to(ibv_qp_state state, bool is_ud, const IpAddress& peer, uint32_t peer_qp);

/// The memory of a QP or an SRQ, as its client writes it.
struct Rings {
  using SomeRange = std::function<Sge(uint32_t length)>;

  channel::QueueHeader& header() const { return *reinterpret_cast<channel::QueueHeader*>(memory); }
  MutableBytes bytes() const { return {memory, channel::QueueLayout(capacity).bytes()}; }

  /// Each spoils the entry as the input says, and pays no heed to whether the ring is full.
  void post_send(Input& input, channel::SendWqe entry, const SomeRange& some_range) const;
  void post_receive(Input& input, const SomeRange& some_range) const;

  uint8_t* memory = nullptr;
  ibv_qp_cap capacity{};
};

}  // namespace braid::fuzz
