#pragma once

#include "transport/flow/tracker.h"
#include "transport/message/context.h"
#include "transport/message/receive_queue.h"

namespace braid {

/// The answers to a tag's reads and atomics, from when they are owed until they are acknowledged.
class Responses {
 public:
  /// A response counts until it is acknowledged, which is after the requester has reused its slot,
  /// so this is well above the most that a requester may be given as `max_rd_atomic`.
  static constexpr uint32_t kMaxPerQp = 1024;

  Responses(Tag& tag, ReceiveQueue& receives, TagOwner& qp, MessageContext& context)
      : tag_(tag), receives_(receives), qp_(qp), context_(context) {}
  ~Responses() { clear(); }

  /// A read's data is fetched packet by packet, as each is sent.
  void answer(const InboundMessage& request);

  bool empty() const { return all_.empty(); }
  bool has_fragment() const { return !unsent_.empty(); }
  const OutboundMessage& next_message() const { return *unsent_.front(); }
  Fragment take_fragment();

  void on_acknowledged(OutboundMessage& response);

  /// Gives up a response that the requester no longer wants, or that cannot be read.
  void drop(OutboundMessage& response);
  void abort_all();

  /// Frees the responses that have ended and that no batch uses. The packets of aborted ones must
  /// have been abandoned. Returns the error when one of the responses fails the tag.
  std::optional<Status> settle();

  void clear();

 private:
  void release(OutboundMessage& response);

  Tag& tag_;
  ReceiveQueue& receives_;
  TagOwner& qp_;
  MessageContext& context_;
  List<OutboundMessage> all_;
  List<OutboundMessage> unsent_;
  List<OutboundMessage> ended_;
};

}  // namespace braid
