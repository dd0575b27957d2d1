// The verbs objects of one end.
#pragma once

#include "perf/sweep/end/adapter.h"

namespace braid::sweep {

/// A QP with a trial's faults, its CQ and its registered memory.
class Connection {
 public:
  static constexpr uint32_t kInlineBytes = 256;

  /// Each queue has room for `depth` requests.
  Connection(const Adapter& adapter, const Trial& trial, uint32_t depth, size_t memory_bytes);

  Json address() const;
  void join(const Json& address);

  /// What this end has counted, and how the QP sent.
  Json report() const;

  ibv_qp* qp() const { return qp_.get(); }
  ibv_cq* cq() const { return cq_.get(); }
  uint8_t* memory() const { return memory_.get(); }
  uint32_t mtu_bytes() const { return 128U << mtu_; }

  ibv_sge piece(size_t offset, uint32_t size) const {
    return {reinterpret_cast<uint64_t>(memory()) + offset, size, region_->lkey};
  }

  uint64_t peer_memory = 0;
  uint32_t peer_key = 0;

 private:
  void configure(const Trial& trial);

  const Adapter& adapter_;
  ibv_mtu mtu_;
  Allocation memory_;
  Owned<ibv_mr> region_;
  Owned<ibv_cq> cq_;
  Owned<ibv_qp> qp_;
};

}  // namespace braid::sweep
