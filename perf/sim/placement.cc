#include "perf/sim/placement.h"

#include <algorithm>
#include <numeric>

#include "perf/sim/random.h"

namespace braid::sim {
namespace {

constexpr int kMaxPasses = 1000;

// `hosts` has a place for every host, and those past the last rank are idle. A rank that shares its
// leaf with a peer changes places at random, unless that makes matters worse.
bool move_apart(std::vector<uint32_t>& hosts, const Scenario& scenario, Random& random) {
  const WorkloadSpec& workload = scenario.workload;
  const uint32_t leaves = scenario.fabric.total_leaves();
  const bool all_talk =
      workload.pattern == Pattern::kAllToAll || workload.pattern == Pattern::kPoisson;
  if (leaves == 1 || (all_talk && workload.ranks > leaves)) return false;

  std::vector<std::vector<uint32_t>> peers(hosts.size());
  for (const Pair& pair : rank_pairs(workload)) {
    peers[pair.from].push_back(pair.to);
    peers[pair.to].push_back(pair.from);
  }
  const auto leaf_of = [&](uint32_t rank) { return hosts[rank] / scenario.fabric.hosts_per_leaf; };
  const auto neighbours = [&](uint32_t rank) {
    return std::ranges::count(peers[rank], leaf_of(rank), leaf_of);
  };
  for (int pass = 0; pass < kMaxPasses; ++pass) {
    bool apart = true;
    for (uint32_t rank = 0; rank < workload.ranks; ++rank) {
      if (neighbours(rank) == 0) continue;
      apart = false;
      const uint32_t other = random.below(hosts.size());
      const auto before = neighbours(rank) + neighbours(other);
      std::swap(hosts[rank], hosts[other]);
      if (neighbours(rank) + neighbours(other) > before) std::swap(hosts[rank], hosts[other]);
    }
    if (apart) return true;
  }
  return false;
}

// One end of every pair fills the first leaves, and the other ends take the rest in turn.
std::optional<std::vector<uint32_t>> fan(const Scenario& scenario) {
  const uint32_t pairs = scenario.workload.ranks / 2;
  const uint32_t per_leaf = scenario.fabric.hosts_per_leaf;
  const uint32_t filled = (pairs + per_leaf - 1) / per_leaf;
  const uint32_t others = scenario.fabric.total_leaves() - filled;
  if (others < filled) return std::nullopt;
  std::vector<uint32_t> hosts;
  for (uint32_t i = 0; i < pairs; ++i) {
    const uint32_t spread = (filled + i % others) * per_leaf + i / others;
    const bool out = scenario.workload.placement == Placement::kFanOut;
    hosts.insert(hosts.end(), {out ? i : spread, out ? spread : i});
  }
  return hosts;
}

}  // namespace

uint64_t count_pairs(const WorkloadSpec& workload) {
  const uint64_t ranks = workload.ranks;
  switch (workload.pattern) {
    case Pattern::kPairs:
      return ranks / 2;
    case Pattern::kIncast:
      return ranks - 1 - workload.bystanders / 2;
    case Pattern::kAllToAll:
    case Pattern::kPoisson:
      return ranks * (ranks - 1);
    default:
      return ranks;
  }
}

std::vector<Pair> rank_pairs(const WorkloadSpec& workload) {
  const uint32_t ranks = workload.ranks;
  std::vector<Pair> pairs(count_pairs(workload));
  for (uint32_t i = 0; i < pairs.size(); ++i) {
    if (workload.pattern == Pattern::kPairs) {
      pairs[i] = {2 * i, 2 * i + 1};
    } else if (workload.pattern == Pattern::kIncast) {
      const uint32_t first_bystander = ranks - workload.bystanders;
      const uint32_t sender = 2 * (i + 1) - first_bystander;
      pairs[i] = i + 1 < first_bystander ? Pair{i + 1, 0} : Pair{sender, sender + 1};
    } else {
      pairs[i] = {i % ranks, (i % ranks + i / ranks + 1) % ranks};
    }
  }
  return pairs;
}

std::optional<std::vector<uint32_t>> place_ranks(const Scenario& scenario) {
  const Placement placement = scenario.workload.placement;
  if (placement >= Placement::kFanOut) return fan(scenario);
  Random random(scenario.seed, Purpose::kPlacement);
  std::vector<uint32_t> hosts(scenario.fabric.hosts());
  std::iota(hosts.begin(), hosts.end(), 0);
  for (uint32_t left = hosts.size(); placement != Placement::kOrdered && left > 1; --left) {
    std::swap(hosts[left - 1], hosts[random.below(left)]);
  }
  if (placement == Placement::kApart && !move_apart(hosts, scenario, random)) return std::nullopt;
  hosts.resize(scenario.workload.ranks);
  return hosts;
}

}  // namespace braid::sim
