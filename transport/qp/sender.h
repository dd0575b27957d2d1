#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "transport/congestion/window.h"
#include "transport/multipath/lane_set.h"
#include "transport/qp/context.h"
#include "transport/qp/peer_watch.h"
#include "transport/qp/recovery.h"
#include "transport/qp/tag_set.h"

namespace braid {

/// The sending half of a connected QP's reliability layer: it sprays its tags' packets over flows,
/// and sends them again until they are accounted for.
///
/// sender.cc has the way out, sender_acks.cc the way back, sender_timers.cc what silence does, and
/// sender_urgency.cc how short messages go first.
class Sender final : private FlowSupply, private Throttle::Member {
 public:
  Sender(uint32_t local_qp, const Peer& peer, TagSet& tags, TagOwner& qp, EngineContext& context);
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  ~Sender();

  /// The QP fails after `timeout` x (`retry_count` + 1) without progress (10.4), or later if
  /// the peer is seen to be well.
  void set_patience(Nanos timeout, uint8_t retry_count);

  /// A tag may have something to send.
  void wake();

  /// Writes the lane's next packet, names the copies for its payload, and returns its message. Null
  /// when the lane has nothing to send. `rest_of_turn` is how many more packets the lane may send
  /// after this one before another QP has the plane. A turn that is cut short may cost a tail
  /// probe.
  OutboundMessage* write_packet(Lane& lane, Datagram& out, uint32_t rest_of_turn);

  /// Gives the lane its place in its plane's RankedLine.
  void rank(Lane& lane);
  Nanos nic_queue() const { return profile_.nic_queue; }

  void on_ack(const wire::Ack& ack);
  void on_rnr_cancel(const wire::RnrCancel& cancel);
  void on_echo_response(const wire::Echo& echo);
  void on_planes_changed();

  /// A response has arrived, which shows that the peer is alive.
  void on_progress() { peer_watch_.on_progress(context_.now); }

  void abandon_doomed();

  std::span<TxFlow* const> flows() const override { return flows_; }
  std::span<const Lane> lanes() const { return lanes_.all(); }
  const Window& window() const { return window_; }
  uint32_t outstanding() const { return outstanding_; }
  uint8_t data_dscp() const { return data_dscp_; }
  uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  struct Choice {
    Tag* tag = nullptr;
    uint32_t packets_left = 0;
  };

  // The way out.
  TxFlow* activate_flow() override;
  uint32_t fewest_flows() const override { return lanes_.usable_count(); }
  uint32_t link_gbps() const override { return context_.link_gbps; }
  void on_window_opened(TxFlow& flow) override { enlist(flow); }
  void on_turn() override { wake(); }
  void change_path(TxFlow& flow) override;
  bool has_skipped_flows() override;
  TxFlow& flow_at(uint32_t id);
  void enlist(TxFlow& flow);
  void delist(TxFlow& flow);
  void schedule(Lane& lane);
  OutboundMessage* write_retransmission(Lane& lane, Datagram& out);
  OutboundMessage* write_new(Lane& lane, Datagram& out, uint32_t rest_of_turn);
  TxFlow* open_flow(Lane& lane);
  bool missed_first_flight(const Lane& lane) const;
  TxFlow* fast_start_flow(Lane& lane);
  TxFlow* widen(TxFlow& flow);
  bool is_throttled(const TxFlow& flow, const OutboundMessage& message, bool retransmission);
  bool is_paced();
  void pace(uint32_t bytes);
  uint32_t desired_gbps() const;
  uint32_t write(TxFlow& flow, const SentPacket& sent, bool ack_request, Datagram& out);

  // The way back.
  bool is_acceptable(const TxFlow* flow, const wire::Ack& ack, Nanos echoed);
  Nanos time_of(uint32_t timestamp) const;
  void on_rejection(TxFlow& flow, const wire::Ack& ack);
  void hold_requests(TxFlow& flow, Nanos backoff, const OutboundMessage& offender);
  void release_requests();
  void limit_flows(uint32_t count);

  // Short messages.
  void set_aside(TxFlow& flow) const;
  void end_short_flows();
  Choice most_urgent_tag();
  TxFlow* choose_by_urgency(Lane& lane, Tag*& tag);
  TxFlow* flow_for(Lane& lane, const Tag& tag);
  TxFlow* flow_within_grant(Lane& lane);
  // Fewer packets are outstanding. A grant spans the flows, so any lane may now have room.
  void on_room_in_grant() {
    if (profile_.shortest_first && tags_.any_ready()) wake();
  }
  void on_short_feedback(TxFlow& flow, const Feedback& feedback);

  // Silence.
  void watch(const TxFlow& flow);
  void on_timer();
  void on_flow_timer(TxFlow& flow);
  void force_timeout(TxFlow& flow);
  Nanos own_deadline() const;
  bool is_waiting() const { return outstanding_ > 0 || qp_.reads > 0 || awaits_turn(); }
  Nanos host_heard_at() const;
  void probe_peer();
  void on_peer_probe_answered(const wire::Echo& echo);
  void probe_flow(TxFlow& flow);
  void on_lanes_changed();
  void refill(Lane& lane);
  void probe_lanes();
  void send_lane_probe(Lane& lane);
  void measure_unloaded_rtt(const TxFlow& flow) override;
  void send_echo(const Lane& lane, uint32_t dscp, uint16_t identifier, uint8_t tag = 0);

  TagSet& tags_;
  TagOwner& qp_;
  EngineContext& context_;
  const Profile& profile_;
  const uint32_t local_qp_;
  const uint32_t remote_qp_;
  const uint8_t data_dscp_;
  const Nanos connected_at_ = context_.now;
  PeerHost& host_;
  LaneSet lanes_;
  std::vector<TxFlow*> flows_;  // Grows as flows are first used.
  uint32_t flow_limit_;
  uint32_t short_flows_;  // Those below this are for short messages. A multiple of the lanes.
  uint32_t flows_tried_;  // Every other flow below this has had some window.
  Window window_;
  Recovery recovery_;
  PeerWatch peer_watch_;

  uint32_t outstanding_ = 0;  // Over all flows.
  uint64_t sent_bytes_ = 0;
  uint8_t passed_over_ = 0;     // Packets since the tag that has waited longest sent one.
  bool requests_held_ = false;  // By an HRNR.
  uint8_t peer_probes_ = 0;     // Counts them, so that they take the lanes in turn.
  Nanos next_send_at_{};
  Nanos lane_probe_interval_{};  // Zero while no lane is suspect.
  Nanos next_lane_probe_at_{};

  Timer timer_ = Timer::calling<&Sender::on_timer>(this);  // No later than any flow's deadline.
  Timer pace_timer_ = Timer::calling<&Sender::wake>(this);
  Timer hold_timer_ = Timer::calling<&Sender::release_requests>(this);
};

}  // namespace braid
