#include "drivers/worker/handoff.h"

#include <bit>

namespace braid::device {

static_assert(channel::kMaxWorkers <= 32, "a set of workers is one word");

HandoffMesh::HandoffMesh(uint32_t workers) : workers_(workers) {
  for (uint32_t from = 0; from < workers; ++from) {
    for (uint32_t to = 0; to < workers; ++to) {
      rings_.emplace_back(from == to ? 1 : std::bit_floor(Port::kMaxHeld / (workers - 1)));
    }
  }
}

Handoff::Handoff(HandoffMesh& mesh, std::span<Wakeup> wakeups, uint32_t worker, Port& queue,
                 HandoffCounters& counters)
    : wakeups_(wakeups), worker_(worker), queue_(queue), counters_(counters) {
  for (size_t low = 0; low < owners_.size(); ++low)
    owners_[low] = steered_queue(low, wakeups.size());
  for (uint32_t other = 0; other < wakeups.size(); ++other) {
    outbound_.push_back(&mesh.between(worker, other));
    if (other != worker) inbound_.push_back(&mesh.between(other, worker));
  }
}

size_t Handoff::exchange(std::span<Datagram> burst, size_t arrived) {
  const size_t kept = arrived > 0 ? pass_on(burst.first(arrived)) : 0;
  return kept + take_in(burst.subspan(kept));
}

// The packets have not been checked yet. Whichever engine gets a damaged packet discards it.
size_t Handoff::pass_on(std::span<Datagram> arrived) {
  size_t kept = 0;
  uint32_t receivers = 0;
  for (const Datagram& datagram : arrived) {
    const uint32_t owner =
        datagram.size > kSteeringByte ? owners_[datagram.data[kSteeringByte]] : worker_;
    if (owner == worker_) {
      arrived[kept++] = datagram;
    } else if (outbound_[owner]->push(datagram)) {
      ++counters_.handed_off;
      receivers |= 1U << owner;
    } else {
      ++counters_.dropped;
      queue_.release({&datagram, 1});
    }
  }
  if (receivers == 0) return kept;

  for (uint32_t left = receivers; left != 0; left &= left - 1) {
    outbound_[std::countr_zero(left)]->publish();
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (uint32_t left = receivers; left != 0; left &= left - 1) {
    wakeups_[std::countr_zero(left)].wake_if_asleep();
  }
  return kept;
}

// Begins after the ring that last filled the burst, so that no ring can starve another.
size_t Handoff::take_in(std::span<Datagram> room) {
  size_t count = 0;
  for (size_t left = inbound_.size(); left > 0 && count < room.size(); --left) {
    if (++turn_ == inbound_.size()) turn_ = 0;
    count += inbound_[turn_]->take(room.subspan(count));
  }
  for (const Datagram& datagram : room.first(count)) __builtin_prefetch(datagram.data);
  counters_.taken_in += count;
  return count;
}

}  // namespace braid::device
