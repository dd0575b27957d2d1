#pragma once

#include <cstdint>
#include <optional>

namespace braid {

/// Checks that the peer's first MSN and first CSN are those that this tag expects.
///
/// A peer that began with later numbers would otherwise have its messages acknowledged, and they
/// would wait for ever behind messages that it will never send. Requester guards against a peer
/// that expects later ones.
class PsnCheck {
 public:
  void expect(uint16_t first_csn) { first_csn_ = first_csn; }

  /// Refuses every later message until a packet of the first has come. `position` is that of the
  /// packet's message among the undelivered ones.
  bool admits_message_at(int position) {
    if (position == 0) awaits_first_msn_ = false;
    return !awaits_first_msn_;
  }

  /// For a message that consumes a receive, once all the messages before it have been checked.
  bool admits_csn(uint16_t csn) {
    if (csn == first_csn_) first_csn_.reset();
    return !first_csn_;
  }

  /// Whether a message with this CSN may have been matched with the wrong receive.
  bool doubts(uint16_t csn) const { return first_csn_ && csn != first_csn_; }

 private:
  bool awaits_first_msn_ = true;
  std::optional<uint16_t> first_csn_;  // The expected first CSN; empty once a message has had it.
};

}  // namespace braid
