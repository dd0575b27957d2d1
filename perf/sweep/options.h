#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "perf/sweep/trial.h"

namespace braid::sweep {

/// The command line. Lists are as typed, with commas.
struct Options {
  static constexpr uint32_t kMaxRepeats = 1000;
  static constexpr size_t kMaxPoints = 1000;
  static constexpr const char* kSimulatedDuration = "10ms";

  /// Every combination of the lists, for Braid. Throws a UsageError for a wrong one.
  std::vector<Point> points() const;
  Method method() const;

  std::string loss = "0,0.01,0.1,1,2,5,10";
  std::string burst = "1";
  std::string delay = "0";
  std::string size = "1MiB";
  std::string operation = "write";
  std::string flows = "0";
  std::string profile;

  uint32_t repeats = 5;
  std::string duration = "500ms";
  std::string timeout = "15s";
  uint32_t depth = 0;
  std::string latency_size = "0";
  bool shared_memory = false;
  bool no_tcp = false;
  uint32_t seed = 1;

  // Where it runs: simulated, against a peer, or else in a lab with these options of `braid lab
  // up`.
  bool sim = false;
  std::string server;
  std::string peer;
  std::string device;
  std::string wire;
  uint32_t planes = 1;
  std::string settings;

  std::filesystem::path out = ".";
  bool overwrite = false;
  std::vector<std::string> plot;  // Earlier results to draw, instead of measuring.
};

}  // namespace braid::sweep
