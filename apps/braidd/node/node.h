#pragma once

#include <deque>
#include <optional>

#include "apps/braidd/node/metrics.h"
#include "apps/common/config/daemon_config.h"
#include "drivers/control/client.h"
#include "drivers/control/cm/manager.h"
#include "drivers/control/user_accounts.h"

namespace braid::daemon {

/// Everything that the daemon runs on this host: its devices, and the programs that use them.
struct Node {
  using OpenPort = device::PortQueues (*)(const PortSettings&);

  /// Opens every port and starts every worker.
  explicit Node(Config settings, OpenPort open_port = open_by_driver);

  static device::PortQueues open_by_driver(const PortSettings& settings);

  Config config;          // As in use: a reload changes part of it.
  bool retiring = false;  // New programs are refused, and the daemon ends with its last client.
  Metrics metrics;
  std::optional<dpdk::Eal> eal;
  std::deque<device::Device> devices;
  cm::Manager rdma_cm;
  device::UserAccounts accounts;
  std::vector<const device::Client*> clients;  // Their sessions own them.
};

}  // namespace braid::daemon
