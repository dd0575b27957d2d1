// A packet that arrives on another worker's queue is passed to its QP's worker, in its buffer.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "drivers/port/port.h"
#include "drivers/worker/wakeup.h"

namespace braid::device {

/// Carries datagrams from one thread to one other. Neither ever waits.
class HandoffRing {
 public:
  /// `capacity` is a power of two.
  explicit HandoffRing(uint32_t capacity) : slots_(capacity), mask_(capacity - 1) {}

  /// False when the ring is full. The consumer sees nothing until `publish`.
  bool push(const Datagram& datagram) {
    if (pushed_ - taken_as_seen_ > mask_) {
      taken_as_seen_ = taken_.load(std::memory_order_acquire);
      if (pushed_ - taken_as_seen_ > mask_) return false;
    }
    slots_[pushed_++ & mask_] = datagram;
    return true;
  }
  void publish() { published_.store(pushed_, std::memory_order_release); }

  /// Fills `room` with the oldest datagrams, and returns their count.
  size_t take(std::span<Datagram> room) {
    const uint32_t first = taken_.load(std::memory_order_relaxed);
    const uint32_t count =
        std::min<size_t>(published_.load(std::memory_order_acquire) - first, room.size());
    if (count == 0) return 0;
    for (uint32_t index = 0; index < count; ++index) room[index] = slots_[(first + index) & mask_];
    taken_.store(first + count, std::memory_order_release);
    return count;
  }

 private:
  std::vector<Datagram> slots_;
  const uint32_t mask_;
  alignas(channel::kCacheLine) uint32_t pushed_ = 0;  // This line is the producer's alone.
  uint32_t taken_as_seen_ = 0;
  alignas(channel::kCacheLine) std::atomic<uint32_t> published_ = 0;
  alignas(channel::kCacheLine) std::atomic<uint32_t> taken_ = 0;
};

/// One plane's rings, from each worker to each of the others. The rings that leave one worker
/// together hold at most Port::kMaxHeld datagrams.
class HandoffMesh {
 public:
  explicit HandoffMesh(uint32_t workers);

  HandoffRing& between(uint32_t from, uint32_t to) { return rings_[from * workers_ + to]; }

 private:
  const uint32_t workers_;
  std::deque<HandoffRing> rings_;
};

struct HandoffCounters {
  uint64_t handed_off = 0;
  uint64_t taken_in = 0;
  uint64_t dropped = 0;  // Because the owner's ring was full.
};

/// One worker's end of a mesh.
class Handoff {
 public:
  /// `wakeups` has one for each worker, and there are at least two workers.
  Handoff(HandoffMesh& mesh, std::span<Wakeup> wakeups, uint32_t worker, Port& queue,
          HandoffCounters& counters);

  /// `burst` begins with `arrived` datagrams. Hands off those for other workers, appends those that
  /// other workers have handed to this one, and returns the burst's new length.
  size_t exchange(std::span<Datagram> burst, size_t arrived);

 private:
  size_t pass_on(std::span<Datagram> arrived);
  size_t take_in(std::span<Datagram> room);

  const std::span<Wakeup> wakeups_;
  const uint32_t worker_;
  Port& queue_;
  HandoffCounters& counters_;
  std::array<uint8_t, 256> owners_{};   // By the low byte of a QP's number.
  std::vector<HandoffRing*> outbound_;  // By worker.
  std::vector<HandoffRing*> inbound_;
  size_t turn_ = 0;  // The inbound ring that was read last.
};

}  // namespace braid::device
