#pragma once

#include <cstdint>
#include <optional>

#include "transport/base/ring.h"
#include "transport/message/context.h"
#include "transport/message/receive_queue.h"
#include "transport/message/requester.h"
#include "transport/message/responder.h"
#include "transport/message/responses.h"

namespace braid {

/// One ordered stream of a QP, with its own queues, sequence numbers and error state (10.6). It is
/// the engine's part of one `ibv_qp`.
class Tag final : private BatchQueue::Waiter {
 public:
  Tag(uint8_t number, TagOwner& qp, MessageContext& context, TagListener& listener)
      : qp_(qp), context_(context), listener_(listener), number_(number) {}

  uint8_t number() const { return number_; }
  bool failed() const { return state_ != State::kLive; }
  TagListener& listener() const { return listener_; }
  Requester& requester() { return requester_; }

  // Set before the QP is connected.
  void start_sending_at(uint32_t psn) { requester_.start_at(psn); }
  void start_receiving_at(uint32_t psn);

  /// Requests are refused until `start_receiving_at`, as for a tag that does not exist (5.2.2).
  void await_receive_psn() { awaits_psn_ = true; }

  void set_unordered(bool sends, bool receives);
  void draw_from(SharedReceiveQueue* shared) { receives_.draw_from(shared); }

  // What the program asks for. In the error state, requests are flushed.
  void post(const SendRequest& request) { requester_.post(request); }
  void post(const ReceiveRequest& request);

  // Transmission. An HRNR holds requests but not responses.
  bool has_fragment(bool requests_held) const {
    return responses_.has_fragment() ||
           (!requests_held && (!returned_.empty() || requester_.has_fragment()));
  }
  const OutboundMessage& next_message(bool requests_held) const;  // That of the next fragment.
  Fragment take_fragment(bool requests_held);
  void on_acknowledged(const Fragment& fragment);
  void on_refused(const Fragment& fragment, Nanos backoff);
  void on_rejected(OutboundMessage& message, wire::AckStatus nak);

  /// Takes back data that must be sent under a new FSN, with no back-off.
  void on_returned(const Fragment& fragment);

  /// Keeps the message, and this tag's queues, from ending before that batch has retired.
  void use_in_batch(OutboundMessage& message, uint64_t batch) {
    last_batch_ = message.batch = batch;
  }

  /// A packet's payload could not be loaded. See `gather`.
  void on_load_failed(OutboundMessage& message);

  // Reception, in the order that Responder describes.
  Verdict accept(const wire::DataPacket& packet) {
    if (awaits_psn_ && !failed() && !packet.is_response()) {
      ++context_.counters.rx_unknown_tag;
      return {Verdict::Kind::kNoBuffer};
    }
    const Verdict verdict =
        packet.is_response() ? requester_.accept_response(packet) : responder_.accept(packet);
    if (verdict.accepted()) last_batch_ = qp_.batches->open_number();
    return verdict;
  }
  void execute() { responder_.execute(); }
  Verdict confirm(uint16_t msn, bool is_response) const {
    return is_response ? requester_.confirm(msn) : responder_.confirm(msn);
  }

  /// A message was refused for want of this receive; posting it sends an RNR-Cancel.
  void want_receive(uint16_t csn);

  uint16_t cdmsn() const { return responder_.cdmsn(); }
  uint16_t posted_csn() const { return receives_.highest_csn(); }

  /// Asks for a call to `settle`, which Engine::settle makes.
  void unsettle() { context_.unsettled.enlist(unsettled_link); }

  /// Some messages are aborted. Their packets are abandoned at the next `settle`, and not at once,
  /// because a flow may be in the middle of reporting on them.
  void on_aborted() {
    has_aborted_packets_ = true;
    unsettle();
  }

  /// Records the cause of an error that waits for its turn. If this tag fails for another reason
  /// meanwhile, as when the peer fails first, the failure still names this cause.
  void note_cause(const char* cause) { cause_ = cause_ != nullptr ? cause_ : cause; }

  /// Asks to enter the error state at the next `settle`.
  void fail_soon(const Failure& failure);

  /// Reports the completions that are due, or enters the error state.
  void settle();

  /// Aborts every message, so that the QP can abandon their packets before the tag is destroyed.
  void abandon_everything();

  Link<Tag> unsettled_link{this};
  Link<Tag> ready_link{this};
  Link<Tag> unannounced_link{this};

 private:
  enum class State : uint8_t {
    kLive,
    kFailing,  // It takes and sends nothing more, and flushes once its batches have retired.
    kFailed,
  };

  void resume() override { unsettle(); }
  void settle_live();
  void fail(Failure failure);
  void finish_failing();
  void abandon_aborted();
  void cancel_rnr_if_posted();

  TagOwner& qp_;
  MessageContext& context_;
  TagListener& listener_;
  ReceiveQueue receives_{context_.receives, listener_};
  Responses responses_{*this, receives_, qp_, context_};
  Responder responder_{*this, receives_, responses_, qp_, context_};
  Requester requester_{*this, qp_, context_};
  Link<Tag> starved_link_{this};  // Ends before `receives_`, whose SRQ must then wake another tag.
  Ring<Fragment> returned_;
  std::optional<uint16_t> wanted_csn_;
  std::optional<Failure> failure_;  // Asked for by `fail_soon`, or under way.
  Responder::Fault fault_;   // If the failure is for a fault, it may name the receive that failed.
  uint64_t last_batch_ = 0;  // The last batch that has a packet of this tag.
  const char* cause_ = nullptr;
  uint8_t number_;
  State state_ = State::kLive;
  bool awaits_psn_ = false;
  bool has_aborted_packets_ = false;
  bool responses_turn_ = true;  // They alternate with requests, so that neither starves.
};

}  // namespace braid
