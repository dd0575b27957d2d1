#include "transport/qp/peer_watch.h"

#include <algorithm>

namespace braid {
namespace {

// Unanswered echoes are at least this fraction of the silence apart, which is also how much later
// than its end an outage is seen to be over.
constexpr int kEchoesPerSilence = 128;

// With no packet overdue, the first echo follows this much silence, and at least this many fit into
// the second half of the patience.
constexpr Nanos kFirstPause = 100ms;
constexpr int kLastEchoes = 16;

}  // namespace

void PeerWatch::on_local_stall(Nanos stall, Nanos host_heard_at, Nanos now) {
  const Nanos last_sign = std::max(wait_.answered_at, host_heard_at);
  if (last_sign > wait_.since) wait_.answered_at = std::min(now, last_sign + stall);
  wait_.since = std::min(now, wait_.since + stall);
}

// Flows that lose their packets together have made one attempt between them.
bool PeerWatch::on_unanswered(Nanos sent_at, Nanos now) {
  if (sent_at < wait_.since || sent_at < wait_.attempt_ended_at) return false;
  wait_.attempt_ended_at = now;
  if (wait_.attempts < kMaxAttempts) ++wait_.attempts;
  return wait_.attempts > 1;  // One lost packet is an everyday event.
}

Nanos PeerWatch::quiet_since(Nanos host_heard_at) const {
  return is_excusable() ? std::max({wait_.since, wait_.answered_at, host_heard_at}) : wait_.since;
}

Nanos PeerWatch::echo_deadline(Nanos host_heard_at) const {
  if (wait_.refused) return kNever;
  if (wait_.echo_interval > 0ns) {
    if (wait_.echoes_began_at == 0ns) return wait_.attempt_ended_at;
    const Nanos silence = wait_.echoed_at - wait_.echoes_began_at;
    return wait_.echoed_at + std::max(wait_.echo_interval, silence / kEchoesPerSilence);
  }
  if (!is_excusable()) return kNever;
  // The pause doubles with each sign of life, but always leaves time for the last echoes.
  const Nanos longest_pause = (patience_ > 0ns ? patience_ : kNever) / 2;
  const Nanos quiet = quiet_since(host_heard_at);
  const Nanos pause = std::min(std::max(quiet - wait_.since, kFirstPause), longest_pause);
  return std::max(quiet + pause,
                  wait_.echoed_at + std::min(longest_pause / kLastEchoes, kFirstPause));
}

Nanos PeerWatch::give_up_deadline(Nanos host_heard_at) const {
  return patience_ > 0ns ? quiet_since(host_heard_at) + patience_ : kNever;
}

Nanos PeerWatch::on_echo_sent(Nanos now) {
  wait_.echoed_at = now;
  if (wait_.echoes_began_at == 0ns) wait_.echoes_began_at = now;
  return wait_.echo_interval > 0ns ? echo_deadline(0ns) + wait_.echo_interval : 0ns;
}

bool PeerWatch::on_echo_answered(Nanos sent_at, bool peer_is_well, Nanos now) {
  if (wait_.echoes_began_at == 0ns || sent_at < wait_.echoes_began_at) return false;
  const bool was_overdue = std::exchange(wait_.echo_interval, 0ns) > 0ns;
  const bool lost_earlier = sent_at > std::exchange(wait_.echoes_began_at, 0ns);
  if (peer_is_well) wait_.answered_at = now;
  // A wait with no packet to resend, as for a read's response, has to end some time too.
  if (!was_overdue && wait_.attempts < kMaxAttempts) ++wait_.attempts;
  return was_overdue && lost_earlier;
}

const char* PeerWatch::diagnosis() const {
  if (wait_.refused && ever_progressed_) return "the peer's QP is gone, or no longer ready";
  if (wait_.refused) {
    return "the peer refuses the first message: its QP is gone or not at RTR, or its rq_psn is not "
           "this QP's sq_psn";
  }
  if (wait_.answered_at > 0ns && wait_.attempts == kMaxAttempts) {
    return "the peer answers echoes but not data: a link or its port has too small an MTU for "
           "path_mtu, or its dest_qp_num is not this QP's number";
  }
  if (ever_progressed_) return "the peer stopped answering";
  return "the peer never answered: it is unreachable, or its port has another encapsulation or UDP "
         "port";
}

}  // namespace braid
