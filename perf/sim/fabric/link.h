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

/// The one that PFC pauses, where it is on.
inline constexpr uint8_t kLosslessPriority = 3;

/// A frame with no payload in it: only what switches look at, and the transport's headers.
struct alignas(64) Packet {
  Packet* next;  // In a queue.
  uint32_t from;
  uint32_t to;
  uint32_t deepest_bytes;  // The longest queue that it has joined.
  uint32_t ingress;        // The link that it last crossed, in Medium::links.
  uint16_t wire_bytes;     // Framing included.
  uint16_t source_port;
  uint8_t priority;  // The highest goes first.
  bool is_data;
  bool marked;
  std::array<uint8_t, wire::kMaxAckBytes> headers;
};

static_assert(sizeof(Packet) == 128);

/// Where a link is, in the order that a packet meets them.
enum class Hop : uint8_t { kHostUp, kLeafUp, kSpineUp, kCoreDown, kSpineDown, kLastHop };
inline constexpr size_t kHops = 6;

/// What the links have counted since this was last cleared.
struct LinkStatistics {
  static constexpr size_t kDepthBuckets = 4096;

  /// The last bucket also holds whatever is longer.
  using Depths = std::vector<uint64_t>;

  uint64_t overflowed = 0;
  uint64_t lost = 0;
  uint64_t marked = 0;
  uint64_t pauses = 0;
  uint64_t host_pauses = 0;  // Those of them that reached a host.
  /// Data packets that reached their last hop, by the longest queue on their way.
  Depths depth_counts = Depths(kDepthBuckets + 1);
  /// For each Hop, the data packets that came to it, by the queue that they found.
  std::vector<Depths> hop_depth_counts = std::vector(kHops, depth_counts);
};

class Link;

/// What all the links and switches of a fabric share.
struct Medium {
  Medium(const FabricSpec& fabric, uint64_t seed, EventQueue& queue)
      : spec(fabric),
        events(queue),
        random(seed, Purpose::kFabric),
        delay(link_delay(fabric)),
        depth_shift(std::bit_width((fabric.buffer_bytes - 1) / LinkStatistics::kDepthBuckets) +
                    (fabric.pause_bytes > 0 ? kSharedBufferShift : 0)) {}

  /// Under PFC, one queue can take the buffers of many ports.
  static constexpr int kSharedBufferShift = 4;

  const FabricSpec& spec;
  EventQueue& events;
  Random random;
  const Picos delay;
  const int depth_shift;  // From bytes to a bucket of LinkStatistics::depth_counts.
  std::vector<Link*> links;
  Pool<Packet> packets;
  LinkStatistics statistics;
  std::array<uint64_t, kHops> deepest_bytes{};  // Since the last sample.
  bool any_link_down = false;
};

/// One direction of a cable, with the output queue in front of it: a buffer that eight priorities
/// share, which drops what does not fit and marks packets as they leave.
///
/// Under PFC a switch's memory is the same, but a lossless packet is charged to the port that it
/// came in by. A port that holds too much pauses the link into it, whatever that link's packets are
/// bound for.
class Link final : private Actor {
 public:
  /// What faults change.
  struct Condition {
    double gbps = 0;
    double data_loss = 0;
    double ack_loss = 0;
    Burst burst;
    bool up = true;
  };

  Link(Medium& medium, Hop hop);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  /// Packets arrive there, once their last bit has.
  void connect(Actor& far_end) { far_end_ = &far_end; }

  const Condition& condition() const { return condition_; }
  Condition healthy() const;
  void set_condition(const Condition& condition);

  /// Nothing when no data, or no acknowledgment, can cross.
  double useful_gbps() const;

  /// A host waits for this before it sends, so that its packets are built as late as can be.
  Nanos free_at() const { return std::chrono::ceil<Nanos>(free_at_); }

  bool is_idle() const { return sendable() == 0 && free_at_ <= medium_.events.now(); }
  bool is_paused() const { return paused_ != 0; }

  /// `sender` gets an event with no packet whenever a pause ends.
  void tell_on_resume(Actor& sender) { sender_ = &sender; }

  void send(Packet* packet);

 private:
  struct Queue {
    Packet* first = nullptr;
    Packet* last = nullptr;
    uint64_t bytes = 0;
  };

  uint8_t sendable() const { return waiting_ & ~paused_; }
  bool is_lossless(const Packet& packet) const;
  void count_depth(Packet& packet);
  bool admit(const Packet& packet);
  void release(const Packet& packet);
  void send_pause_frame();
  void on_pause_frame();
  void serve_later();
  void act(Packet* none) override;
  void transmit(Packet* packet);
  bool should_lose(const Packet& packet);
  bool should_mark(uint64_t queued_bytes);

  Medium& medium_;
  Actor* far_end_ = nullptr;
  Picos free_at_{};
  double picos_per_byte_ = 0;
  uint64_t queued_bytes_ = 0;
  uint8_t waiting_ = 0;  // A bit for each queue with packets.
  uint8_t paused_ = 0;   // The same, for those that may not send.
  bool event_due_ = false;
  Hop hop_;
  bool faulty_ = false;
  Condition condition_;
  std::array<Queue, kPriorities> queues_;

  // PFC.
  uint32_t index_;
  uint64_t held_bytes_ = 0;  // Of what crossed this link and waits in the switch at its end.
  bool pause_asked_ =
      false;  // By that switch. Its frames alternate, and each takes a link's delay.
  Alarm<Link, &Link::on_pause_frame> pause_frame_{this};
  Actor* sender_ = nullptr;

  // Acknowledgments share the bursts of the data, unless they are lost at another rate.
  LossModel data_loss_;
  LossModel ack_loss_;
};

}  // namespace braid::sim
