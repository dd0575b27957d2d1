// The verbs objects of one end.
#pragma once

#include <vector>

#include "perf/sweep/end/adapter.h"

namespace braid::sweep {

/// A trial's QPs with their faults, their one CQ, and their registered memory.
class Connection {
 public:
  static constexpr uint32_t kInlineBytes = 256;

  /// There is room for any `depth` consecutive messages.
  Connection(const Adapter& adapter, const Trial& trial, uint32_t depth, size_t memory_bytes);

  Json address() const;
  void join(const Json& address);

  /// What this end has counted, and how the QPs sent.
  Json report() const;

  /// The messages go to the QPs in turn.
  ibv_qp* qp_of(uint64_t message) const { return qps_[message % qps_.size()].get(); }
  ibv_cq* cq() const { return cq_.get(); }
  uint8_t* memory() const { return memory_.get(); }
  uint32_t mtu_bytes() const { return 128U << mtu_; }

  ibv_sge piece(size_t offset, uint32_t size) const {
    return {reinterpret_cast<uint64_t>(memory()) + offset, size, region_->lkey};
  }

  uint64_t peer_memory = 0;
  uint32_t peer_key = 0;

 private:
  void configure(ibv_qp* qp, const Point& point, uint64_t seed);

  const Adapter& adapter_;
  ibv_mtu mtu_;
  Allocation memory_;
  Owned<ibv_mr> region_;
  Owned<ibv_cq> cq_;
  std::vector<Owned<ibv_qp>> qps_;
  bool counts_faults_ = true;  // False where the daemon allows none, and none are needed.
};

}  // namespace braid::sweep
