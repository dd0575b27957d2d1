#include "transport/qp/peer_watch.h"

#include <algorithm>

namespace braid {
namespace {

// Unanswered echoes are at least the silence so far, divided by this, apart. That is also how late
// the end of an outage may be noticed.
constexpr int kEchoesPerSilence = 128;

// With no packet overdue, the first echo follows kFirstPause of silence, and at least kLastEchoes
// fit into the second half of the timeout.
constexpr Nanos kFirstPause = 100ms;
constexpr int kLastEchoes = 16;

// Retries to a busy peer are the time that it has been busy, divided by this, apart. That is what a
// lost RNR-Cancel costs. At least kMaxAttempts of them fit into the timeout.
constexpr int kRetriesPerBusyTime = 16;
constexpr Nanos kLongestRetryPause = 100ms;

}  // namespace

// Signs of life may have carried the wait beyond the timeout, and they count no more. The timeout
// therefore runs from the first refusal, which leaves time for a busy notice to come.
void PeerWatch::on_hrnr() {
  if (heeds_signs_of_life()) wait_.since = now_;
  wait_.refused = true;
}

void PeerWatch::on_busy_notice() {
  noticed_at_ = now_;
  host_.throttle.on_busy_peer();
  if (!is_waiting()) return;
  if (!is_peer_busy()) wait_.busy_since = now_;
  excuse_wait();
  const bool limited = qp_.rnr_retry != TagOwner::kRetryForever && timeout_ > 0ns;
  if (limited && now_ - wait_.busy_since >= timeout_ &&
      std::ranges::any_of(tags_, &Requester::has_requests, &Tag::requester)) {
    qp_.fail_all_tags({.status = Status::kRnrRetryExceeded,
                       .cause = "the peer is alive, but copies to or from its program's memory "
                                "have stalled, and this QP's rnr_retry is below 7"});
  }
}

void PeerWatch::excuse_wait() {
  const Nanos busy_since = wait_.busy_since;
  restart();
  wait_.busy_since = busy_since;
}

Nanos PeerWatch::pause_while_busy() const {
  return std::min({(noticed_at_ - wait_.busy_since) / kRetriesPerBusyTime, kLongestRetryPause,
                   timeout_ > 0ns ? timeout_ / kMaxAttempts : kNever});
}

// Flows that lose their packets together have made one attempt between them.
bool PeerWatch::on_unanswered(Nanos sent_at) {
  if (sent_at < wait_.since || sent_at < wait_.attempt_ended_at) return false;
  wait_.attempt_ended_at = now_;
  if (wait_.attempts < kMaxAttempts) ++wait_.attempts;
  return wait_.attempts > 1 && now_ >= host_.probed_until;  // One lost packet is no outage.
}

// The host's answers to other QPs count only for a QP that is sending, whose own packets will show
// the state of the peer's QP. A QP that only waits for a response has to ask with an echo.
Nanos PeerWatch::last_sign_of_life() const {
  return std::max(wait_.answered_at, is_sending() ? host_.heard_at : 0ns);
}

Nanos PeerWatch::quiet_since() const {
  return heeds_signs_of_life() ? std::max(wait_.since, last_sign_of_life()) : wait_.since;
}

Nanos PeerWatch::echo_deadline() const {
  if (wait_.echo_interval > 0ns && !wait_.refused) {
    if (wait_.echoes_began_at == 0ns) return wait_.attempt_ended_at;
    const Nanos silence = wait_.echoed_at - wait_.echoes_began_at;
    return wait_.echoed_at + std::max(wait_.echo_interval, silence / kEchoesPerSilence);
  }
  if (wait_.attempts == kMaxAttempts) return kNever;
  // The pause doubles with each sign of life, but always leaves time for the last echoes.
  const Nanos longest_pause = (timeout_ > 0ns ? timeout_ : kNever) / 2;
  const Nanos quiet = quiet_since();
  const Nanos pause = std::min(std::max(quiet - wait_.since, kFirstPause), longest_pause);
  return std::max(quiet + pause,
                  wait_.echoed_at + std::min(longest_pause / kLastEchoes, kFirstPause));
}

bool PeerWatch::fail_if_timed_out(Nanos due_at) {
  // A late timer shows that this host was not running, which is not held against the peer.
  if (const Nanos stall = now_ - due_at - 1ms; stall > 0ns) {
    const Nanos sign = last_sign_of_life();
    if (sign > wait_.since) wait_.answered_at = std::min(now_, sign + stall);
    wait_.since = std::min(now_, wait_.since + stall);
  }
  // A read behind a message that waits out a BRNR cannot be answered yet.
  if (flows_.outstanding() == 0 && qp_.held_tags > 0) restart();
  if (!is_waiting() || failure_deadline() > now_) return false;
  qp_.fail_all_tags({.status = Status::kRetryExceeded, .cause = diagnosis()});
  return true;
}

void PeerWatch::probe_if_due(LaneMonitor& echoes) {
  if (!is_waiting() || echo_deadline() > now_) return;
  const auto reader = std::ranges::find_if(tags_, &Requester::awaits_response, &Tag::requester);
  echoes.probe_peer(reader != tags_.end() ? (*reader)->number() : 0);
  wait_.echoed_at = now_;
  if (wait_.echoes_began_at == 0ns) wait_.echoes_began_at = now_;
  if (wait_.echo_interval == 0ns || wait_.refused) return;
  host_.probed_until = std::max(host_.probed_until, echo_deadline() + wait_.echo_interval);
}

bool PeerWatch::on_echo_answered(const wire::Echo& echo, Nanos sent_at) {
  host_.heard_at = host_.probed_until = now_;
  if (sent_at < now_) host_.throttle.on_unloaded_rtt(now_ - sent_at);
  // The NAK for a read that was already acknowledged is sent only once, and may have been lost.
  const bool read_failed = echo.state == wire::EchoState::kUnknownTag &&
                           flows_.outstanding() == 0 && wait_.since <= sent_at;
  Tag* tag = tags_.find(echo.tag);
  if (tag != nullptr && read_failed) tag->requester().fail_unanswered_read();

  if (wait_.echoes_began_at == 0ns || sent_at < wait_.echoes_began_at) return false;
  const bool was_overdue = std::exchange(wait_.echo_interval, 0ns) > 0ns;
  const bool lost_earlier = sent_at > std::exchange(wait_.echoes_began_at, 0ns);
  if (echo.state == wire::EchoState::kNoError) wait_.answered_at = now_;
  // With no packet to resend, as in the wait for a response, echoes count as the attempts.
  if (!was_overdue && wait_.attempts < kMaxAttempts) ++wait_.attempts;
  const bool qp_is_there =
      echo.state == wire::EchoState::kNoError || echo.state == wire::EchoState::kUnknownTag;
  if (qp_is_there && qp_.batches->is_stalled()) excuse_wait();
  return was_overdue && lost_earlier;
}

const char* PeerWatch::diagnosis() const {
  if (wait_.refused && wait_.ever_progressed) return "the peer's QP is gone, or no longer ready";
  if (wait_.refused) {
    return "the peer refuses the first message: its QP is gone or not at RTR, or its rq_psn is not "
           "this QP's sq_psn";
  }
  if (wait_.answered_at > 0ns && wait_.attempts == kMaxAttempts) {
    return "the peer answers echoes but not data: a link or its port has too small an MTU for "
           "path_mtu, or its dest_qp_num is not this QP's number";
  }
  if (wait_.ever_progressed || is_peer_busy()) return "the peer stopped answering";
  return "the peer never answered: it is unreachable, or its port has another encapsulation or UDP "
         "port";
}

}  // namespace braid
