// `braid topology`: where each device's NIC is, in the form that NCCL_TOPO_FILE takes.
#pragma once

#include <string>

namespace braid::cli {

struct TopologyOptions {
  std::string config;  // Empty for the running daemon's, or else the default one.
  std::string root = "/";
};

void print_topology(const TopologyOptions& options);

}  // namespace braid::cli
