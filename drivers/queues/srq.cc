#include "drivers/queues/srq.h"

namespace braid::device {

Srq::Srq(uint32_t handle, Engine& engine, Pd& pd, RingMemory memory, const ibv_qp_cap& capacity,
         const ClientContext& client)
    : handle_(handle),
      pd_(pd),
      memory_(std::move(memory)),
      capacity_(capacity),
      layout_(capacity),
      client_(client),
      receives_(engine.receive_pool(), pd.id, *this) {}

void Srq::take_work() {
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

void Srq::arm(uint32_t limit) {
  require_within("srq_limit", limit, 0, capacity_.max_recv_wr);
  receives_.limit = limit;
}

ibv_srq_attr Srq::query() const {
  return {capacity_.max_recv_wr, capacity_.max_recv_sge, receives_.limit};
}

}  // namespace braid::device
