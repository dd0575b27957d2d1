// What to simulate. docs/simulator.md explains each key.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "drivers/port/faults/loss_model.h"
#include "perf/sim/rivals/parameters.h"
#include "transport/base/time.h"
#include "transport/congestion/profile.h"

namespace braid::sim {

enum class Balancing : uint8_t { kEcmp, kFlowlet, kPacket };

/// The chance of a mark rises from nothing at `from_bytes` to `probability` at `to_bytes`, and is
/// certain beyond.
struct EcnRamp {
  uint64_t from_bytes = 100 << 10;
  uint64_t to_bytes = 400 << 10;
  double probability = 1;
};

/// A leaf-spine for each pod, joined by a third tier when there are several, once for each plane.
struct FabricSpec {
  uint32_t total_leaves() const { return pods * leaves; }
  uint32_t hosts() const { return total_leaves() * hosts_per_leaf; }

  uint32_t planes = 1;
  uint32_t pods = 1;
  uint32_t leaves = 2;  // In a pod, like `spines`.
  uint32_t spines = 4;
  uint32_t hosts_per_leaf = 4;
  uint32_t cores = 0;  // Above each spine of a pod.
  uint32_t host_gbps = 400;
  double uplink_gbps = 400;
  Nanos round_trip = 8us;  // Of a full packet and its acknowledgment, across an idle spine.
  uint32_t mtu = 4096;
  bool direct_ethernet = false;
  uint64_t buffer_bytes = 1 << 20;
  std::optional<EcnRamp> ecn = EcnRamp{};
  Balancing balancing = Balancing::kEcmp;
  Nanos flowlet_gap = 10us;
  uint64_t pause_bytes = 0;  // What a port holds before it pauses its sender; zero for no PFC.
};

enum class Victims : uint8_t { kAll, kData, kAcks };

struct Fault {
  bool active_at(Nanos time) const { return at <= time && time < until; }

  Nanos at{};
  Nanos until = kNever;

  // Where. With no rank, leaf or spine, it is on every host's link.
  std::optional<uint32_t> plane;
  std::optional<uint32_t> rank;
  std::optional<uint32_t> leaf;
  std::optional<uint32_t> spine;

  // What.
  double loss = 0;
  Burst burst;  // On one link.
  Victims only = Victims::kAll;
  std::optional<double> gbps;
  bool down = false;
};

enum class Pattern : uint8_t { kPairs, kPermutation, kIncast, kAllReduce, kAllToAll, kPoisson };
enum class Placement : uint8_t { kRandom, kApart, kOrdered, kFanOut, kFanIn };
enum class Sizes : uint8_t { kFixed, kW4 };

struct WorkloadSpec {
  bool is_collective() const {
    return pattern == Pattern::kAllReduce || pattern == Pattern::kAllToAll;
  }
  bool is_finite() const { return bytes > 0; }

  Pattern pattern = Pattern::kPairs;
  uint32_t ranks = 2;
  Placement placement = Placement::kRandom;
  uint32_t connections = 1;  // For each sender and receiver that talk.
  uint64_t message_bytes = 1 << 20;
  uint32_t outstanding = 16;
  uint64_t bytes = 0;  // A rank's buffer or a connection's transfer; zero for no end.
  Nanos jitter = 1us;
  Nanos join_at{};          // When all the senders of an incast but the first begin.
  uint32_t bystanders = 0;  // The last ranks of an incast, which send in pairs instead.

  // Of a Poisson workload.
  Sizes sizes = Sizes::kFixed;
  double load = 0;  // The part of each rank's links that its data would fill.
};

/// A second run, of the same scenario made easier, that gives a ratio its meaning.
enum class Reference : uint8_t { kNone, kLossless, kOnePlane };

/// One of several ways to carry a scenario's workload, with the switches set to suit it.
struct Contender {
  std::string name;
  TransportSpec transport;
  std::optional<Profile> profile;  // Instead of the scenario's.
  FabricSpec fabric;
};

struct Target {
  bool is_met_by(std::optional<double> value) const {
    return value && (is_ceiling ? *value <= bound : *value >= bound);
  }

  std::string metric;  // May begin with a contender's name and a dot.
  double bound = 0;
  bool is_ceiling = false;
};

struct Scenario {
  /// Both throw a UsageError that names the file, the line and the cause.
  static Scenario load(const std::filesystem::path& file);
  static Scenario parse(const std::string& text, const std::string& source);

  /// What the profile is told about hosts that poll as this scenario's do.
  HostTiming host_timing() const;

  /// Replaces the scenario's profile. Throws a UsageError when there is no such built-in one.
  void use_profile(const std::string& builtin);

  /// The scenario as one of its contenders runs it.
  Scenario as_run_by(const Contender& contender) const;

  /// "profile default", or "roce, parameters hpcc".
  std::string describe_hosts() const;

  Nanos end() const { return warmup + duration; }

  /// The resolution of the time series.
  Nanos sample_interval() const;

  std::string name;
  std::string description;
  uint64_t seed = 1;
  FabricSpec fabric;
  TransportSpec transport;
  Nanos poll_interval{};  // Zero for hosts that react at once.
  Profile profile;
  WorkloadSpec workload;
  Nanos warmup{};
  Nanos qp_timeout = 67ms;  // A QP fails after eight of these without progress.
  Nanos duration{};         // What is measured; for a finite workload, only a limit.
  std::vector<Fault> faults;
  Reference compare = Reference::kNone;
  std::vector<Contender> contenders;  // None, or those that run in place of `transport`.
  std::vector<Target> targets;
};

}  // namespace braid::sim
