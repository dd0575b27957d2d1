#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "apps/braid/lab/lab.h"
#include "apps/braid/lab/namespaces.h"

namespace braid::cli {

/// Selects a spine, a node's link, or with neither every link; on one plane, or on all.
struct FabricPart {
  std::optional<uint32_t> plane;
  std::optional<uint32_t> spine;
  std::optional<uint32_t> node;
  std::optional<double> loss;  // For a spine; by default, everything.
};

/// The routers of a lab on the routed wire.
class LabRouters {
 public:
  explicit LabRouters(const std::filesystem::path& directory) : namespaces_(directory) {}

  void build(const LabOptions& options) const;

  /// A spine drops packets and tells nobody. A link loses its carrier.
  void fail(const FabricPart& part) const;

  /// With neither a spine nor a node, all spines and links.
  void repair(const FabricPart& part) const;

  /// Prints each router's nftables counters, in packets.
  void print_counters(bool as_json) const;

  /// Replaces this process with the program, in a router's namespace or a node's.
  [[noreturn]] void execute_in(const std::string& place, const Command& command) const;

 private:
  using Namer = std::string (*)(uint32_t plane, uint32_t index);

  std::vector<std::string> select(Namer name, std::optional<uint32_t> plane,
                                  std::optional<uint32_t> index) const;
  void set_links(const FabricPart& part, const char* state) const;
  void set_spine_loss(const FabricPart& part, double loss) const;
  std::string run_script(const std::string& place, const std::string& script) const;

  LabNamespaces namespaces_;
};

}  // namespace braid::cli
