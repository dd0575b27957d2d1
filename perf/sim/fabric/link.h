#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include "perf/sim/event_queue.h"
#include "perf/sim/fabric/framing.h"
#include "perf/sim/random.h"
#include "perf/sim/scenario.h"
#include "transport/base/pool.h"

namespace braid::sim {

inline constexpr size_t kPriorities = 8;

/// A frame with no payload in it: only what switches look at, and the transport's headers.
struct alignas(64) Packet {
  Packet* next;  // In a queue.
  uint32_t from;
  uint32_t to;
  uint32_t wire_bytes;     // Framing included.
  uint32_t deepest_bytes;  // The longest queue that it has joined.
  uint16_t source_port;
  uint8_t priority;  // The highest goes first.
  bool is_data;
  bool marked;
  std::array<uint8_t, wire::kMaxAckBytes> headers;
};

/// Where a link is, in the order that a packet meets them.
enum class Hop : uint8_t { kHostUp, kLeafUp, kSpineUp, kCoreDown, kSpineDown, kLastHop };
inline constexpr size_t kHops = 6;

/// What the links have counted since this was last cleared.
struct LinkStatistics {
  static constexpr size_t kDepthBuckets = 4096;

  uint64_t overflowed = 0;
  uint64_t lost = 0;
  uint64_t marked = 0;
  /// Data packets that reached their last hop, by the longest queue on their way.
  std::vector<uint64_t> depth_counts = std::vector<uint64_t>(kDepthBuckets + 1);
};

/// What all the links and switches of a fabric share.
struct Medium {
  Medium(const FabricSpec& fabric, uint64_t seed, EventQueue& queue)
      : spec(fabric),
        events(queue),
        random(seed, Purpose::kFabric),
        delay(link_delay(fabric)),
        depth_shift(std::bit_width((fabric.buffer_bytes - 1) / LinkStatistics::kDepthBuckets)) {}

  const FabricSpec& spec;
  EventQueue& events;
  Random random;
  const Picos delay;
  const int depth_shift;  // From bytes to a bucket of LinkStatistics::depth_counts.
  Pool<Packet> packets;
  LinkStatistics statistics;
  std::array<uint64_t, kHops> deepest_bytes{};  // Since the last sample.
  bool any_link_down = false;
};

/// One direction of a cable, with the output queue in front of it: a buffer that eight priorities
/// share, which drops what does not fit and marks packets as they leave.
class Link final : private Actor {
 public:
  /// What faults change.
  struct Condition {
    double gbps = 0;
    double data_loss = 0;
    double ack_loss = 0;
    bool up = true;
  };

  Link(Medium& medium, Hop hop);

  /// Packets arrive there, once their last bit has.
  void connect(Actor& far_end) { far_end_ = &far_end; }

  const Condition& condition() const { return condition_; }
  Condition healthy() const;
  void set_condition(const Condition& condition);

  /// Nothing when no data, or no acknowledgment, can cross.
  double useful_gbps() const;

  /// A host waits for this before it sends, so that its packets are built as late as can be.
  Nanos free_at() const { return std::chrono::ceil<Nanos>(free_at_); }

  void send(Packet* packet);

 private:
  struct Queue {
    Packet* first = nullptr;
    Packet* last = nullptr;
    uint64_t bytes = 0;
  };

  void act(Packet* none) override;
  void transmit(Packet* packet);
  bool should_mark(uint64_t queued_bytes);

  Medium& medium_;
  Actor* far_end_ = nullptr;
  Picos free_at_{};
  double picos_per_byte_ = 0;
  uint32_t queued_bytes_ = 0;
  uint8_t waiting_ = 0;  // A bit for each queue with packets. While any is set, an event is due.
  Hop hop_;
  bool faulty_ = false;
  Condition condition_;
  std::array<Queue, kPriorities> queues_;
};

}  // namespace braid::sim
