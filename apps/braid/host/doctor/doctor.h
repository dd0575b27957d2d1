// `braid doctor`. It changes nothing.
#pragma once

#include <string>

namespace braid::cli {

struct DoctorOptions {
  std::string config;   // Empty for the running daemon's, or else the default one.
  std::string program;  // Empty for an ordinary one.
  std::string user;     // The daemon's. Empty for the running one's, or else the unit's.
  std::string root = "/";
  bool json = false;
};

/// Fails when a check does.
void run_doctor(const DoctorOptions& options);

}  // namespace braid::cli
