#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "test/support/sanitized.h"
#include "test/support/verbs.h"

namespace braid::test {

using Counts = std::map<std::string, uint64_t>;

/// Watches node 0 of a lab while a test sends it bad packets.
class Witness {
 public:
  explicit Witness(Lab& lab);

  /// The counters of what was received, refused or failed that have risen since the last call,
  /// and by how much. Frames and bytes are left out.
  Counts counted();

  /// Whether a QP between nodes 0 and 1, connected from the start, moves data both ways.
  testing::AssertionResult others_go_on();

  /// The daemon's memory, without what it shares or has mapped from files.
  uint64_t resident_bytes() const;

 private:
  const Lab& lab_;
  const pid_t daemon_;
  TwoNodes others_;
  Counts totals_;
  uint64_t rounds_ = 0;
};

}  // namespace braid::test
