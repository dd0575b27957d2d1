#pragma once

#include <cstdint>

#include "transport/message/context.h"
#include "transport/message/inbound_window.h"

namespace braid {

/// Places the packets of writes as they arrive, yet shows a program that polls memory what RC
/// would:
///
///  - The tail of a write is held back, and stored after the rest.
///  - In an MR without relaxed ordering, a write of up to 512 bytes is all tail and appears in
///    ascending order. A late packet, under any key, leaves alone what a newer write has placed
///    in an MR of that kind.
///
/// The Responder decides when a tail may be stored. "Placed" means that the copy is planned, which
/// is enough because a client's copies are made in the order in which they were planned.
class WritePlacer {
 public:
  WritePlacer(CopyOwner& owner, const InboundWindow& window, const TagOwner& qp)
      : owner_(owner), window_(window), qp_(qp) {}

  void place(InboundMessage& write, const Mr& mr, uint32_t offset, Bytes payload);
  void store_tail(InboundMessage& write, const Mr& mr);

  /// The window has moved on by one message.
  void on_pop() { strict_end_ -= strict_end_ > 0 ? 1 : 0; }

 private:
  void store(InboundMessage& write, const Mr& mr, uint32_t offset, Bytes bytes, Copy::Kind kind);
  void spare_newer_bytes(std::vector<Copy>& copies, int position) const;

  CopyOwner& owner_;
  const InboundWindow& window_;
  const TagOwner& qp_;
  int strict_end_ = 0;  // No strict write from this position in the window on has placed a byte.
};

}  // namespace braid
