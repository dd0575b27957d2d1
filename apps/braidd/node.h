#pragma once

#include <deque>
#include <optional>

#include "apps/braidd/config.h"
#include "apps/braidd/metrics.h"
#include "drivers/cm/manager.h"
#include "drivers/device/client.h"
#include "drivers/device/ledger.h"

namespace braid::daemon {

/// Everything that the daemon runs on this host: its devices, and the programs that use them.
struct Node {
  using OpenPort = device::Queues (*)(const PortSettings&);

  /// Opens every port and starts every worker.
  explicit Node(Config settings, OpenPort open_port = open_by_driver);

  static device::Queues open_by_driver(const PortSettings& settings);

  Config config;          // As in use: a reload changes part of it.
  bool retiring = false;  // New programs are refused, and the daemon ends with its last client.
  Metrics metrics;
  std::optional<dpdk::Eal> eal;
  std::deque<device::Device> devices;
  cm::Manager connections;
  device::Ledger ledger;
  std::vector<const device::Client*> clients;  // Their sessions own them.
};

}  // namespace braid::daemon
