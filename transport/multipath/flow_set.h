#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <functional>
#include <span>

#include "transport/multipath/lane.h"
#include "transport/multipath/lane_set.h"

namespace braid {

/// What the flows of all the QPs of one engine draw on.
struct FlowContext {
  EntropyCounter entropy;
  Pool<SentPacket> sent_packets;
  Pool<TxFlow> tx_flows;
};

/// A QP's transmit flows (7.3). It creates each flow on first use, lists on each lane the flows
/// that can send, and counts the packets that are outstanding on all of them.
///
/// A scheduling policy may reserve the lowest flows, which then have no part in QWND.
class FlowSet {
 public:
  /// Told that a flow on the lane has packets due or, failing that, window to spare.
  using OnReady = std::function<void(Lane&, bool has_due)>;

  FlowSet(LaneSet& lanes, uint32_t limit, uint8_t dscp, FlowContext& context, OnReady on_ready)
      : lanes_(lanes),
        limit_(limit),
        dscp_(dscp),
        context_(context),
        on_ready_(std::move(on_ready)) {}
  FlowSet(const FlowSet&) = delete;
  ~FlowSet();

  std::span<TxFlow* const> all() const { return flows_; }
  LaneSet& lanes() const { return lanes_; }
  uint32_t limit() const { return limit_; }
  uint32_t reserved() const { return reserved_; }
  uint32_t outstanding() const { return outstanding_; }
  uint8_t dscp() const { return dscp_; }

  /// Reserves the lowest flows, `per_lane` on each lane, if that leaves each lane an ordinary flow.
  void reserve(uint32_t per_lane);

  /// Ends the reservation too, if the new limit would leave a lane without an ordinary flow.
  void lower_limit(uint32_t limit);

  /// Creates the flow, and those below it, if they do not exist yet.
  TxFlow& at(uint32_t id);

  /// The lowest inactive flow, with a new source port; null when there is none.
  TxFlow* activate();

  /// Whether an ordinary flow exists that has never had any window.
  bool has_unused();

  void change_path(TxFlow& flow) { flow.source_port = context_.entropy.next(); }
  void move(TxFlow& flow, Lane& to);

  /// Lists the flow on its lane if it can send. Call this whenever the flow may have become able.
  void enlist(TxFlow& flow);

  /// The open flow that is next in the lane's rotation, or null.
  static TxFlow* next_open(Lane& lane) {
    while (!lane.open.empty() && !lane.open.front()->is_open()) delist(*lane.open.front());
    return lane.open.front();
  }

  /// Counts a new packet against the flow's place at the front of its lane. The place lasts for an
  /// MTU's worth, so that a run of small messages shares one acknowledgment.
  static void rotate(TxFlow& flow, uint32_t bytes, uint32_t mtu);

  SentPacket& send(TxFlow& flow, Fragment fragment, Nanos now) {
    ++outstanding_;
    return flow.tracker.send(fragment, now);
  }

  /// An acknowledgment has removed this many packets from the flow's tracker.
  void on_settled(TxFlow& flow, uint32_t packets);
  void abandon(TxFlow& flow, Tracker::Filter unwanted);

  /// Forces the flow's newest packet out again (4.7), or up to `packets` of its oldest (4.5).
  void probe(TxFlow& flow);
  void time_out(TxFlow& flow, uint32_t packets) const;

  /// An HRNR holds back the requests of all flows, but never the responses (4.2.2).
  /// `hold_requests` also makes the given flow's requests due, to be resent on release.
  bool requests_held() const { return requests_held_; }
  void hold_requests(TxFlow& flow);
  void release_requests();

 private:
  static void list(TxFlow& flow);
  static void delist(TxFlow& flow);

  LaneSet& lanes_;
  absl::InlinedVector<TxFlow*, 2> flows_;
  uint32_t outstanding_ = 0;  // The sum over the flows' trackers.
  uint32_t limit_;
  uint32_t reserved_ = 0;    // A multiple of the number of lanes.
  uint32_t used_below_ = 0;  // Every ordinary flow below this has had some window.
  bool requests_held_ = false;
  const uint8_t dscp_;
  FlowContext& context_;
  OnReady on_ready_;
};

}  // namespace braid
