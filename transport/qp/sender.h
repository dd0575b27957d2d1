#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "transport/qp/retransmit_timer.h"

namespace braid {

/// The sending half of a connected QP's reliability layer. It writes the packets of the QP's tags,
/// and passes what each acknowledgment says to the parts that it is made of.
class Sender final : private Throttle::Member {
 public:
  Sender(const Peer& peer, TagSet& tags, TagOwner& qp, EngineContext& context);
  ~Sender();

  /// The QP fails after `timeout` x (`retry_count` + 1) without progress (10.4), or later if
  /// the peer shows signs of life.
  void set_timeout(Nanos timeout, uint8_t retry_count);

  /// A tag may have something to send.
  void wake() { policy_->wake(); }

  /// Writes the headers of the turn's next packet, and adds the packet and its loads to the
  /// client's open batch. False, and the turn is blocked, when the lane can send nothing.
  bool write_packet(Turn& turn, const Datagram& buffer);
  void end_turn(const Turn& turn) { policy_->end_turn(turn); }

  /// The late batch that holds this transmission of `sent` retires, so the packet leaves now.
  void on_loaded(TxFlow& flow, SentPacket& sent, const Datagram& packet);

  void on_ack(const wire::Ack& ack);
  void on_rnr_cancel(const wire::RnrCancel& cancel);
  void on_echo_response(const wire::Echo& echo);
  void on_busy_notice();
  void on_planes_changed();

  /// A response has arrived, which shows that the peer is alive.
  void on_progress() { peer_watch_.on_progress(); }

  void abandon_aborted();

  std::span<TxFlow* const> flows() const { return flows_.all(); }
  std::span<const Lane> lanes() const { return lanes_.all(); }
  const Window& window() const { return window_; }
  uint32_t outstanding() const { return flows_.outstanding(); }
  uint8_t data_dscp() const { return flows_.dscp(); }
  uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  void on_turn() override { wake(); }
  bool write_retransmission(Turn& turn, const Datagram& buffer);
  bool write_new(Turn& turn, const Datagram& buffer);
  bool is_throttled(const TxFlow& flow, const OutboundMessage& message, bool retransmission);
  void pace(uint32_t bytes);
  uint32_t desired_gbps() const;
  uint32_t write(Turn& turn, TxFlow& flow, SentPacket& sent, bool ack_request,
                 const Datagram& buffer);

  uint64_t* reason_to_discard(const wire::Ack& ack, Nanos echoed);
  void on_feedback(TxFlow& flow, const Feedback& feedback);
  void on_rejection(TxFlow& flow, const wire::Ack& ack);
  void on_hold_ended();
  void release_requests();
  void limit_flows(uint32_t count);

  TagSet& tags_;
  TagOwner& qp_;
  EngineContext& context_;
  const Profile& profile_;
  const Nanos connected_at_ = context_.now;
  PeerHost& host_;
  // The throttle is congestion control, and a fixed window has none.
  const bool uses_throttle_ = profile_.throttle && profile_.fixed_window_bytes == 0;
  bool responses_refused_ = false;  // By an HRNR, so an RNR-Cancel has them sent again at once.
  bool may_retry_one_ = false;      // Of the requests that are held.
  uint8_t unanswered_retries_ = 0;  // Since the last busy notice.
  uint64_t sent_bytes_ = 0;
  Nanos next_send_at_{};  // By the Window's rate limit.

  // Each part refers only to parts above it.
  LaneSet lanes_;
  FlowSet flows_;
  Window window_{profile_, qp_, flows_, context_.link_gbps, context_.counters};
  FastStart fast_start_{profile_, qp_, flows_, window_};
  std::unique_ptr<SchedulingPolicy> policy_ =
      policy_of(profile_).make({profile_, tags_, flows_, window_, fast_start_, context_});
  Recovery recovery_{profile_, flows_, window_.rtt(), host_.throttle};
  LaneMonitor monitor_{qp_, profile_, context_, flows_, window_, *policy_};
  PeerWatch peer_watch_{tags_, qp_, flows_, host_, *this, context_.now};
  RetransmitTimer timer_{
      {profile_, context_, flows_, window_, fast_start_, recovery_, peer_watch_, monitor_}};

  Timer pace_timer_ = Timer::calling<&Sender::wake>(this);
  Timer hold_timer_ = Timer::calling<&Sender::on_hold_ended>(this);
};

}  // namespace braid
