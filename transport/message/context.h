#pragma once

#include <cstdint>

#include "transport/base/counters.h"
#include "transport/base/list.h"
#include "transport/base/pool.h"
#include "transport/base/timer_wheel.h"
#include "transport/copy/batch_queue.h"
#include "transport/copy/mr_table.h"
#include "transport/message/messages.h"

namespace braid {

/// What all the tags of one engine share.
struct MessageContext {
  Nanos now{};
  Counters counters;
  TimerWheel timers;
  MrTable mrs;
  BatchPool batch_pool;
  Pool<PosnSet::Block> posn_blocks;
  Pool<OutboundMessage> outbound;
  Pool<InboundMessage> inbound;
  Pool<Receive> receives;

  /// Tags that may have something to complete or to fail. Messages are freed only when their tag
  /// is settled.
  List<Tag> unsettled;
};

/// The QP as its tags see it: what they share (table 10.1), and the flows that carry them.
class TagOwner : private BatchQueue::Waiter {
 public:
  /// The flow and the QP numbers, as the packets that this end sends carry them.
  wire::Connection connection(uint16_t flow) const { return {flow, remote_qp, local_qp}; }

  /// The tag may have a packet to send.
  virtual void on_tag_ready(Tag& tag) = 0;

  /// Forgets every outstanding packet of an aborted message.
  virtual void abandon_aborted() = 0;

  /// A read or an atomic has ended, so any tag may be able to start one.
  virtual void on_read_slot_free() = 0;

  /// Whether a packet may join the open batch. If not, the QP goes on once there is room.
  bool has_batch_room(Batch::Direction direction) {
    if (!batches->has_room(direction)) batches->await_room(*this);
    return batches->has_room(direction);
  }

  /// The tag's CDMSN has advanced.
  virtual void on_delivered(Tag& tag) = 0;

  virtual void send_rnr_cancel(uint8_t tag, uint16_t posted_csn) = 0;

  /// Lets a peer that is held go on, unless the QP still lacks room for responses or batches.
  virtual void cancel_hrnr_if_ready() = 0;

  /// Tells the peer that a read, which it has seen acknowledged, cannot be answered after all.
  virtual void reject_read(uint8_t tag, uint16_t msn) = 0;

  /// The peer sent something that 5.5 makes fatal to every tag.
  virtual void fail_all_tags(const Failure& failure) = 0;

  static constexpr uint8_t kRetryForever = 7;

  BatchQueue* batches = nullptr;  // Its client's.
  uint64_t pd = 0;
  uint32_t local_qp = 0;
  uint32_t remote_qp = 0;
  uint32_t mtu = 1024;
  uint8_t access = 0;  // What the peer may do.
  uint8_t rnr_retry = kRetryForever;
  bool send_last = true;  // Of what this end sends.
  bool verified = false;  // See Peer.
  uint8_t brnr_backoff_code = 0;
  uint32_t max_reads = 1;
  Nanos request_timeout{};  // Zero for none.

  uint32_t reads = 0;      // Reads and atomics that await a response.
  uint32_t responses = 0;  // Responses that are not acknowledged yet.
  uint32_t held_tags = 0;  // Tags that wait out a BRNR.
  uint64_t backlog = 0;    // Packets that have yet to be sent for the first time.
  bool peer_held = false;  // By an HRNR that this end will cancel.
  bool silenced = false;   // See Engine::silence.

  // Whether each end has shown the other that it marks the last packet of a send. See send_end.h.
  bool peer_marks_sends = false;
  bool marking_shown = false;

  // The acknowledgment that is being applied has ended a wait for the first message or first long
  // send. The backlog was then not waiting for window, so it is no reason to end fast start.
  bool backlog_released = false;

 protected:
  ~TagOwner() = default;
};

}  // namespace braid
