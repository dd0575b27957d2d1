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
      const ClientContext& client)
      : handle_(handle),
        pd_(pd),
        memory_(std::move(memory)),
        capacity_(capacity),
        layout_(capacity),
        client_(client),
        receives_(engine.receive_pool(), pd.id, *this) {}

  uint32_t handle() const { return handle_; }
  uint32_t worker() const { return client_.worker; }
  SharedReceiveQueue& receives() { return receives_; }

  void take_work() {
    assert(thread_.is_current());
    if (overrun_) return;
    const uint32_t posted = header().receives_posted.load(std::memory_order_acquire);
    overrun_ = !position_.may_advance_to(posted, capacity_.max_recv_wr);
    if (overrun_) {
      client_.events.raise({IBV_EVENT_SRQ_ERR, handle_});
      return;
    }
    for (Sges sges; position_.taken != posted; ++position_.taken) {
      const uint8_t* at = memory_.data() + layout_.receive_offset(position_.taken);
      receives_.post(read_receive(at, capacity_.max_recv_sge, sges));
    }
  }

  /// Frees the ring's slot for a receive that is about to complete.
  void retire() { header().receives_retired.store(++position_.retired, std::memory_order_release); }

  void arm(uint32_t limit) {
    require_within("srq_limit", limit, 0, capacity_.max_recv_wr);
    receives_.limit = limit;
  }

  ibv_srq_attr query() const {
    return {capacity_.max_recv_wr, capacity_.max_recv_sge, receives_.limit};
  }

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
