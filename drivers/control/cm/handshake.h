#pragma once

#include <cstdint>

#include "drivers/control/cm/message.h"
#include "transport/base/time.h"

namespace braid::cm {

/// One end of one connection's set-up and ending. Whoever waits for an answer repeats its message,
/// and the other end answers every copy, so any of them may be lost, repeated or late. An
/// end that has been told to wait asks again ever more rarely, so thousands may wait at once.
class Handshake {
 public:
  /// An end gives up after this long, even if told to wait. So a closed end answers for as long.
  static constexpr Nanos kLongestWait = 60s;

  class Host {
   public:
    virtual void send(Message message) = 0;
    virtual void raise(rdma_cm_event_type event, int status, const channel::CmOffer& offer) = 0;

   protected:
    ~Host() = default;
  };

  explicit Handshake(Host& host) : host_(host) {}

  // What the program does. A call in the wrong state is a Refusal.
  void connect(const Message& request, Nanos now);
  void accept(const channel::CmOffer& offer, Nanos now);
  void reject(const channel::CmOffer& offer);
  void establish();
  void disconnect(Nanos now);

  /// The program has gone: disconnects, or rejects if the connection is still being set up.
  void abandon(Nanos now);

  /// Starts the passive end, whose number is `own`.
  void on_request(const Message& request, uint32_t own);
  void on_message(const Message& message, Nanos now);

  Nanos deadline() const { return repeat_at_; }
  void on_deadline(Nanos now);

  bool has_begun() const { return state_ != State::kIdle; }

  Nanos silence_limit = 10s;  // How long to repeat a message to a peer that never answers.

 private:
  enum class State : uint8_t {
    kIdle,
    kRequesting,
    kRequested,  // The passive program has yet to accept or reject.
    kReplying,
    kReplied,  // The active program has yet to ready its QP.
    kEstablished,
    kClosing,
    kClosed,
  };

  void send(State next, Kind kind, const channel::CmOffer& offer = {}, Reason why = Reason::kNone);
  void start_repeating(Nanos now);
  void enter(State next, rdma_cm_event_type event, int status = 0,
             const channel::CmOffer& offer = {});
  void on_wait(Nanos now);
  void on_repeat(const Message& message);
  void on_disconnect(const Message& message);
  bool is_setting_up() const { return has_begun() && state_ < State::kEstablished; }

  Host& host_;
  State state_ = State::kIdle;
  bool datagram_ = false;
  Message last_sent_;  // What a repeat sends.
  Nanos repeat_at_ = kNever;
  Nanos interval_{};
  Nanos began_at_{};

  // The sum of the intervals since the peer was last heard. The clock is not used, because a repeat
  // that leaves late must not count against the peer.
  Nanos silence_{};
};

}  // namespace braid::cm
