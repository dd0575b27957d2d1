#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "transport/multipath/lane.h"

namespace braid {

/// Which of a QP's lanes may be used, and which flow belongs on which (7.5). Each `on_` call
/// returns whether the usable set changed, after which flows must be placed again.
class LaneSet {
 public:
  /// A plane that loses 30% in one direction passes this many in a row only once in 18 tries.
  static constexpr uint8_t kProbesToRecover = 8;

  /// `hash` is of the connection. It spreads different QPs' lowest flows, and their failovers, over
  /// the planes. The last two arguments are the profile's.
  LaneSet(std::span<const Path> paths, uint32_t hash, Nanos port_debounce, bool shed_lossy);

  std::span<Lane> all() { return lanes_; }
  std::span<const Lane> all() const { return lanes_; }
  uint32_t size() const { return lanes_.size(); }
  uint32_t index_of(const Lane& lane) const { return &lane - lanes_.data(); }
  uint32_t usable_count() const { return usable_count_; }
  bool has_suspects() const;

  /// Where a flow belongs while every lane works, and the lowest flow that belongs on a lane.
  Lane& home_of(uint32_t flow) {
    return lanes_[lanes_.size() == 1 ? 0 : (base_ + flow) % lanes_.size()];
  }
  uint32_t first_flow_of(const Lane& lane) const;

  /// The first usable one of: the flow's home, its present lane, a substitute.
  Lane& place(const TxFlow& flow);

  /// One bit for each of this host's planes that may transmit.
  bool on_local_planes(uint16_t ready);

  /// An acknowledgment came for a flow on `lane`, with the peer's active port set.
  bool on_acknowledgment(Lane& lane, uint16_t active_ports, const AckOutcome& outcome, Nanos now);

  /// Nothing has come back on the lane through several timeouts.
  bool on_silence(Lane& lane);

  /// A suspect lane is used again once enough echoes in a row have come back over it.
  bool on_probe_answered(Lane& lane);

 private:
  bool on_peer_ports(uint16_t active_ports, Nanos now);
  bool is_much_lossier(const Lane& lane) const;
  bool refresh();

  const Nanos port_debounce_;
  const bool shed_lossy_;
  std::vector<Lane> lanes_;
  uint32_t base_;
  uint32_t failovers_;
  uint32_t usable_count_;
  uint16_t local_ready_ = UINT16_MAX;
  uint16_t peer_ports_ = 0;  // The last active port set that was applied in full.
};

}  // namespace braid
