// The memory that a client shares with the daemon. The daemon trusts none of it: it keeps its own
// copy of every size and position, and reads each entry once before checking it.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "drivers/channel/protocol.h"

namespace braid::channel {

inline constexpr size_t kCacheLine = 64;

/// Tells one worker which of a client's queues have new WQEs, so that idle ones cost nothing.
///
/// The client publishes its WQEs, rings, and then reads `worker`. The worker changes `worker`, and
/// then collects once more. Both fence in between, so at least one sees the other.
struct Doorbell {
  /// Whether the client must write to the worker's eventfd after it has rung.
  enum class Worker : uint32_t {
    kAwake,        // No.
    kAsleep,       // If the work cannot wait for the next packet. The writer sets kAwake.
    kNotWatching,  // Always. Only the worker changes this value.
  };

  static constexpr uint32_t kFirstSrq = kMaxQueues;  // The SRQs' slots follow the queues'.
  static constexpr uint32_t kWords = (kFirstSrq + kMaxSrqs) / 64;
  static constexpr uint32_t kWordsPerGroup = kWords / 64;
  static_assert(kWords % 64 == 0);

  void ring(uint32_t slot) {
    set(words[slot / 64], slot % 64);
    set(groups, slot / 64 / kWordsPerGroup);
  }

  bool rung() const { return groups.load() != 0; }

  template <class Visitor>
  void collect(Visitor visit) {
    for (uint64_t left = groups.exchange(0); left != 0; left &= left - 1) {
      const uint32_t first = std::countr_zero(left) * kWordsPerGroup;
      for (uint32_t word = first; word < first + kWordsPerGroup; ++word) {
        uint64_t bits = words[word].load() != 0 ? words[word].exchange(0) : 0;
        for (; bits != 0; bits &= bits - 1) visit(word * 64 + std::countr_zero(bits));
      }
    }
  }

  alignas(kCacheLine) std::atomic<Worker> worker;
  alignas(kCacheLine) std::atomic<uint64_t> groups;
  std::array<std::atomic<uint64_t>, kWords> words;

 private:
  static void set(std::atomic<uint64_t>& word, uint32_t bit) {
    if (((word.load() >> bit) & 1) == 0) word.fetch_or(uint64_t{1} << bit);
  }
};

/// Lets a client's threads sleep until a worker has a completion for any of its CQs.
///
/// A thread sets `asleep` and then reads `announced`. A worker adds to `announced` and then reads
/// `asleep`. So at least one sees the other.
struct PollerSignal {
  std::atomic<uint32_t> announced;  // Changes after new completions, unless they can wait.
  std::atomic<uint32_t> asleep;     // A futex, which the worker then clears.
};

/// What an open device shares with all of its workers. Followed by a Doorbell for each.
struct alignas(kCacheLine) ClientHeader {
  static constexpr size_t bytes_for(uint32_t workers) {
    return sizeof(ClientHeader) + workers * sizeof(Doorbell);
  }

  Doorbell& doorbell(uint32_t worker) { return reinterpret_cast<Doorbell*>(this + 1)[worker]; }

  std::atomic<uint32_t> heartbeat;  // Each watching worker adds ten a second.
  PollerSignal pollers;

  /// The client has taken a record lock on this file. The kernel drops such a lock at exit and at
  /// exec, and gives it to no child, so the daemon can tell whether the program is still there.
  std::atomic<uint32_t> has_lock;
};

/// Followed by its SGEs or its inline data.
struct SendWqe {
  static constexpr uint8_t kSignaled = 1;
  static constexpr uint8_t kFenced = 2;
  static constexpr uint8_t kInline = 4;
  static constexpr uint8_t kCompletionFenced = 8;
  static constexpr uint8_t kSolicited = 16;
  static constexpr uint8_t kMayLoadEarly = 32;  // For both, see QueueHeader::early_load.
  static constexpr uint8_t kLoadedEarly = 64;

  // A UD send has its destination where other requests have their remote memory.
  void set_destination(uint32_t address_handle, uint32_t qp_number, uint32_t qkey) {
    remote_address = uint64_t{address_handle} << 32 | qp_number;
    rkey = qkey;
  }
  uint32_t address_handle() const { return remote_address >> 32; }
  uint32_t destination_qp() const { return remote_address & kQpNumberMask; }
  uint32_t qkey() const { return rkey; }

  uint64_t id;
  uint64_t remote_address;
  uint64_t operand;
  uint64_t compare;
  uint32_t rkey;
  uint32_t immediate;
  uint8_t opcode;  // An ibv_wr_opcode.
  uint8_t flags;
  uint16_t count;  // Of SGEs, or of inline bytes.
  uint32_t reserved;
};

/// Followed by its SGEs.
struct ReceiveWqe {
  static constexpr uint32_t kCompletionFenced = 1;

