// All that one trial of the model check does, as plain data that follows from a seed.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "test/support/test_bed.h"
#include "test/support/workload.h"

namespace braid::test {

/// The work in one direction of one tag.
struct StreamPlan {
  uint64_t seed = 1;
  Workload::Shape shape;
  size_t depth = 64;             // Of the send queue.
  bool other_mover = false;      // Its buffers are in their clients' second kind of memory.
  bool relaxed = false;          // Of the responder's MR. The shape then has no contention.
  bool shared_receives = false;  // They come from an SRQ.
  bool late_receives = false;
  bool ends_in_error = false;  // That fails both ends, so the tag has no other stream.
  uint32_t failing_copy = 0;   // Unless zero, the copy with this number among the stream's fails.
  bool may_fail = false;       // For the schedule's mismatch, or a failing copy on this tag.
};

struct TagPlan {
  uint8_t number = 0;
  std::array<std::optional<StreamPlan>, 2> from;  // By the requester's host.
};

/// Each end of a QP is a client of its own, so the batches of different QPs retire in any order.
struct QpPlan {
  std::vector<TagPlan> tags;  // Tag 0 first.
  std::array<Nanos, 2> connects_after{};

  /// The longest that a copy takes, by host and then by mover. Zero for one that finishes at once.
  std::array<std::array<Nanos, 2>, 2> copy_times{};
};

/// What the network and the movers do for a while.
struct Spell {
  enum class Outage : uint8_t { kNone, kOneWay, kBothWays, kLinkDown, kDrained };

  Nanos lasts = 100s;
  Faults faults;
  Nanos stall{};  // What `host` sends is this late, and may be overtaken in the next spell.
  Outage outage = Outage::kNone;
  int host = 0;
  uint8_t plane = 0;          // Of the outage.
  bool mover_stalls = false;  // The first mover of the first QP's client on `host`.
};

/// A setting that the two ends must share, and do not. Work may then fail, but only with an error
/// that names the setting.
enum class Mismatch : uint8_t { kNone, kMtu, kPsn, kEncapsulation };

struct Schedule {
  TestBed::Options options;
  Profile profile_of_b;
  uint32_t max_reads_of_b = 1;
  Mismatch mismatch = Mismatch::kNone;
  std::vector<QpPlan> qps;
  std::vector<Spell> spells;  // After the last, the network is perfect.
};

/// Short trials have the most variety for their cost. Long ones fill the windows.
enum class Length : uint8_t { kShort, kLong };

Schedule random_schedule(uint64_t seed, Length length);

}  // namespace braid::test
