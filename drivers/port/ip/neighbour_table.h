#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include "drivers/port/ip/frame.h"
#include "transport/base/time.h"

namespace braid::net {

/// What a port knows of its neighbours' MAC addresses, and when to ask for them. All of the port's
/// queues share it, since an answer may arrive on any. It takes a lock, so each queue keeps what it
/// was told until `Advice::until`, or until the version changes.
class NeighbourTable {
 public:
  static constexpr size_t kMaxEntries = 65536;

  /// A stranger is an entry that has no MAC address, or that nothing was ever sent to. Anyone on
  /// the link can make those, so each time that this many have been added, they are all forgotten.
  static constexpr size_t kMaxStrangers = 4096;

  /// A neighbour that is in use is asked this often whether it is still there.
  static constexpr Nanos kConfirmAfter = 5s;
  static constexpr Nanos kAskAgainAfter = 20ms;

  enum class Question : uint8_t { kNone, kToKnownMac, kToAll };
  enum class Lesson : uint8_t { kNothingNew, kFound, kMoved };

  struct Advice {
    std::optional<MacAddress> mac;
    Question question = Question::kNone;  // What the caller is to send now.
    Nanos until{};
  };

  /// A MAC address older than `max_age` stays in use while it is being confirmed.
  Advice look_up(const IpAddress& neighbour, Nanos max_age, Nanos now);

  /// Without `create`, only a neighbour that has an entry is learnt.
  Lesson learn(const IpAddress& neighbour, const MacAddress& mac, bool create, Nanos now);

  size_t size();

  /// Each changes with every Lesson of its kind.
  uint32_t found_version() const { return found_.load(std::memory_order_relaxed); }
  uint32_t moved_version() const { return moved_.load(std::memory_order_relaxed); }

 private:
  struct Entry {
    std::optional<MacAddress> mac;
    bool wanted = false;  // It has been looked up.
    uint32_t unanswered = 0;
    Nanos confirmed_at{};
    Nanos next_question_at{};
  };

  Entry& entry_for(const IpAddress& neighbour);

  std::atomic<uint32_t> found_ = 0;
  std::atomic<uint32_t> moved_ = 0;
  alignas(64) std::mutex mutex_;  // Off the line that every queue reads.
  absl::flat_hash_map<IpAddress, Entry> entries_;
  size_t added_ = 0;  // Since strangers were last forgotten.
};

}  // namespace braid::net
