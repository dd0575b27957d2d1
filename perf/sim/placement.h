// Which rank sends to which, and which host each is on.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "perf/sim/scenario.h"

namespace braid::sim {

/// A sender and a receiver, as ranks or as hosts.
struct Pair {
  uint32_t from;
  uint32_t to;
};

uint64_t count_pairs(const WorkloadSpec& workload);

/// The ranks that talk. In a ring, pair i is rank i's.
std::vector<Pair> rank_pairs(const WorkloadSpec& workload);

/// Each rank's host; nullopt for kCannotPlaceApart.
std::optional<std::vector<uint32_t>> place_ranks(const Scenario& scenario);

inline constexpr const char* kCannotPlaceApart =
    "the ranks cannot be placed so that every connection leaves its leaf";

}  // namespace braid::sim
