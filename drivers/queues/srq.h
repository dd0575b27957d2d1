#pragma once

#include <cstdint>

#include "drivers/common/owner_thread.h"
#include "drivers/common/pd.h"
#include "drivers/common/ring_arena.h"
#include "drivers/queues/events.h"
#include "drivers/queues/ring_reader.h"
#include "transport/engine.h"

namespace braid::device {

/// The daemon's end of an `ibv_srq`.
class Srq final : public RefCounted, private SharedReceiveQueue::Listener {
 public:
  Srq(uint32_t handle, Engine& engine, Pd& pd, RingMemory memory, const ibv_qp_cap& capacity,
      const ClientContext& client);

  uint32_t handle() const { return handle_; }
  uint32_t worker() const { return client_.worker; }
  SharedReceiveQueue& receives() { return receives_; }

  void take_work();

  /// Frees the ring's slot for a receive that is about to complete.
  void retire() { header().receives_retired.store(++position_.retired, std::memory_order_release); }

  void arm(uint32_t limit);
  ibv_srq_attr query() const;

  /// The pages of the ring, for the caller to free off the worker's thread.
  RingMemory take_memory() { return std::move(memory_); }

 private:
  channel::QueueHeader& header() const { return memory_.as<channel::QueueHeader>(); }

  void on_limit_reached() override { client_.events.raise({IBV_EVENT_SRQ_LIMIT_REACHED, handle_}); }
  void on_receive_wanted(bool wanted) override { header().receive_wanted.store(wanted ? 1 : 0); }

  const OwnerThread thread_;
  const uint32_t handle_;
  const Ref<Pd> pd_;
  RingMemory memory_;
  const ibv_qp_cap capacity_;
  const channel::QueueLayout layout_;
  const ClientContext& client_;
  SharedReceiveQueue receives_;
  RingPosition position_;
  bool overrun_ = false;  // Nothing more is taken from the ring.
};

}  // namespace braid::device
