#pragma once

#include <cstdint>

#include "transport/wire/packet.h"

namespace braid {

/// The receiver's packet tracker for one flow (4.4.2).
class RxFlow {
 public:
  enum class Arrival : uint8_t { kNew, kDuplicate, kOutOfWindow };

  Arrival classify(uint16_t fsn, uint16_t una) const;

  /// Forgets every FSN before `una`, which the sender has settled (4.9).
  void clear_before(uint16_t una);

  /// The packet's data is in memory. False when the FSN was marked or cleared already.
  bool mark_received(uint16_t fsn);

  /// The packet had no buffer. The cumulative FSN stops before it until UNA passes it.
  void mark_refused(uint16_t fsn);

  uint16_t next_fsn() const { return next_; }
  bool in_order() const { return end_ == next_; }

  /// Fills in the status, the FSN fields and the bit vectors.
  void describe(wire::Ack& ack) const;

 private:
  void advance(int count);
  void extend_to(uint16_t fsn);

  uint16_t next_ = 0;  // rcv.nxt, and the FSN of bit 0.
  uint16_t end_ = 0;   // One past the highest FSN that was received or refused.
  wire::BitVector received_;
  wire::BitVector refused_;
};

}  // namespace braid
