#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "apps/common/config/daemon_config.h"
#include "drivers/os/host.h"

namespace braid::cli {

struct Finding {
  /// With a warning Braid works, but not as well as it could.
  enum class Level : uint8_t { kOk, kWarning, kFailure };

  Level level;
  std::string check;
  std::string text;
  std::string fix;  // A command; empty only when all is well.
};

struct Findings {
  void pass(const char* check, std::string text) {
    all.push_back({Finding::Level::kOk, check, std::move(text)});
  }
  void warn(const char* check, std::string text, std::string fix) {
    all.push_back({Finding::Level::kWarning, check, std::move(text), std::move(fix)});
  }
  void fail(const char* check, std::string text, std::string fix) {
    all.push_back({Finding::Level::kFailure, check, std::move(text), std::move(fix)});
  }

  std::vector<Finding> all;
};

inline constexpr const char* kRestart = "sudo braid retire --wait && sudo systemctl restart braidd";

/// The host and settings of the daemon that is checked, which need not be running.
struct DaemonSetup {
  Host host;
  daemon::Config config;
  uid_t user;
  bool running;
  std::map<std::string, uint32_t> verbs_mtus;  // By device, if the daemon runs with `config`.
};

/// Drivers, IOMMU, links, MTUs, forwarding, NUMA placement and hugepages.
void check_hardware(const DaemonSetup& setup, Findings& findings);

/// Whether a program that is started from here could make its staging rings huge pages.
void check_staging_pages(const Host& host, Findings& findings);

/// Warns if memory that the running daemon maps could be swapped out.
void check_memory_locking(const Host& host, pid_t daemon, Findings& findings);

/// Whether every user can reach a socket that exists, and none can replace it.
void check_socket_permissions(const std::filesystem::path& socket, Findings& findings);

/// Asks the dynamic loader what `braid run` would give the program, which is not run.
void check_shim(const std::string& program, Findings& findings);

}  // namespace braid::cli
