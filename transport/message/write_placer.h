#pragma once

#include <cstdint>

#include "transport/message/context.h"
#include "transport/message/inbound_window.h"

namespace braid {

/// Places the packets of writes as they arrive, yet shows a program that polls memory what RC
/// would:
///
///  - The tail of a write is held back, and stored after the rest.
///  - In a region without relaxed ordering, a write of up to 512 bytes is all tail and appears in
///    ascending order. A late packet, under any key, leaves alone what a newer write has placed
///    in such a region.
///
/// The Responder decides when a tail may be stored.
class WritePlacer {
 public:
  WritePlacer(const Tag& tag, const InboundWindow& window, const TagOwner& qp,
              MessageContext& context)
      : tag_(tag), window_(window), qp_(qp), context_(context) {}

  /// Fixes where the write goes and how much of it is tail.
  static void begin(InboundMessage& write, const Mr& mr);

  void place(InboundMessage& write, const Mr& mr, uint32_t offset, Bytes payload);
  void store_tail(InboundMessage& write, const Mr& mr);

  /// The window has moved on by one message.
  void on_pop() { strict_end_ -= strict_end_ > 0 ? 1 : 0; }

 private:
  void store(InboundMessage& write, const Copy& copy);
  void store_around_newer(Copy copy, int position);

  const Tag& tag_;
  const InboundWindow& window_;
  const TagOwner& qp_;
  MessageContext& context_;
  int strict_end_ = 0;  // No strict write from this position in the window on has placed a byte.
};

}  // namespace braid
