#pragma once

#include <cstdint>

#include "transport/message/messages.h"

namespace braid {

/// Joins a tag's adjacent short writes into one message, so that they share a packet.
///
/// A joined message has the effect of the separate writes:
/// - Their bytes appear in the same order, because the key has kAscendingKey and the message is
///   short enough to ascend.
/// - They succeed or fail together, so an error belongs to the first. They lie in one page at each
///   end, and in a range that the key has been seen to cover.
///
/// A write never waits for another. It joins only a message that has not been sent yet.
class WriteCoalescer {
 public:
  /// Takes each valid request in order, before it is numbered. Returns whether an earlier message
  /// now carries its payload, which `request.length` gives. If not, the next may join this one.
  bool join(OutboundMessage& request, uint32_t mtu);

  /// Nothing more joins the open message.
  void close() { open_ = nullptr; }
  void close(const OutboundMessage& message) {
    if (open_ == &message) close();
  }

  /// An MR has no holes, so the key covers everything between two writes that have succeeded.
  void on_success(const OutboundMessage& message) {
    if (message.rkey != key_ || message.operation != Operation::kWrite || message.packets == 0) {
      return;
    }
    covered_begin_ = std::min(covered_begin_, message.remote_address);
    covered_end_ = std::max(covered_end_, message.remote_address + message.length);
  }

 private:
  bool is_covered(const OutboundMessage& write);

  OutboundMessage* open_ = nullptr;  // The newest message, while it is an unsent write.
  uint32_t key_ = 0;                 // That of the last write that could have joined.
  uint64_t covered_begin_ = UINT64_MAX;
  uint64_t covered_end_ = 0;
};

}  // namespace braid
