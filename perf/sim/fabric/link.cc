#include "perf/sim/fabric/link.h"

#include <algorithm>

namespace braid::sim {

Link::Link(Medium& medium, Hop hop) : medium_(medium), hop_(hop) { set_condition(healthy()); }

Link::Condition Link::healthy() const {
  const bool at_host = hop_ == Hop::kHostUp || hop_ == Hop::kLastHop;
  return {.gbps = at_host ? medium_.spec.host_gbps : medium_.spec.uplink_gbps};
}

void Link::set_condition(const Condition& condition) {
  condition_ = condition;
  picos_per_byte_ = 8000 / condition.gbps;
  faulty_ = !condition.up || condition.data_loss > 0 || condition.ack_loss > 0;
}

double Link::useful_gbps() const {
  return condition_.up && condition_.data_loss < 1 && condition_.ack_loss < 1 ? condition_.gbps : 0;
}

void Link::send(Packet* packet) {
  if (packet->is_data) {
    packet->deepest_bytes = std::max(packet->deepest_bytes, queued_bytes_);
    if (hop_ == Hop::kLastHop)
      ++medium_.statistics.depth_counts[packet->deepest_bytes >> medium_.depth_shift];
    uint64_t& deepest = medium_.deepest_bytes[static_cast<size_t>(hop_)];
    deepest = std::max<uint64_t>(deepest, queued_bytes_);
  }
  if (waiting_ == 0 && free_at_ <= medium_.events.now()) {
    transmit(packet);
    return;
  }
  if (queued_bytes_ + packet->wire_bytes > medium_.spec.buffer_bytes) {
    ++medium_.statistics.overflowed;
    medium_.packets.release(packet);
    return;
  }

  if (waiting_ == 0) medium_.events.schedule(free_at(), *this);
  Queue& queue = queues_[packet->priority];
  packet->next = nullptr;
  (queue.first != nullptr ? queue.last->next : queue.first) = packet;
  queue.last = packet;
  queue.bytes += packet->wire_bytes;
  queued_bytes_ += packet->wire_bytes;
  waiting_ |= 1U << packet->priority;
}

void Link::act(Packet* /*none*/) {
  Queue& queue = queues_[std::bit_width(waiting_) - 1];
  Packet* packet = std::exchange(queue.first, queue.first->next);
  queue.bytes -= packet->wire_bytes;
  queued_bytes_ -= packet->wire_bytes;
  if (queue.first == nullptr) waiting_ &= ~(1U << packet->priority);
  if (packet->is_data && !packet->marked && should_mark(queue.bytes)) {
    packet->marked = true;
    ++medium_.statistics.marked;
  }
  transmit(packet);
  if (waiting_ != 0) medium_.events.schedule(free_at(), *this);
}

bool Link::should_mark(uint64_t queued_bytes) {
  const std::optional<EcnRamp>& ramp = medium_.spec.ecn;
  if (!ramp || queued_bytes <= ramp->from_bytes) return false;
  if (queued_bytes > ramp->to_bytes) return true;
  return medium_.random.chance(ramp->probability *
                               static_cast<double>(queued_bytes - ramp->from_bytes) /
                               static_cast<double>(ramp->to_bytes - ramp->from_bytes));
}

void Link::transmit(Packet* packet) {
  // The clock's rounding must not leave a gap between packets that were back to back.
  const Picos now = medium_.events.now();
  if (now - free_at_ >= 1ns) free_at_ = now;
  free_at_ += Picos(static_cast<int64_t>(packet->wire_bytes * picos_per_byte_));

  const double loss = packet->is_data ? condition_.data_loss : condition_.ack_loss;
  if (faulty_ && (!condition_.up || medium_.random.chance(loss))) {
    ++medium_.statistics.lost;
    medium_.packets.release(packet);
    return;
  }
  medium_.events.schedule(std::chrono::floor<Nanos>(free_at_ + medium_.delay + Picos(500)),
                          *far_end_, packet);
}

}  // namespace braid::sim
