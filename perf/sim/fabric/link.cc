#include "perf/sim/fabric/link.h"

#include <algorithm>

namespace braid::sim {

Link::Link(Medium& medium, Hop hop) : medium_(medium), hop_(hop), index_(medium.links.size()) {
  medium.links.push_back(this);
  set_condition(healthy());
}

Link::Condition Link::healthy() const {
  const bool at_host = hop_ == Hop::kHostUp || hop_ == Hop::kLastHop;
  return {.gbps = at_host ? medium_.spec.host_gbps : medium_.spec.uplink_gbps};
}

void Link::set_condition(const Condition& condition) {
  condition_ = condition;
  data_loss_.configure(condition.data_loss, condition.burst);
  ack_loss_.configure(condition.ack_loss, condition.burst);
  picos_per_byte_ = 8000 / condition.gbps;
  faulty_ = !condition.up || condition.data_loss > 0 || condition.ack_loss > 0;
}

double Link::useful_gbps() const {
  return condition_.up && condition_.data_loss < 1 && condition_.ack_loss < 1 ? condition_.gbps : 0;
}

void Link::count_depth(Packet& packet) {
  const auto bucket = [&](uint64_t bytes) {
    return std::min<size_t>(bytes >> medium_.depth_shift, LinkStatistics::kDepthBuckets);
  };
  const auto hop = static_cast<size_t>(hop_);
  packet.deepest_bytes = std::clamp<uint64_t>(queued_bytes_, packet.deepest_bytes, UINT32_MAX);
  ++medium_.statistics.hop_depth_counts[hop][bucket(queued_bytes_)];
  if (hop_ == Hop::kLastHop) ++medium_.statistics.depth_counts[bucket(packet.deepest_bytes)];
  medium_.deepest_bytes[hop] = std::max(medium_.deepest_bytes[hop], queued_bytes_);
}

bool Link::is_lossless(const Packet& packet) const {
  return medium_.spec.pause_bytes > 0 && packet.priority == kLosslessPriority &&
         hop_ != Hop::kHostUp;
}

bool Link::admit(const Packet& packet) {
  const FabricSpec& spec = medium_.spec;
  if (!is_lossless(packet)) {
    const uint64_t elsewhere = spec.pause_bytes > 0 ? queues_[kLosslessPriority].bytes : 0;
    return queued_bytes_ - elsewhere + packet.wire_bytes <= spec.buffer_bytes;
  }
  Link& ingress = *medium_.links[packet.ingress];
  if (ingress.held_bytes_ + packet.wire_bytes > spec.buffer_bytes) return false;
  ingress.held_bytes_ += packet.wire_bytes;
  if (ingress.held_bytes_ >= spec.pause_bytes && !std::exchange(ingress.pause_asked_, true)) {
    ++medium_.statistics.pauses;
    if (ingress.hop_ == Hop::kHostUp) ++medium_.statistics.host_pauses;
    ingress.send_pause_frame();
  }
  return true;
}

// The link resumes two packets below where it paused, or when nothing is held.
void Link::release(const Packet& packet) {
  Link& ingress = *medium_.links[packet.ingress];
  ingress.held_bytes_ -= packet.wire_bytes;
  if (!ingress.pause_asked_) return;
  if (ingress.held_bytes_ > 0 &&
      ingress.held_bytes_ + 2 * medium_.spec.mtu > medium_.spec.pause_bytes) {
    return;
  }
  ingress.pause_asked_ = false;
  ingress.send_pause_frame();
}

void Link::send_pause_frame() {
  medium_.events.schedule(medium_.events.now() + std::chrono::ceil<Nanos>(medium_.delay),
                          pause_frame_);
}

void Link::on_pause_frame() {
  paused_ ^= 1U << kLosslessPriority;
  serve_later();
  if (!is_paused() && sender_ != nullptr) sender_->act(nullptr);
}

void Link::serve_later() {
  if (sendable() != 0 && !std::exchange(event_due_, true))
    medium_.events.schedule(free_at(), *this);
}

void Link::send(Packet* packet) {
  if (packet->is_data) count_depth(*packet);
  if (is_idle() && (paused_ >> packet->priority & 1) == 0) {
    transmit(packet);
    return;
  }
  if (!admit(*packet)) {
    ++medium_.statistics.overflowed;
    medium_.packets.release(packet);
    return;
  }

  Queue& queue = queues_[packet->priority];
  packet->next = nullptr;
  (queue.first != nullptr ? queue.last->next : queue.first) = packet;
  queue.last = packet;
  queue.bytes += packet->wire_bytes;
  queued_bytes_ += packet->wire_bytes;
  waiting_ |= 1U << packet->priority;
  serve_later();
}

void Link::act(Packet* /*none*/) {
  event_due_ = false;
  if (sendable() == 0) return;
  Queue& queue = queues_[std::bit_width(sendable()) - 1];
  Packet* packet = std::exchange(queue.first, queue.first->next);
  queue.bytes -= packet->wire_bytes;
  queued_bytes_ -= packet->wire_bytes;
  if (queue.first == nullptr) waiting_ &= ~(1U << packet->priority);
  if (packet->is_data && !packet->marked && should_mark(queue.bytes)) {
    packet->marked = true;
    ++medium_.statistics.marked;
  }
  if (is_lossless(*packet)) release(*packet);
  transmit(packet);
  serve_later();
}

bool Link::should_mark(uint64_t queued_bytes) {
  const std::optional<EcnRamp>& ramp = medium_.spec.ecn;
  if (!ramp || queued_bytes <= ramp->from_bytes) return false;
  if (queued_bytes > ramp->to_bytes) return true;
  return medium_.random.chance(ramp->probability *
                               static_cast<double>(queued_bytes - ramp->from_bytes) /
                               static_cast<double>(ramp->to_bytes - ramp->from_bytes));
}

bool Link::should_lose(const Packet& packet) {
  const bool as_data = packet.is_data || condition_.ack_loss == condition_.data_loss;
  return (as_data ? data_loss_ : ack_loss_).loses(medium_.events.now(), medium_.random.next());
}

void Link::transmit(Packet* packet) {
  // The clock's rounding must not leave a gap between packets that were back to back.
  const Picos now = medium_.events.now();
  if (now - free_at_ >= 1ns) free_at_ = now;
  free_at_ += Picos(static_cast<int64_t>(packet->wire_bytes * picos_per_byte_));

  packet->ingress = index_;
  if (faulty_ && (!condition_.up || should_lose(*packet))) {
    ++medium_.statistics.lost;
    medium_.packets.release(packet);
    return;
  }
  medium_.events.schedule(std::chrono::floor<Nanos>(free_at_ + medium_.delay + Picos(500)),
                          *far_end_, packet);
}

}  // namespace braid::sim
