// Faults for the packets of single QPs, which leave all other traffic alone.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <random>

#include "braid/verbs.h"
#include "transport/base/time.h"
#include "transport/wire/datagram.h"

namespace braid {

/// Gilbert's two-state model: a packet is lost with one probability after a delivered packet, and
/// with another after a lost one.
class LossModel {
 public:
  /// Loses `fraction` of all packets, in runs of `mean_burst` on average. Runs are never shorter
  /// than chance makes them, so a `mean_burst` of 1 or less gives independent losses.
  void configure(double fraction, double mean_burst);

  bool lost_last() const { return lost_last_; }

  /// Decides the next packet's fate from 64 random bits.
  bool loses(uint64_t random) {
    return lost_last_ = random >> 11 < (lost_last_ ? after_loss_ : after_delivery_);
  }

 private:
  // Probabilities, in units of 2^-53.
  uint64_t after_delivery_ = 0;
  uint64_t after_loss_ = 0;
  bool lost_last_ = false;
};

class QpFaultTable;

/// What happens to the packets that arrive for one QP, for as long as this lives.
class QpFaults {
 public:
  QpFaults(QpFaultTable& table, uint32_t qp_number);
  QpFaults(const QpFaults&) = delete;
  QpFaults& operator=(const QpFaults&) = delete;
  ~QpFaults();

  /// The counts go on.
  void configure(const braid_qp_faults& faults);
  Nanos delay() const { return delay_; }

  /// Counts a packet, and returns whether it is lost.
  bool loses() {
    const bool in_burst = loss_.lost_last();
    ++counts.packets;
    if (!loss_.loses(random_())) return false;
    ++counts.dropped;
    counts.bursts += in_burst ? 0 : 1;
    return true;
  }

  braid_fault_counts counts{};

 private:
  QpFaultTable& table_;
  const uint32_t qp_number_;
  LossModel loss_;
  Nanos delay_{};
  std::mt19937_64 random_;
};

/// The QPs of one worker that have faults.
class QpFaultTable {
 public:
  bool empty() const { return by_qp_.empty(); }

  /// Those of the MetaRoCE packet's destination QP, or null.
  QpFaults* find(const Datagram& datagram) const;

 private:
  friend class QpFaults;

  absl::flat_hash_map<uint32_t, QpFaults*> by_qp_;
};

}  // namespace braid
