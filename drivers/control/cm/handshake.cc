#include "drivers/control/cm/handshake.h"

#include <algorithm>

#include "drivers/common/refusal.h"

namespace braid::cm {
namespace {

using channel::CmOffer;
using device::require;

constexpr Nanos kFirstInterval = 10ms;
constexpr Nanos kLongestInterval = 250ms;
constexpr Nanos kLongestIntervalInWaiting = 4s;

// perftest starts to listen at the moment that its client connects, and the client crashes if it is
// rejected. On a NIC, resolving the route takes long enough to hide the race.
constexpr Nanos kTimeToStartListening = 500ms;

/// The multiple of `grain` that is nearest to `time`. Repeats that are due together leave in one
/// batch, which costs each daemon a single wake-up.
Nanos rounded(Nanos time, Nanos grain) { return (time + grain / 2) / grain * grain; }

}  // namespace

void Handshake::connect(const Message& request, Nanos now) {
  require(!has_begun(), "rdma_connect: the id has been used for a connection; make a new one");
  last_sent_ = request;
  datagram_ = request.kind == Kind::kDatagramRequest;
  send(State::kRequesting, request.kind, request.offer);
  start_repeating(now);
}

void Handshake::on_request(const Message& request, uint32_t own) {
  last_sent_ = request.reversed(Kind::kWait);
  last_sent_.sender = own;
  datagram_ = request.kind == Kind::kDatagramRequest;
  enter(State::kRequested, RDMA_CM_EVENT_CONNECT_REQUEST, 0, request.offer);
}

void Handshake::accept(const CmOffer& offer, Nanos now) {
  require(
      state_ == State::kRequested,
      "rdma_accept: the id's request has been answered, or its peer has given up; destroy the id");
  send(datagram_ ? State::kClosed : State::kReplying, Kind::kReply, offer);
  if (!datagram_) start_repeating(now);
}

void Handshake::reject(const CmOffer& offer) {
  require(state_ == State::kRequested || state_ == State::kReplied,
          "rdma_reject: the id has no unanswered connect request or response");
  send(State::kClosed, Kind::kReject, offer, Reason::kByProgram);
}

void Handshake::establish() {
  require(state_ == State::kReplied,
          "rdma_establish: the id has had no connect response, or its peer has given up since");
  send(State::kEstablished, Kind::kReady);
}

void Handshake::disconnect(Nanos now) {
  require(state_ >= State::kReplying && !datagram_,
          "rdma_disconnect: the id is not connected; use rdma_reject to refuse a request");
  if (state_ >= State::kClosing) return;
  send(State::kClosing, Kind::kDisconnect);
  start_repeating(now);
}

void Handshake::abandon(Nanos now) {
  if (state_ == State::kEstablished || state_ == State::kReplying) {
    disconnect(now);
  } else if (is_setting_up()) {
    const Reason why = state_ == State::kRequesting ? Reason::kGaveUp : Reason::kByProgram;
    send(State::kClosed, Kind::kReject, {}, why);
  }
}

void Handshake::on_message(const Message& message, Nanos now) {
  silence_ = 0ns;
  const bool not_yet = message.kind == Kind::kReject && message.reason == Reason::kNoListener &&
                       now - began_at_ < kTimeToStartListening;
  if (state_ == State::kRequesting && not_yet) return;
  if (state_ == State::kRequesting && message.kind == Kind::kReply) {
    last_sent_ = message.reversed(Kind::kWait);
    enter(datagram_ ? State::kClosed : State::kReplied,
          datagram_ ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_RESPONSE, 0, message.offer);
  } else if (state_ == State::kReplying && message.kind == Kind::kReady) {
    enter(State::kEstablished, RDMA_CM_EVENT_ESTABLISHED);
  } else if (is_setting_up() && message.kind == Kind::kReject) {
    const bool was_asking = datagram_ && state_ == State::kRequesting;
    enter(State::kClosed, was_asking ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_REJECTED,
          static_cast<int>(message.reason), message.offer);
  } else if (state_ == State::kClosing && message.kind == Kind::kDisconnected) {
    enter(State::kClosed, RDMA_CM_EVENT_DISCONNECTED);
  } else if (message.kind == Kind::kWait) {
    on_wait(now);
  } else if (message.kind == Kind::kDisconnect) {
    on_disconnect(message);
  } else {
    on_repeat(message);
  }
}

// The peer has our message, and will answer when its program does. A repeat only repairs a lost
// answer and shows that both ends are alive, so it is sent when the time waited has quadrupled.
void Handshake::on_wait(Nanos now) {
  if (state_ != State::kRequesting && state_ != State::kReplying) return;
  interval_ = kFirstInterval;
  const Nanos wait = std::clamp(3 * (now - began_at_), kLongestInterval, kLongestIntervalInWaiting);
  repeat_at_ = rounded(now + wait, kLongestInterval);
}

// A repeated request or reply shows that our answer was lost, or that our program has given none.
void Handshake::on_repeat(const Message& message) {
  const bool is_request = message.kind == Kind::kRequest || message.kind == Kind::kDatagramRequest;
  const bool is_reply = message.kind == Kind::kReply && !datagram_;
  if ((is_request || is_reply) && last_sent_.kind != Kind::kRequest) host_.send(last_sent_);
}

void Handshake::on_disconnect(const Message& message) {
  host_.send(message.reversed(Kind::kDisconnected));
  if (state_ == State::kRequesting) {
    // The peer accepted and then disconnected, and its Reply was lost.
    enter(State::kClosed, RDMA_CM_EVENT_REJECTED, static_cast<int>(Reason::kByProgram));
  } else if (state_ >= State::kReplying && state_ != State::kClosed) {
    // Only a peer that was ready can disconnect, so its Ready was lost.
    if (state_ == State::kReplying) enter(State::kEstablished, RDMA_CM_EVENT_ESTABLISHED);
    enter(State::kClosed, RDMA_CM_EVENT_DISCONNECTED);
  }
}

void Handshake::on_deadline(Nanos now) {
  if (silence_ < silence_limit && now - began_at_ < kLongestWait) {
    host_.send(last_sent_);
    interval_ = std::min(2 * interval_, kLongestInterval);
    silence_ += interval_;
    repeat_at_ = rounded(now + interval_, kFirstInterval);
  } else if (state_ == State::kClosing) {
    enter(State::kClosed, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
  } else {
    send(State::kClosed, Kind::kReject, {}, Reason::kGaveUp);
    enter(State::kClosed, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
  }
}

void Handshake::send(State next, Kind kind, const CmOffer& offer, Reason why) {
  state_ = next;
  repeat_at_ = kNever;
  last_sent_.kind = kind;
  last_sent_.reason = why;
  last_sent_.offer = offer;
  host_.send(last_sent_);
}

void Handshake::start_repeating(Nanos now) {
  began_at_ = now;
  silence_ = interval_ = kFirstInterval;
  repeat_at_ = rounded(now + interval_, kFirstInterval);
}

void Handshake::enter(State next, rdma_cm_event_type event, int status, const CmOffer& offer) {
  state_ = next;
  repeat_at_ = kNever;
  host_.raise(event, status, offer);
}

}  // namespace braid::cm
