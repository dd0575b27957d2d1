// Faults for the packets of single QPs, which leave all other traffic alone.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <random>

#include "braid/verbs.h"
#include "drivers/port/faults/loss_model.h"
#include "transport/base/time.h"
#include "transport/wire/codec.h"
#include "transport/wire/datagram.h"

namespace braid {

class QpFaults;

inline Burst burst_of(const braid_qp_faults& faults) {
  return {Nanos(faults.mean_burst_ns), faults.mean_burst};
}

/// The QPs of one worker that have faults.
class QpFaultTable {
 public:
  bool empty() const { return by_qp_.empty(); }

  /// Returns the faults of a MetaRoCE packet's destination QP, or null.
  QpFaults* find(const Datagram& datagram) const {
    if (datagram.envelope.service != Service::kMetaRoce) return nullptr;
    if (datagram.size < sizeof(wire::BaseHeader)) return nullptr;
    const auto found = by_qp_.find(wire::decode_connection(datagram.bytes()).destination_qp);
    return found != by_qp_.end() ? found->second : nullptr;
  }

 private:
  friend class QpFaults;

  absl::flat_hash_map<uint32_t, QpFaults*> by_qp_;
};

/// The faults injected into one QP's arriving packets. It is in the table while it exists.
class QpFaults {
 public:
  QpFaults(QpFaultTable& table, uint32_t qp_number) : table_(table), qp_number_(qp_number) {
    table_.by_qp_[qp_number_] = this;
  }
  QpFaults(const QpFaults&) = delete;
  QpFaults& operator=(const QpFaults&) = delete;
  ~QpFaults() { table_.by_qp_.erase(qp_number_); }

  /// Does not reset `counts`.
  void configure(const braid_qp_faults& faults) {
    loss_.configure(faults.loss, burst_of(faults));
    delay_ = Nanos(faults.delay_ns);
    reorder_ = faults.reorder;
    random_.seed(faults.seed);
  }

  Nanos delay() const { return delay_; }

  /// Counts a packet, and returns whether it is lost.
  bool loses(Nanos now) {
    const bool in_burst = loss_.lost_last();
    ++counts.packets;
    if (!loss_.loses(now, random_())) return false;
    ++counts.dropped;
    counts.bursts += in_burst ? 0 : 1;
    return true;
  }

  /// Returns whether a packet that was not lost is held back, and counts it if so.
  bool reorders() {
    if (reorder_ == 0 || !std::bernoulli_distribution(reorder_)(random_)) return false;
    ++counts.reordered;
    return true;
  }

  braid_fault_counts counts{};

 private:
  QpFaultTable& table_;
  const uint32_t qp_number_;
  LossModel loss_;
  Nanos delay_{};
  double reorder_ = 0;
  std::mt19937_64 random_;
};

}  // namespace braid
