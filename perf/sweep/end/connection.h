// The verbs objects of one end.
#pragma once

#include <braid/verbs.h>

#include <functional>
#include <memory>
#include <string>

#include "perf/sweep/link.h"

namespace braid::sweep {

template <class T>
using Owned = std::unique_ptr<T, int (*)(T*)>;

/// An open device.
struct Adapter {
  /// The first, if `name` is empty.
  explicit Adapter(const std::string& name);

  Json describe() const;

  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
  ibv_gid gid{};
  ibv_mtu mtu = IBV_MTU_256;
};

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
  std::unique_ptr<uint8_t, std::function<void(uint8_t*)>> memory_;
  Owned<ibv_mr> region_;
  Owned<ibv_cq> cq_;
  Owned<ibv_qp> qp_;
};

/// For the verbs that return an errno.
void require_success(int error, const char* call);

}  // namespace braid::sweep
