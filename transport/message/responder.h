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

/// Carries out the peer's requests on one tag. For each batch the engine calls, in this order:
///
///  1. `accept` for each packet, which plans the copies of its payload;
///  2. `execute`, which plans the copies that must follow those: tails and atomics;
///  3. as the batch retires, `on_copy_failed` for each copy that has failed, and then
///  4. `confirm` for each accepted packet, before the packet is marked as received;
///  5. `deliver`, which completes receives and starts responses.
///
/// Steps 1 and 2 of later batches may come before step 3.
class Responder final : private CopyOwner {
 public:
  /// A request that cannot be carried out. It and all later ones are answered with NAKs, but
  /// earlier ones are still served, so that the tag fails at the point where RC would.
  struct Fault {
    uint16_t msn = 0;
    wire::AckStatus nak = wire::AckStatus::kInvalidRequest;
    const Receive* receive = nullptr;  // Completes with `receive_status`.
    Status receive_status = Status::kLocalProtection;
    bool fatal_to_qp = false;
    bool retroactive = false;  // Its packets were acknowledged, so earlier packets take the NAK.
  };

  Responder(Tag& tag, ReceiveQueue& receives, Responses& responses, TagOwner& qp,
            MessageContext& context)
      : tag_(tag), receives_(receives), responses_(responses), qp_(qp), context_(context) {}

  void start_at(uint16_t msn, uint16_t csn) {
    window_.start_at(msn);
    psn_.expect(csn);
  }
  uint16_t cdmsn() const { return window_.first_msn() - 1; }

  Verdict accept(const wire::DataPacket& packet);
  void execute();
  /// Once the tag has failed, this rejects every packet, also those of batches in flight.
  Verdict confirm(uint16_t msn) const;

  /// Returns the fault once everything before it is delivered and answered.
  std::optional<Fault> deliver();

  /// Forgets every message. The tag has failed, and its batches have retired.
  void clear();

 private:
  void on_copy_failed(uint16_t msn) override;
  Verdict open(const wire::DataPacket& packet, Operation operation);
  std::optional<Fault> check(const wire::DataPacket& packet, Operation operation) const;
  Verdict reject_unopened(Fault fault, const wire::DataPacket& packet, Operation operation);
  Verdict place_send(InboundMessage& send, const wire::DataPacket& packet);
  Verdict reject_send(const InboundMessage& send, Status status, const char* cause = nullptr);
  Verdict place_write(InboundMessage& write, const wire::DataPacket& packet);
  void on_placed(InboundMessage& message, const wire::DataPacket& packet);
  void execute(InboundMessage& message);
  void plan_atomic(InboundMessage& atomic, const Mr& mr);
  void deliver(InboundMessage& message);
  bool has_wrong_csn(Operation operation, uint16_t csn);
  bool may_deliver(const InboundMessage* message) const;
  bool may_overtake(const InboundMessage& message) const;
  const Mr* mr_of(const InboundMessage& message) const;
  Verdict reject(const Fault& fault, const char* cause = nullptr);

  Tag& tag_;
  ReceiveQueue& receives_;
  Responses& responses_;
  TagOwner& qp_;
  MessageContext& context_;
  InboundWindow window_{context_.inbound};
  WritePlacer placer_{*this, window_, qp_};
  PsnCheck psn_;
  List<InboundMessage> became_whole_;  // In the open batch.
  List<InboundMessage> overtaking_;    // Executed, and to be delivered out of order.
  std::optional<Fault> fault_;
  uint16_t blocks_ = 0;  // Messages that hold a PosnSet::Block.
};

}  // namespace braid
