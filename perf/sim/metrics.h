#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "perf/sim/scenario.h"

namespace braid::sim {

struct Record;

struct MetricInfo {
  std::string_view name;
  int decimals;  // In text.
};

/// Every metric, in the order of a report. docs/simulator.md defines each.
inline constexpr auto kMetrics = std::to_array<MetricInfo>({
    {"speedup", 3},
    {"p99_vs_homa", 3},
    {"p99_gain_over_dctcp", 2},
    {"long_gain_over_dctcp", 2},
    {"goodput_gbps", 1},
    {"utilization", 3},
    {"jain_fairness", 4},
    {"bystander_gbps", 1},
    {"goodput_vs_lossless", 3},
    {"lossless_utilization", 3},
    {"scaling_efficiency", 3},
    {"one_plane_utilization", 3},
    {"convergence_rtts", 2},
    {"convergence_us", 0},
    {"recovery_us", 0},
    {"return_us", 0},
    {"finish_us", 1},
    {"ideal_us", 1},
    {"efficiency", 3},
    {"one_packet_slowdown_p50", 2},
    {"one_packet_slowdown_p99", 2},
    {"short_slowdown_p50", 2},
    {"short_slowdown_p99", 2},
    {"long_slowdown_p50", 2},
    {"long_slowdown_p99", 2},
    {"unfinished_messages", 0},
    {"completed_operations", 0},
    {"failed_operations", 0},
    {"completion_p50_us", 2},
    {"completion_p99_us", 2},
    {"completion_p999_us", 2},
    {"completion_max_us", 2},
    {"queue_p50_bytes", 0},
    {"queue_p99_bytes", 0},
    {"queue_max_bytes", 0},
    {"leaf_up_p99_bytes", 0},
    {"spine_down_p99_bytes", 0},
    {"last_hop_p99_bytes", 0},
    {"data_packets", 0},
    {"ack_packets", 0},
    {"retransmits", 0},
    {"retransmit_fraction", 4},
    {"spurious_retransmits", 0},
    {"timeout_retransmits", 0},
    {"marked_packets", 0},
    {"overflowed_packets", 0},
    {"lost_packets", 0},
    {"pauses", 0},
    {"host_pauses", 0},
    {"measured_rtts", 0},
});

/// The values of one run. A metric that does not apply, or whose event never came, is absent.
class Metrics {
 public:
  /// A value that is not finite, such as a ratio to nothing, leaves the metric absent.
  void set(std::string_view name, std::optional<double> value);
  std::optional<double> operator[](std::string_view name) const;

  bool operator==(const Metrics&) const = default;

 private:
  std::map<std::string, double, std::less<>> values_;
};

/// The slowdowns of a tenth of the messages, by size.
struct Decile {
  uint32_t longest_bytes;
  double p50;
  double p99;
};

/// None unless the workload is a Poisson one, with ten messages or more.
std::vector<Decile> slowdown_by_size(const Record& record);

/// Adds to each contender's metrics its ratios to the best of the rivals.
void rank_contenders(const Scenario& scenario, std::span<Metrics* const> contenders);

Metrics measure(const Scenario& scenario, const Record& record);

/// Adds the ratio to the run that the scenario is compared with.
void compare(const Scenario& scenario, const Metrics& reference, Metrics& metrics);

}  // namespace braid::sim
