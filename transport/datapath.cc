#include "transport/datapath.h"

#include <cassert>
#include <stdexcept>

#include "transport/copy/spill.h"

namespace braid {
namespace {

EngineSettings under(const Framing& framing, EngineSettings settings) {
  if (framing.overhead_bytes() > wire::kMaxFramingBytes) {
    throw std::length_error("the framing adds more than wire::kMaxFramingBytes");
  }
  settings.framing_bytes = framing.overhead_bytes();
  settings.has_ip_header = framing.has_ip_header();
  return settings;
}

}  // namespace

Datapath::Datapath(const EngineSettings& settings, std::unique_ptr<Framing> framing)
    : framing_(std::move(framing)),
      icrc_(settings.ud_address),
      engine_(under(*framing_, settings)),
      planes_(settings.plane_gbps.size()) {}

void Datapath::receive(uint8_t plane, std::span<Datagram> burst) {
  assert(burst.size() <= Engine::kMaxBurst);
  engine_.begin_burst(plane);
  for (Datagram& packet : burst) {
    const uint8_t* upcoming = &packet != &burst.back() ? std::next(&packet)->data : nullptr;
    if (!open(plane, packet, upcoming) || !engine_.accept(packet)) spent(plane).push_back(packet);
  }
  engine_.end_burst();
  poll();
}

// The ICRC covers the receiver's address, so it cannot be checked on a plane that has no UD.
inline bool Datapath::open(uint8_t plane, Datagram& packet, const uint8_t* upcoming) {
  if (plane != UdService::kPlane && packet.envelope.service == Service::kRoce) {
    ++engine_.counters().rx_ud_unknown_qp;
    return false;
  }
  return framing_of(packet).open(packet, upcoming, engine_.counters());
}

size_t Datapath::transmit(uint8_t plane, std::span<Datagram> buffers) {
  const size_t taken = engine_.plan(plane, buffers);
  poll();
  return taken;
}

bool Datapath::poll() {
  bool any = false;
  BatchQueue* next = engine_.batch_pool().busy.front();
  while (BatchQueue* queue = next) {
    next = queue->busy_link.next();
    any |= advance(*queue);
  }
  while (engine_.batch_pool().is_overfull()) spill_oldest();
  engine_.settle();
  return any;
}

// A spilled batch to transmit retires only once it has buffers again. Its packets thus keep their
// order, and go on counting against their client's limit.
inline bool Datapath::advance(BatchQueue& queue) {
  queue.run_copies();
  if (Batch* late = queue.take_late_batch()) Engine::on_late(*late);
  bool any = false;
  for (; Batch* batch = queue.finished_batch(); queue.pop(engine_.now())) {
    if (batch->unbuffered > 0 && !queue.is_abandoned()) {
      engine_.await_buffers(*batch);
      break;
    }
    retire(*batch);
    any = true;
  }
  if (!queue.is_idle() && queue.check_for_stall(engine_.now())) ++engine_.counters().client_stalls;
  return any;
}

void Datapath::spill_oldest() {
  BatchPool& pool = engine_.batch_pool();
  Batch& batch = *pool.late.pop_front();
  pool.buffers -= batch.buffers;
  engine_.counters().spilled_packets += batch.buffers;
  spill(batch, taker_of(batch));
}

void Datapath::retire(Batch& batch) {
  engine_.retire(batch);
  if (batch.direction == Batch::Direction::kTransmit) {
    batch.datagrams.resize(batch.datagrams.size() - std::exchange(batch.unbuffered, 0));
    for (Datagram& packet : batch.datagrams) {
      if (packet.data != nullptr) framing_of(packet).seal(packet);
    }
  }
  std::vector<Datagram>& taker = taker_of(batch);
  if (taker.empty()) {
    taker.swap(batch.datagrams);
  } else {
    taker.insert(taker.end(), batch.datagrams.begin(), batch.datagrams.end());
  }
}

}  // namespace braid
