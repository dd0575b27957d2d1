#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "drivers/os/process.h"
#include "perf/sweep/schedule.h"

namespace braid::sweep {

/// The command line. Lists are as typed, with commas.
struct Options {
  static constexpr size_t kMaxPoints = 1000;
  static constexpr size_t kMaxRates = 4;
  static constexpr size_t kMaxPeers = 256;

  // The defaults that differ from those below.
  static constexpr const char* kOwnLabRates = "8G,0";
  static constexpr const char* kJobLosses = "0,1,10";
  static constexpr const char* kJobTimeout = "600s";
  static constexpr const char* kSimulatedDuration = "10ms";
  static constexpr uint32_t kSimulatedRepeats = 5;

  // Each throws a UsageError for a wrong option.

  /// Every combination of the lists, for Braid.
  std::vector<Point> points() const;
  Method method() const;
  Effort effort() const;
  std::vector<std::string> peers() const;

  bool has_own_lab() const { return !sim && !lab && peer.empty(); }

  std::string loss = "0,0.01,0.1,1,2,5,10";
  std::string burst = "1";
  std::string delay = "0";
  std::string reorder = "0";
  std::string rate = "0";
  std::string size = "1MiB";
  std::string operation = "write";
  std::string qps = "1";
  std::string flows = "0";
  std::string profile;

  Command job;  // Empty for the sweep's own traffic.
  std::string pattern;
  bool lower_is_better = false;

  uint32_t repeats = 0;  // Zero for as many as it takes.
  std::string budget;    // Empty for the default, as is `duration`.
  std::string precision = "2";
  std::string duration;
  std::string timeout = "15s";
  uint32_t depth = 0;
  std::string latency_size = "0";
  bool shared_memory = false;
  bool no_tcp = false;
  uint32_t seed = 1;

  // Where it runs: simulated, on peers, in the lab that is up, or else in a lab of its own.
  bool sim = false;
  bool lab = false;
  std::string user;
  std::string server;
  std::string peer;
  std::string device;
  std::string wire;
  uint32_t nodes = 2;
  uint32_t planes = 1;
  std::string settings;

  std::filesystem::path out = ".";
  bool overwrite = false;
  std::vector<std::string> plot;  // Earlier results to draw, instead of measuring.
};

}  // namespace braid::sweep
