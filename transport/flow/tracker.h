#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <cstdint>

#include "transport/base/pool.h"
#include "transport/base/time.h"
#include "transport/wire/packet.h"

namespace braid {

struct OutboundMessage;

/// One packet's worth of a message.
struct Fragment {
  OutboundMessage* message = nullptr;
  uint16_t posn = 0;
};

/// Why a packet is sent again under its FSN.
enum class Resend : uint8_t { kNo, kHole, kTimeout, kProbe, kHrnr };

/// The binding of an FSN to its data, kept until the receiver has accounted for it.
struct SentPacket {
  SentPacket* next = nullptr;
  OutboundMessage* message = nullptr;  // Null if it was accounted for while it had `loads`.
  Nanos sent_at{};
  uint16_t fsn = 0;
  uint16_t posn = 0;
  Resend due = Resend::kNo;   // Why it waits to be sent again.
  Resend last = Resend::kNo;  // Why it was last sent.
  uint16_t loads = 0;         // Its transmissions that wait in late batches.

  Fragment fragment() const { return {message, posn}; }
};

/// When a hole in an acknowledgment counts as a loss (4.6, 4.6.1).
struct LossPolicy {
  bool by_sack = true;
  bool again = false;  // Whether the echo of a later packet shows a retransmission lost too.
  int fsn_slack = 0;   // A hole must be more than this far below MaxFSN,
  Nanos time_slack{};  // and sent more than this long before the echoed packet.
};

/// What one acknowledgment told a tracker.
struct AckOutcome {
  uint32_t delivered = 0;
  uint32_t refused = 0;
  uint32_t lost = 0;
  bool reordered = false;  // A packet taken for lost was only late.
  bool repaired = false;   // A retransmission has been delivered.
};

/// The transmitter's packet tracker for one flow (4.4.1). It lists only the packets that are still
/// unaccounted for, in FSN order, so memory and work follow what is in flight and not the span.
class Tracker {
 public:
  enum class Validity : uint8_t { kValid, kStale, kUnsent, kInverted };
  using Settled = absl::FunctionRef<void(Fragment, bool delivered)>;
  using Filter = absl::FunctionRef<bool(const SentPacket&)>;

  explicit Tracker(Pool<SentPacket>& pool) : pool_(pool) {}
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;
  ~Tracker();

  uint16_t una() const { return first_ != nullptr ? first_->fsn : next_fsn_; }

  /// Packets that occupy the window: snd.nxt - snd.una - snd.inflate.
  uint32_t outstanding() const { return outstanding_; }

  /// Outstanding packets that wait to be sent again, and those believed to be in the network.
  uint32_t due() const { return due_; }
  uint32_t in_network() const { return outstanding_ - due_; }

  /// Whether the next FSN still fits the receiver's bit vector.
  bool has_room() const {
    return static_cast<uint16_t>(next_fsn_ - una()) < wire::BitVector::kBits;
  }

  Nanos last_sent_at() const { return last_sent_at_; }

  /// Binds the next FSN. Send times on a flow are all different, so that an echoed timestamp names
  /// one transmission.
  SentPacket& send(Fragment fragment, Nanos now);
  void resend(SentPacket& packet, Nanos now);

  /// A transmission waits in a late batch from the first of these calls to the second. It has not
  /// left, so it cannot be lost. `end_load` returns its new send time, and may free the packet.
  void begin_load(SentPacket& packet) {
    ++packet.loads;
    ++loads_;
  }
  Nanos end_load(SentPacket& packet, Nanos now);
  bool is_loading() const { return loads_ > 0; }

  /// The oldest packet that is due and that `wanted` accepts, or null.
  SentPacket* next_due(Filter wanted);
  SentPacket* find(uint16_t fsn);

  /// The FSN conditions of 4.2.3.
  Validity check(const wire::Ack& ack) const;

  /// Whether the flow has used half the FSN space since `time`.
  bool may_have_wrapped_since(Nanos time) const { return time < quarter_began_at_.back(); }

  /// Applies a valid acknowledgment, which echoes the packet sent at `echoed`.
  AckOutcome apply(const wire::Ack& ack, Nanos echoed, const LossPolicy& policy, Settled settled);

  /// Makes the oldest `count` packets due. The others follow once an acknowledgment of a later
  /// transmission shows them missing, so a false alarm costs only `count` packets.
  void time_out(uint32_t count);

  /// Makes the newest packet due (4.7).
  void probe();

  void make_due(Filter wanted, Resend reason);

  /// Gives up the FSNs of the packets that `unwanted` accepts. UNA tells the receiver.
  void abandon(Filter unwanted);

 private:
  Nanos stamp(Nanos now);
  void make_due(SentPacket& packet, Resend reason);
  Resend diagnose(const SentPacket& packet, const wire::Ack& ack, Nanos echoed,
                  const LossPolicy& policy) const;
  SentPacket* remove(SentPacket* previous, SentPacket* packet);

  Pool<SentPacket>& pool_;
  SentPacket* first_ = nullptr;
  SentPacket* last_ = nullptr;
  uint16_t next_fsn_ = 0;
  uint16_t outstanding_ = 0;
  uint16_t due_ = 0;
  uint16_t loads_ = 0;
  Nanos last_sent_at_{};
  Nanos timed_out_at_{kNever};  // Packets sent before this are suspect; kNever when none is.
  std::array<Nanos, 3> quarter_began_at_{};  // The last three multiples of 16,384, newest first.
};

}  // namespace braid