  uint64_t id;
  uint32_t count;
  uint32_t flags;
};

static_assert(sizeof(SendWqe) + sizeof(ibv_sge) == kCacheLine && sizeof(ReceiveWqe) == 16);

struct QueueHeader {
  // Written by the client: how many WQEs it has ever posted.
  alignas(kCacheLine) std::atomic<uint32_t> sends_posted;
  std::atomic<uint32_t> receives_posted;

  // Written by the daemon.
  alignas(kCacheLine) std::atomic<ibv_qp_state> state;
  std::atomic<uint32_t> receive_wanted;  // Only then is a new receive worth waking the worker for.
  std::atomic<uint32_t> staged_key;      // See `early_load`.

  // Written by the daemon, for an SRQ. The shim cannot count an SRQ's completions, which go to many
  // CQs and may be discarded.
  alignas(kCacheLine) std::atomic<uint32_t> receives_retired;

  /// Written by the client: the payload of a request that was alone in the send ring, and had one
  /// short SGE. Such a request has kMayLoadEarly, and the daemon puts its key in `staged_key` if
  /// its memory is staged. The client loads the next such request with that key as it posts it, and
  /// adds kLoadedEarly. That spares the request a round trip to the copier.
  alignas(kCacheLine) std::array<uint8_t, 256> early_load;
};

/// Where things are in the memory of one QP, tag or SRQ: the header, the send ring, the receive
/// ring.
class QueueLayout {
 public:
  explicit constexpr QueueLayout(const ibv_qp_cap& capacity)
      : send_mask_(std::bit_ceil(capacity.max_send_wr) - 1),
        receive_mask_(std::bit_ceil(capacity.max_recv_wr) - 1),
        send_stride_(send_stride(capacity)),
        receive_stride_(sizeof(ReceiveWqe) + capacity.max_recv_sge * sizeof(ibv_sge)) {}

  static constexpr uint32_t send_stride(const ibv_qp_cap& capacity) {
    const size_t room =
        std::max<size_t>(capacity.max_send_sge * sizeof(ibv_sge), capacity.max_inline_data);
    return (sizeof(SendWqe) + room + kCacheLine - 1) / kCacheLine * kCacheLine;
  }

  size_t send_offset(uint32_t position) const {
    return sizeof(QueueHeader) + size_t{position & send_mask_} * send_stride_;
  }
  size_t receive_offset(uint32_t position) const {
    return send_offset(send_mask_) + send_stride_ +
           size_t{position & receive_mask_} * receive_stride_;
  }
  size_t bytes() const { return receive_offset(receive_mask_) + receive_stride_; }

 private:
  uint32_t send_mask_;
  uint32_t receive_mask_;
  uint32_t send_stride_;
  uint32_t receive_stride_;
};

struct alignas(kCacheLine) Cqe {
  /// Copies all but `sequence`.
  void copy_from(const Cqe& other) {
    std::memmove(static_cast<void*>(this), &other, offsetof(Cqe, sequence));
  }

  ibv_wc completion;
  uint32_t queue;                  // The handle of the QP or tag.
  uint16_t sends_retired;          // How many send WQEs it retires; zero for a receive.
  uint8_t solicited;               // It counts for a CQ that is armed for solicited events.
  uint8_t in_stream;               // More are on their way, so a poller may sleep at once.
  std::atomic<uint32_t> sequence;  // Its position plus one, stored last.
};
static_assert(kMaxQueueDepth <= UINT16_MAX, "one completion may retire a whole send queue");
static_assert(sizeof(Cqe) == kCacheLine);

/// One worker's completions for a CQ. Followed by `depth` Cqes; `depth` is a power of two.
struct CqRing {
  static constexpr size_t bytes_for(uint32_t depth) { return sizeof(CqRing) + depth * sizeof(Cqe); }

  Cqe& entry(uint32_t position, uint32_t depth) {
    return reinterpret_cast<Cqe*>(this + 1)[position & (depth - 1)];
  }

  alignas(kCacheLine) std::atomic<uint32_t> consumed;  // Written by the client.
};

/// Followed by a CqRing for each worker. A QP's completions are all in one ring, and verbs promises
/// no order among QPs.
struct CqHeader {
  static constexpr uint32_t kArmed = 1;
  static constexpr uint32_t kArmedForSolicited = 2;

  static constexpr size_t bytes_for(uint32_t depth, uint32_t workers) {
    return sizeof(CqHeader) + workers * CqRing::bytes_for(depth);
  }

  CqRing& ring(uint32_t worker, uint32_t depth) {
    return *reinterpret_cast<CqRing*>(reinterpret_cast<uint8_t*>(this) + bytes_for(depth, worker));
  }

  alignas(kCacheLine) std::atomic<uint32_t> armed;  // The client arms, and the daemon disarms.
};

}  // namespace braid::channel
