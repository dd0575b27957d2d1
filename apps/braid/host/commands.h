// The commands that examine this host. They change nothing.
#pragma once

#include <string>

namespace braid::cli {

struct HostOptions {
  std::string config;  // Empty for the running daemon's, or else the default one.
  std::string root = "/";
};

/// Prints where each device's NIC is, in the form that NCCL_TOPO_FILE takes.
void print_topology(const HostOptions& options);

struct DoctorOptions : HostOptions {
  std::string program;  // Empty for an ordinary one.
  std::string user;     // The daemon's. Empty for the running one's, or else the unit's.
  bool json = false;
};

/// Fails when a check does.
void run_doctor(const DoctorOptions& options);

}  // namespace braid::cli
