#include "transport/flow/tracker.h"

#include <algorithm>
#include <cassert>

#include "transport/base/serial.h"

namespace braid {
namespace {

constexpr uint16_t kQuarterOfFsnSpace = 16384;

}  // namespace

Tracker::~Tracker() {
  assert(!is_loading());
  while (first_ != nullptr) remove(nullptr, first_);
}

Nanos Tracker::stamp(Nanos now) {
  last_sent_at_ = std::max(now, last_sent_at_ + 1ns);
  // Peers read an echoed timestamp of zero as no measurement.
  if (static_cast<uint32_t>(last_sent_at_.count()) == 0) ++last_sent_at_;
  return last_sent_at_;
}

SentPacket& Tracker::send(Fragment fragment, Nanos now) {
  assert(has_room());
  SentPacket* packet = pool_.acquire();
  packet->message = fragment.message;
  packet->posn = fragment.posn;
  packet->fsn = next_fsn_++;
  packet->sent_at = stamp(now);
  (last_ != nullptr ? last_->next : first_) = packet;
  last_ = packet;
  ++outstanding_;
  if (next_fsn_ % kQuarterOfFsnSpace == 0) {
    quarter_began_at_ = {now, quarter_began_at_[0], quarter_began_at_[1]};
  }
  return *packet;
}

void Tracker::resend(SentPacket& packet, Nanos now) {
  assert(packet.due != Resend::kNo && due_ > 0);
  packet.last = std::exchange(packet.due, Resend::kNo);
  packet.sent_at = stamp(now);
  --due_;
}

Nanos Tracker::end_load(SentPacket& packet, Nanos now) {
  --loads_;
  packet.sent_at = stamp(now);
  if (--packet.loads == 0 && packet.message == nullptr) pool_.release(&packet);
  return last_sent_at_;
}

SentPacket* Tracker::next_due(Filter wanted) {
  SentPacket* packet = due_ == 0 ? nullptr : first_;
  while (packet != nullptr && (packet->due == Resend::kNo || !wanted(*packet))) {
    packet = packet->next;
  }
  return packet;
}

SentPacket* Tracker::find(uint16_t fsn) {
  SentPacket* packet = first_;
  while (packet != nullptr && packet->fsn != fsn) packet = packet->next;
  return packet;
}

Tracker::Validity Tracker::check(const wire::Ack& ack) const {
  if (!before(ack.cumulative_fsn, next_fsn_) || !before(ack.max_fsn, next_fsn_)) {
    return Validity::kUnsent;
  }
  if (before(ack.max_fsn, ack.cumulative_fsn)) return Validity::kInverted;
  return before(ack.max_fsn, una()) ? Validity::kStale : Validity::kValid;
}

AckOutcome Tracker::apply(const wire::Ack& ack, Nanos echoed, const LossPolicy& policy,
                          Settled settled) {
  AckOutcome outcome;
  const bool ends_timeout = echoed >= timed_out_at_;
  SentPacket* previous = nullptr;
  SentPacket* packet = first_;
  while (packet != nullptr && (ends_timeout || !before(ack.max_fsn, packet->fsn))) {
    const int bit = ahead(packet->fsn, ack.cumulative_fsn) - 1;
    const bool listed =
        bit >= 0 && bit < wire::BitVector::kBits && !before(ack.max_fsn, packet->fsn);
    const bool refused = listed && ack.refused.test(bit);
    if (refused || bit < 0 || (listed && ack.received.test(bit))) {
      ++(refused ? outcome.refused : outcome.delivered);
      outcome.reordered |=
          packet->last == Resend::kHole ? echoed < packet->sent_at : packet->due == Resend::kHole;
      outcome.repaired |= packet->last != Resend::kNo && echoed >= packet->sent_at;
      const Fragment fragment = packet->fragment();
      packet = remove(previous, packet);
      settled(fragment, !refused);
      continue;
    }
    if (const Resend reason = diagnose(*packet, ack, echoed, policy); reason != Resend::kNo) {
      make_due(*packet, reason);
      ++outcome.lost;
    }
    previous = std::exchange(packet, packet->next);
  }
  if (ends_timeout) timed_out_at_ = kNever;
  return outcome;
}

// Why a packet that the acknowledgment does not list must be resent, if at all. SentPacket::last
// replaces the specification's cursor snd.cur, by marking the packets that were resent already.
Resend Tracker::diagnose(const SentPacket& packet, const wire::Ack& ack, Nanos echoed,
                         const LossPolicy& policy) const {
  if (packet.due != Resend::kNo || packet.loads > 0) return Resend::kNo;
  if (packet.sent_at < timed_out_at_ && timed_out_at_ <= echoed) return Resend::kTimeout;
  if (!policy.by_sack || ahead(ack.max_fsn, packet.fsn) <= policy.fsn_slack) return Resend::kNo;

  const bool overtaken = echoed > packet.sent_at + policy.time_slack;
  const bool lost = packet.last == Resend::kNo ? overtaken || policy.time_slack == 0ns
                                               : overtaken && policy.again;
  return lost ? Resend::kHole : Resend::kNo;
}

void Tracker::time_out(uint32_t count) {
  timed_out_at_ = last_sent_at_ + 1ns;
  for (SentPacket* packet = first_; packet != nullptr && count > 0; packet = packet->next) {
    make_due(*packet, Resend::kTimeout);
    --count;
  }
}

void Tracker::probe() {
  if (last_ != nullptr) make_due(*last_, Resend::kProbe);
}

void Tracker::make_due(Filter wanted, Resend reason) {
  for (SentPacket* packet = first_; packet != nullptr; packet = packet->next) {
    if (wanted(*packet)) make_due(*packet, reason);
  }
}

void Tracker::make_due(SentPacket& packet, Resend reason) {
  if (std::exchange(packet.due, reason) == Resend::kNo) ++due_;
}

void Tracker::abandon(Filter unwanted) {
  SentPacket* previous = nullptr;
  for (SentPacket* packet = first_; packet != nullptr;) {
    if (unwanted(*packet)) {
      packet = remove(previous, packet);
    } else {
      previous = std::exchange(packet, packet->next);
    }
  }
}

SentPacket* Tracker::remove(SentPacket* previous, SentPacket* packet) {
  SentPacket* next = packet->next;
  (previous != nullptr ? previous->next : first_) = next;
  if (packet == last_) last_ = previous;
  if (packet->due != Resend::kNo) --due_;
  --outstanding_;
  assert(due_ <= outstanding_ && (outstanding_ == 0) == (first_ == nullptr));
  if (packet->loads == 0) {
    pool_.release(packet);
  } else {
    packet->message = nullptr;
  }
  return next;
}

}  // namespace braid
