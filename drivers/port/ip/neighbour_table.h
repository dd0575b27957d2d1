#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "drivers/port/ip/frame.h"
#include "transport/base/time.h"

namespace braid::net {

/// A port's ARP or neighbour cache, which also decides when to send requests. All of the port's
/// queues share it, because a reply may arrive on any. Calls take a lock, so each queue caches a
/// result until `Lookup::until`, or until a version changes.
class NeighbourTable {
 public:
  static constexpr size_t kMaxEntries = 65536;

  /// An entry is unused if it has no MAC address or was never looked up. Anyone on the link can
  /// cause unused entries, so they are all erased each time that this many entries have been added.
  static constexpr size_t kMaxUnusedEntries = 4096;

  /// A neighbour that is in use is asked this often whether it is still there.
  static constexpr Nanos kConfirmAfter = 5s;
  static constexpr Nanos kRetryAfter = 20ms;

  enum class Request : uint8_t { kNone, kUnicast, kBroadcast };

  struct Lookup {
    std::optional<MacAddress> mac;
    Request request = Request::kNone;  // What the caller is to send now.
    Nanos until{};
  };

  /// A MAC address older than `max_age` stays in use while it is being confirmed.
  Lookup look_up(const IpAddress& neighbour, Nanos max_age, Nanos now);

  /// Without `create`, only a neighbour that has an entry is learnt. Returns whether it moved.
  bool learn(const IpAddress& neighbour, const MacAddress& mac, bool create, Nanos now);

  size_t size();

  /// Incremented when a neighbour gets its first MAC address, and when it gets another.
  uint32_t found_version() const { return found_.load(std::memory_order_relaxed); }
  uint32_t moved_version() const { return moved_.load(std::memory_order_relaxed); }

 private:
  struct Entry {
    std::optional<MacAddress> mac;
    bool wanted = false;  // `look_up` has been called for this neighbour.
    uint32_t unanswered = 0;
    Nanos confirmed_at{};
    Nanos next_request_at{};
  };

  Entry& entry_for(const IpAddress& neighbour);

  std::atomic<uint32_t> found_ = 0;
  std::atomic<uint32_t> moved_ = 0;
  alignas(64) std::mutex mutex_;  // Off the cache line that every queue reads.
  absl::flat_hash_map<IpAddress, Entry> entries_;
  size_t added_ = 0;  // Since unused entries were last erased.
};

}  // namespace braid::net
