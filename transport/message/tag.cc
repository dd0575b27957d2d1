#include "transport/message/tag.h"

#include "transport/base/serial.h"

namespace braid {
namespace {

Status status_of(wire::AckStatus nak) {
  if (nak == wire::AckStatus::kInvalidRequest) return Status::kRemoteInvalidRequest;
  return nak == wire::AckStatus::kAccessError ? Status::kRemoteAccess : Status::kRemoteOperation;
}

}  // namespace

void Tag::start_receiving_at(uint32_t psn) {
  awaits_psn_ = false;
  responder_.start_at(static_cast<uint16_t>(psn), psn >> 16);
  receives_.start_at(psn >> 16);
}

void Tag::set_unordered(bool sends, bool receives) {
  requester_.set_unordered(sends);
  receives_.set_unordered(receives);
}

void Tag::post(const ReceiveRequest& request) {
  receives_.post(request);
  if (failed() || wanted_csn_) unsettle();
}

const OutboundMessage& Tag::next_message(bool requests_held) const {
  if (!requests_held && !returned_.empty()) return *returned_.front().message;
  const bool request = !responses_.has_fragment() ||
                       (responses_turn_ && !requests_held && requester_.has_fragment());
  return request ? requester_.next_message() : responses_.next_message();
}

Fragment Tag::take_fragment(bool requests_held) {
  if (!requests_held && !returned_.empty()) return returned_.pop_front();
  if (!responses_.has_fragment()) return requester_.take_fragment();
  responses_turn_ = !responses_turn_;
  const bool request = !responses_turn_ && !requests_held && requester_.has_fragment();
  return request ? requester_.take_fragment() : responses_.take_fragment();
}

void Tag::on_acknowledged(const Fragment& fragment) {
  OutboundMessage& message = *fragment.message;
  if (is_response(message.operation)) {
    responses_.on_acknowledged(message);
  } else {
    requester_.on_acknowledged(message);
  }
}

void Tag::on_refused(const Fragment& fragment, Nanos backoff) {
  fragment.message->returned = true;
  if (is_response(fragment.message->operation)) {
    on_returned(fragment);
  } else {
    requester_.on_refused(fragment, backoff);
  }
}

void Tag::on_returned(const Fragment& fragment) {
  if (fragment.message->is_aborted()) return;
  fragment.message->returned = true;
  returned_.push_back(fragment);
  qp_.on_tag_ready(*this);
}

void Tag::on_rejected(OutboundMessage& message, wire::AckStatus nak) {
  if (is_response(message.operation)) {
    if (message.state == OutboundMessage::State::kWithdrawn) message.status = Status::kRemoteAccess;
    responses_.drop(message);
  } else {
    requester_.fail(message, status_of(nak));
  }
}

void Tag::on_load_failed(OutboundMessage& message) {
  if (is_response(message.operation)) {
    message.status = Status::kRemoteAccess;
    responses_.drop(message);
  } else {
    requester_.fail(message, Status::kLocalProtection);
  }
}

void Tag::want_receive(uint16_t csn) {
  if (!wanted_csn_) listener_.on_receive_wanted(true);
  if (!wanted_csn_ || before(csn, *wanted_csn_)) wanted_csn_ = csn;
  if (SharedReceiveQueue* shared = receives_.shared()) shared->wait(starved_link_);
}

void Tag::cancel_rnr_if_posted() {
  if (!wanted_csn_) return;
  if (before(posted_csn(), *wanted_csn_)) {
    want_receive(*wanted_csn_);  // Another tag may have taken the receive that woke this one.
    return;
  }
  starved_link_.unlink();
  wanted_csn_.reset();
  listener_.on_receive_wanted(false);
  qp_.send_rnr_cancel(number_, posted_csn());
}

void Tag::fail_soon(const Failure& failure) {
  if (!failure_) failure_ = failure;
  unsettle();
}

void Tag::settle() {
  if (state_ == State::kLive) settle_live();
  if (!qp_.batches->has_retired(last_batch_)) {
    qp_.batches->await_batch(*this);
  } else if (state_ == State::kFailing) {
    finish_failing();
  } else if (state_ == State::kFailed) {
    requester_.flush(Status::kFlushed);
    receives_.flush(nullptr, Status::kFlushed);
  }
  if (qp_.peer_held) qp_.cancel_hrnr_if_ready();
}

void Tag::settle_live() {
  abandon_aborted();
  const std::optional<Status> unanswerable = responses_.settle();
  // Sends first: programs that wait on one channel for both expect a request to end before its
  // reply.
  const std::optional<Status> unsendable = requester_.settle();
  const uint16_t old_cdmsn = cdmsn();
  const std::optional<Responder::Fault> fault = responder_.deliver();
  if (cdmsn() != old_cdmsn) qp_.on_delivered(*this);

  if (unsendable) {
    fail({*unsendable});
  } else if (fault) {
    const Failure failure{.status = status_of(fault->nak), .by_peer_request = true};
    fault_ = *fault;
    fail(failure);
    if (fault->fatal_to_qp) qp_.fail_all_tags(failure);
  } else if (unanswerable) {
    fail({.status = *unanswerable, .by_peer_request = true});
  } else if (failure_) {
    fail(*failure_);
  } else {
    cancel_rnr_if_posted();
  }
}

void Tag::abandon_aborted() {
  if (!std::exchange(has_aborted_packets_, false)) return;
  returned_.erase_if([](const Fragment& fragment) { return fragment.message->is_aborted(); });
  qp_.abandon_aborted();
}

void Tag::abandon_everything() {
  requester_.abort_all();
  responses_.abort_all();
  abandon_aborted();
}

void Tag::fail(Failure failure) {
  state_ = State::kFailing;
  failure_ = failure;
  starved_link_.unlink();
  abandon_everything();
}

// No batch uses the tag's messages or buffers any more, so the program may have the buffers back.
void Tag::finish_failing() {
  state_ = State::kFailed;
  responses_.clear();
  responder_.clear();

  Failure& failure = *failure_;
  const bool fails_request = !failure.by_peer_request;
  const bool had_request = requester_.flush(fails_request ? failure.status : Status::kFlushed);
  receives_.flush(fault_.receive, fault_.receive_status);
  if (cause_ != nullptr) failure.cause = cause_;
  failure.completed = (fails_request && had_request) || fault_.receive != nullptr;
  if (failure.status != Status::kFlushed) ++context_.counters.queue_failures;
  listener_.on_failure(failure);
}

}  // namespace braid
