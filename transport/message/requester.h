#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "transport/message/context.h"
#include "transport/message/rnr_hold.h"
#include "transport/message/write_coalescer.h"

namespace braid {

/// A tag's send queue: it turns work requests into messages, and completes them when every packet
/// is acknowledged, any response is in memory, and no batch in flight uses their buffers.
///
/// A message that fails aborts those after it, but the ones before it still run to their end. The
/// program therefore sees what RC would show it: successes, one error, and then flushes.
class Requester final : private CopyOwner {
 public:
  Requester(Tag& tag, TagOwner& qp, MessageContext& context)
      : tag_(tag), qp_(qp), context_(context) {}
  ~Requester();

  /// A PSN has the first CSN in its high half and the first MSN in its low half (10.3).
  void start_at(uint32_t psn);
  void set_unordered(bool unordered) { unordered_ = unordered; }

  void post(const SendRequest& request);

  bool has_fragment() const { return has_refused_data() || (!is_held() && may_advance()); }
  const OutboundMessage& next_message() const {
    return has_refused_data() ? hold_->next_message() : *unsent_;
  }
  Fragment take_fragment();

  void on_acknowledged(OutboundMessage& message);
  void on_refused(Fragment fragment, Nanos backoff);

  /// False when nothing was held.
  bool cancel_hold();

  void fail(OutboundMessage& message, Status status);

  /// The responder could not fetch the data. False when no such read awaits its response.
  bool fail_read(uint16_t msn);

  /// The responder's tag is in error. Fails the oldest read or atomic that it has acknowledged.
  void fail_unanswered_read();

  /// Whether a CDMSN could have come from the peer.
  bool has_sent(uint16_t msn) const;

  bool has_requests() const { return !queue_.empty(); }
  bool awaits_response() const { return !awaiting_.empty(); }
  Verdict accept_response(const wire::DataPacket& packet);

  /// Whether the response to this MSN may be acknowledged. It may not if its request is aborted.
  Verdict confirm(uint16_t msn) const;

  /// Completes what it can. Returns the error when the oldest request has failed.
  std::optional<Status> settle();

  /// Completes the oldest request with `status`, and the others as flushed. Their packets must have
  /// been abandoned, and their batches have retired. False when the queue was empty.
  bool flush(Status status);

  void abort_all() { abort_from(queue_.front()); }

 private:
  /// Whether the peer has accepted a packet of the first message, and so the first MSN.
  enum class Psn : uint8_t { kUntried, kOffered, kAccepted };

  bool is_held() const { return hold_ && !hold_->is_open(); }
  bool has_refused_data() const { return hold_ && hold_->has_sendable(); }
  void on_copy_failed(uint16_t msn) override;
  bool is_answered(const OutboundMessage& message) const;
  bool is_executed(const OutboundMessage& message) const;
  bool may_complete(const OutboundMessage* message) const;
  Status validate(const SendRequest& request, const SgeList& sges, uint64_t bytes) const;
  OutboundMessage& enqueue(const SendRequest& request);
  bool joins_earlier_write(OutboundMessage& request, uint64_t bytes);
  void split_into_messages(OutboundMessage& first, const SendRequest& request, uint64_t bytes);
  void number(OutboundMessage& message);
  bool may_advance() const;
  void start(OutboundMessage& message);
  void abort_from(OutboundMessage* first);
  void on_progress(OutboundMessage& message);
  void free_read_slot(OutboundMessage& message);
  OutboundMessage* find_awaiting(uint16_t msn) const;
  Verdict reject_response(OutboundMessage& read, const wire::DataPacket& packet);
  void complete(OutboundMessage& message, Status status, bool fully_executed = false);
  void watch_oldest();
  void on_request_timeout();

  Tag& tag_;
  TagOwner& qp_;
  MessageContext& context_;
  List<OutboundMessage> queue_;
  List<OutboundMessage> awaiting_;     // Reads and atomics that are sent and not yet answered.
  List<OutboundMessage> overtaking_;   // Finished, on an unordered queue.
  OutboundMessage* unsent_ = nullptr;  // The first message with packets that were never sent.
  uint64_t next_ordinal_ = 0;
  uint32_t unreported_ = 0;  // Unsignaled requests ended since the last completion.
  uint16_t next_msn_ = 0;
  uint16_t next_csn_ = 0;
  uint16_t sent_msn_end_ = 0;            // One past the last MSN that has reached the wire.
  std::optional<uint16_t> aborted_msn_;  // The first MSN that is aborted.
  bool numbered_ = false;                // start_at has been called.
  bool unordered_ = false;
  Psn psn_ = Psn::kUntried;
  WriteCoalescer coalescer_;
  std::unique_ptr<RnrHold> hold_;  // Made at the first BRNR, which most tags never get.
  Timer request_timer_ = Timer::calling<&Requester::on_request_timeout>(this);
};

}  // namespace braid
