#pragma once

#include <cstdint>
#include <optional>

#include "transport/message/context.h"
#include "transport/message/inbound_window.h"
#include "transport/message/psn_check.h"
#include "transport/message/receive_queue.h"
#include "transport/message/responses.h"
#include "transport/message/write_placer.h"

namespace braid {

/// Carries out the peer's requests on one tag. For each burst the engine calls, in this order:
///
///  1. `accept` for each packet, which names the copies of its payload;
///  2. `execute`, which names the copies that had to wait for those: tails and atomics;
///  3. `confirm` for each accepted packet, before it is marked as received;
///  4. `deliver`, which completes receives and starts responses.
///
/// The copies are made after steps 1 and 2, followed by `collect_faults` if any failed.
class Responder {
 public:
  /// A request that cannot be carried out. It and all later ones are answered with NAKs, but
  /// earlier ones are still served, so that the tag fails at the point where RC would.
  struct Fault {
    uint16_t msn = 0;
    wire::AckStatus nak = wire::AckStatus::kInvalidRequest;
    const Receive* receive = nullptr;  // Completes with `receive_status`.
    Status receive_status = Status::kLocalProtection;
    bool fatal_to_qp = false;
    bool retroactive = false;     // Its packets were acknowledged, so earlier ones must not be.
    const char* cause = nullptr;  // As in Failure.
  };

  Responder(Tag& tag, ReceiveQueue& receives, Responses& responses, TagOwner& qp,
            MessageContext& context);

  void start_at(uint16_t msn, uint16_t csn) {
    window_.start_at(msn);
    psn_.expect(csn);
  }
  void set_unordered(bool unordered) { unordered_ = unordered; }
  uint16_t cdmsn() const { return window_.first_msn() - 1; }

  Verdict accept(const wire::DataPacket& packet);
  void execute();
  void collect_faults();
  Verdict confirm(uint16_t msn) const;

  /// Returns the fault once everything before it is delivered and answered.
  std::optional<Fault> deliver();

  /// Forgets every message, and rejects all that come later.
  void close();

 private:
  Verdict open(const wire::DataPacket& packet, Operation operation);
  std::optional<Fault> check(const wire::DataPacket& packet, Operation operation) const;
  Verdict reject_unopened(Fault fault, const wire::DataPacket& packet, Operation operation);
  Verdict place_send(InboundMessage& send, const wire::DataPacket& packet);
  Verdict place_part_of_send(InboundMessage& send, const wire::DataPacket& packet, bool last);
  Verdict reject_send(const InboundMessage& send, Status status, const char* cause);
  bool carry_send(const InboundMessage& send, Bytes payload);
  Verdict place_write(InboundMessage& write, const wire::DataPacket& packet);
  void on_placed(InboundMessage& message, const wire::DataPacket& packet);
  void execute(InboundMessage& message);
  void deliver(InboundMessage& message);
  bool has_wrong_csn(Operation operation, uint16_t csn);
  bool may_overtake(const InboundMessage& message) const;
  const Mr* mr_of(const InboundMessage& message) const;
  Verdict reject(const Fault& fault);

  Tag& tag_;
  ReceiveQueue& receives_;
  Responses& responses_;
  TagOwner& qp_;
  MessageContext& context_;
  InboundWindow window_;
  WritePlacer placer_;
  PsnCheck psn_;
  List<InboundMessage> became_whole_;
  std::optional<Fault> fault_;
  uint16_t blocks_ = 0;   // Messages that hold a PosnSet::Block.
  uint16_t carried_ = 0;  // Sends of this burst that their completions will carry.
  bool unordered_ = false;
  bool closed_ = false;
};

}  // namespace braid
