#pragma once

#include <cstdint>
#include <optional>

#include "transport/qp/context.h"
#include "transport/qp/receiver.h"
#include "transport/qp/sender.h"
#include "transport/scheduling/tag_set.h"

namespace braid {

/// One end of a connection: its tags and, once it has a peer, the flows that they share. The caller
/// keeps the verbs state machine; here a QP is only connected or not, and each tag failed or not.
class QueuePair final : private TagOwner {
 public:
  QueuePair(uint32_t number, uint64_t pd_id, BatchQueue& client_batches, EngineContext& context);
  ~QueuePair() { leave_client(); }

  uint32_t number() const { return local_qp; }
  const TagSet& tags() const { return tags_; }

  /// Null when the number is taken.
  Tag* add_tag(uint8_t number, TagListener& listener);

  /// Its requests are dropped without completions, and its memory is not touched again. For this
  /// and both resets, the client's BatchQueue must be idle.
  void remove_tag(Tag& tag);

  /// Removes every tag. The QP then has no client, and uses the engine's own BatchQueue.
  void leave_client();

  /// Starts a tag afresh with no requests and no error. References to it become invalid.
  Tag& reset_tag(Tag& tag);

  /// Forgets the peer and starts every tag afresh. References to the tags become invalid.
  void reset();

  void set_access(uint8_t allowed) { access = allowed; }
  void set_brnr_backoff(Nanos backoff) { brnr_backoff_code = wire::backoff_code(backoff); }
  void connect(const Peer& peer);
  void set_retry_limits(const RetryLimits& limits);
  void fail_all_tags(const Failure& failure) override;

  /// Null until connected.
  Sender* sender() { return sender_ ? &*sender_ : nullptr; }
  const Sender* sender() const { return sender_ ? &*sender_ : nullptr; }
  Receiver* receiver() { return receiver_ ? &*receiver_ : nullptr; }
  const Receiver* receiver() const { return receiver_ ? &*receiver_ : nullptr; }
  uint32_t peer_number() const { return remote_qp; }

  /// The QP is connected, and the packet is from its peer. Returns whether the client's open batch
  /// has taken the packet's buffer.
  bool on_data(const Datagram& datagram, const Origin& origin);

  /// Data came before `connect`, and was answered with an HRNR that `connect` will cancel.
  void on_early_data(uint32_t source_qp, const Origin& origin) {
    early_ = std::make_unique<EarlySender>(source_qp, origin);
  }

  /// Tells the peer that this QP is alive and waits for its client's movers, if that is so.
  void send_notice_if_busy(const Origin& to);

  using TagOwner::silenced;

 private:
  struct EarlySender {
    uint32_t qp_number;
    Origin origin;
  };

  void on_tag_ready(Tag& tag) override;
  void abandon_aborted() override;
  void on_read_slot_free() override;
  void on_delivered(Tag& tag) override { receiver_->announce(tag); }
  void send_rnr_cancel(uint8_t tag, uint16_t posted_csn) override;
  void cancel_hrnr_if_ready() override;
  void resume() override;
  void reject_read(uint8_t tag, uint16_t msn) override { receiver_->reject_read(tag, msn); }
  uint16_t posted_csn_of_tag_zero() const;

  EngineContext& context_;
  std::unique_ptr<EarlySender> early_;
  TagSet tags_;
  std::optional<Receiver> receiver_;
  std::optional<Sender> sender_;
};

}  // namespace braid
