#pragma once

#include <cstdint>
#include <vector>

#include "transport/flow/rx_flow.h"
#include "transport/qp/context.h"
#include "transport/scheduling/policy.h"

namespace braid {

/// The receiving half of a connected QP's reliability layer: it lets each FSN through once, and
/// acknowledges (4.2).
class Receiver {
 public:
  Receiver(const Profile& profile, const TagSet& tags, const TagOwner& qp, EngineContext& context)
      : tags_(tags), qp_(qp), context_(context), profile_(profile) {}
  ~Receiver();

  uint32_t flow_limit() const { return profile_.rx_flows; }
  bool has_received() const { return !flows_.empty(); }
  uint64_t received_bytes() const { return received_bytes_; }

  struct PacketCounts {
    uint64_t accepted = 0;
    uint64_t needed_retransmits = 0;
    uint64_t spurious_retransmits = 0;
  };
  const PacketCounts& packet_counts() const { return packet_counts_; }

  /// Returns whether the packet stays in its batch. If so, the rest of `arrival` is filled in.
  bool accept(Batch::Arrival& arrival);

  /// The packet's batch retires. Marks the packet as received, unless its message has failed.
  void commit(const Batch::Arrival& arrival);

  /// Answers a packet that the QP has no room for with an HRNR. False if the packet got
  /// another NAK instead, for a flow beyond the limit.
  bool refuse(const wire::DataPacket& packet, const Origin& origin);

  /// Answers a packet of which only the base header can be read (5.5.2).
  void reject_unknown_opcode(const wire::Connection& connection, const Origin& origin);

  /// Sees to it that an acknowledgment carries the tag's new CDMSN.
  void announce(Tag& tag);

  /// Sends an access-error NAK for a read whose request was acknowledged. It names an FSN that the
  /// peer has settled, so a peer that does not look at its MSN discards it as stale.
  void reject_read(uint8_t tag, uint16_t msn);

  /// Writes the acknowledgment that is owed on a flow. False when it must leave by another plane,
  /// where it has then been queued.
  bool write_ack(uint16_t flow_id, uint8_t plane, Datagram& out);

  /// Keeps the tag's CDMSN for the acknowledgments that a QP with no tags still sends.
  void on_tag_removed(const Tag& tag);

  /// It goes back the way that the last refused packet came, unless `to` says otherwise.
  void send_rnr_cancel(uint8_t tag, uint16_t posted_csn, const Origin* to = nullptr);

 private:
  struct Flow {
    RxFlow tracker;
    Origin origin;
    uint32_t timestamp = 0;
    uint8_t tag = 0;
    uint8_t ce_count = 0;
    bool ack_owed = false;
  };

  Flow* flow_of(const wire::DataPacket& packet, const Origin& origin);
  void note_arrival(const wire::DataPacket& packet, const Origin& origin, bool needs_ack);
  void count_duplicate(const wire::DataPacket& packet);
  void owe_ack(uint16_t flow_id);
  wire::Ack make_ack(uint16_t flow_id);
  uint16_t hint();

  const TagSet& tags_;
  const TagOwner& qp_;
  EngineContext& context_;
  const Profile& profile_;
  const PolicyKind& policy_ = policy_of(profile_);
  std::vector<Flow> flows_;  // Grows to the highest flow seen.
  List<Tag> unannounced_;    // Tags whose CDMSN no acknowledgment has carried yet.
  FairShare::Member share_;
  uint64_t received_bytes_ = 0;
  PacketCounts packet_counts_;
  uint16_t acks_owed_ = 0;
  uint16_t last_accepted_flow_ = 0;
  uint16_t last_accepted_una_ = 0;
  uint16_t last_refused_flow_ = 0;
  uint16_t last_cdmsn_ = 0;
  uint8_t last_tag_ = 0;
};

}  // namespace braid
