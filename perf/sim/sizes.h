// The sizes of a workload's messages.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "perf/sim/fabric/framing.h"
#include "perf/sim/scenario.h"

namespace braid::sim {

struct Quantile {
  double part;
  double bytes;
};

/// W4 of the Homa papers: messages in a Hadoop cluster at Facebook. These quantiles were computed
/// from the distribution that Stanford's PlatformLab publishes with HomaSimulation and HomaModule.
inline constexpr auto kW4 = std::to_array<Quantile>({
    {0, 53},         {0.01, 130},     {0.05, 297},      {0.1, 315},      {0.2, 376},
    {0.3, 502},      {0.4, 561},      {0.5, 662},       {0.55, 737},     {0.6, 960},
    {0.65, 1559},    {0.67, 1865},    {0.68, 2862},     {0.7, 6387},     {0.71, 10373},
    {0.72, 31946},   {0.75, 42493},   {0.8, 49408},     {0.82, 57684},   {0.85, 77041},
    {0.88, 91238},   {0.9, 120373},   {0.93, 197911},   {0.95, 273075},  {0.96, 406302},
    {0.97, 832442},  {0.98, 1660940}, {0.985, 2040490}, {0.99, 3430822}, {0.995, 6322443},
    {1, 10'000'000},
});

/// The size that `part` of the messages, from 0 to 1, do not exceed. It is geometric between rows.
inline uint32_t size_at(const WorkloadSpec& workload, double part) {
  if (workload.sizes == Sizes::kFixed) return workload.message_bytes;
  const Quantile* above =
      std::ranges::lower_bound(kW4.begin() + 1, kW4.end() - 1, part, {}, &Quantile::part);
  const Quantile* below = above - 1;
  const double along = (part - below->part) / (above->part - below->part);
  return std::lround(below->bytes * std::pow(above->bytes / below->bytes, along));
}

/// Equally likely sizes, rising.
inline std::vector<uint32_t> typical_sizes(const WorkloadSpec& workload) {
  constexpr int kCount = 10000;
  std::vector<uint32_t> sizes(kCount);
  for (int i = 0; i < kCount; ++i) sizes[i] = size_at(workload, (i + 0.5) / kCount);
  return sizes;
}

/// Between the messages of a Poisson workload, over all its ranks.
inline double mean_message_gap_ns(const Scenario& scenario) {
  const FabricSpec& fabric = scenario.fabric;
  const std::vector<uint32_t> sizes = typical_sizes(scenario.workload);
  uint64_t bytes = 0;
  for (const uint64_t size : sizes)
    bytes += size + (size + fabric.mtu - 1) / fabric.mtu * overhead_bytes(fabric);
  const double gbps =
      scenario.workload.load * scenario.workload.ranks * fabric.planes * fabric.host_gbps;
  return 8 * static_cast<double>(bytes) / static_cast<double>(sizes.size()) / gbps;
}

}  // namespace braid::sim
