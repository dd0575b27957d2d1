#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "apps/braid/lab/fabric.h"
#include "apps/braid/lab/lab.h"
#include "drivers/config/yaml.h"

namespace braid::cli {

/// The addresses and configuration of a lab's nodes. Each lab draws its own from 127.0.0.0/8, or
/// from fd00::/8, with a subnet for each plane. On the routed wire, they are those of its fabric.
/// Planes are numbered through all of a node's devices.
class LabPlan {
 public:
  /// Throws a UsageError for a lab that the wire cannot make.
  LabPlan(LabOptions options, std::filesystem::path directory);

  std::string address(uint32_t node, uint32_t plane = 0) const;
  std::string config(uint32_t node, const std::filesystem::path& socket) const;

  /// Whether a node's `config` puts it on the vhost wire.
  static bool uses_vhost(const std::string& config);

 private:
  std::string port(uint32_t node, uint32_t plane) const;
  std::string driver(uint32_t node, uint32_t plane) const;

  LabOptions options_;
  LabFabric fabric_{options_};
  std::filesystem::path directory_;
  uint32_t network_;
  std::optional<yaml::Value> settings_;  // The content of --settings.
};

}  // namespace braid::cli
