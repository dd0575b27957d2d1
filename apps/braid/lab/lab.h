// A cluster on this machine, with its state in one directory.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "drivers/os/process.h"
#include "drivers/os/signals.h"
#include "drivers/port/faults/loss_model.h"

namespace braid::cli {

struct LabOptions {
  bool routed() const { return wire == "routed"; }
  uint32_t plane_count() const { return planes.value_or(routed() ? 2 : 1); }
  uint32_t spine_count() const { return spines.value_or(2); }
  double link_gbps() const { return link_rate.value_or(1); }

  uint32_t nodes = 2;
  uint32_t devices = 1;
  std::optional<uint32_t> planes;
  std::optional<uint32_t> spines;  // These two are for the routed wire.
  std::optional<double> link_rate;
  uint32_t workers = 1;
  std::string wire = BRAID_DEFAULT_WIRE;
  std::string encapsulation = "udp";
  bool ipv6 = false;
  uint32_t mtu = 4200;
  std::string settings;  // A file with more top-level keys for every daemon.
  std::optional<pid_t> owner;
};

/// A fault that is not given stays as it is.
struct FaultChanges {
  std::optional<uint32_t> node;
  std::optional<uint32_t> plane;
  std::optional<double> loss;
  std::optional<Burst> burst;
  std::optional<double> reorder;
  std::optional<double> duplicate;
  std::optional<double> corrupt;
  std::optional<Nanos> delay;
  std::optional<double> rate_gbps;
};

class Lab {
 public:
  /// The lab in $BRAID_LAB, or in the user's default directory. It need not be up.
  Lab();

  /// Returns when every link is up. If it fails or is interrupted, nothing is left.
  void up(const LabOptions& options);
  void down();

  /// Stops the node's daemon if it is running, and starts another. Its faults are forgotten.
  void restart(uint32_t node) const;

  const std::filesystem::path& directory() const { return directory_; }
  std::string address(uint32_t node) const;
  std::string socket(uint32_t node) const;
  pid_t pid(uint32_t node) const;
  Environment environment(uint32_t node, bool gpu_memory) const;
  void set_faults(const FaultChanges& changes) const;

 private:
  std::filesystem::path file(uint32_t node, const char* extension) const;
  std::vector<std::string> addresses() const;
  void prepare_directory() const;
  void start(const LabOptions& options) const;
  Fd lock() const;
  Process start_daemon(uint32_t node) const;
  void await(uint32_t node, bool (*is_ready)(const std::string& socket), Process* daemon,
             const StopSignals& signals) const;

  std::filesystem::path directory_;
};

}  // namespace braid::cli
