#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "apps/braidd/node/metrics.h"
#include "apps/braidd/node/port_faults.h"
#include "apps/common/config/daemon_config.h"
#include "drivers/control/client.h"
#include "drivers/control/cm/manager.h"

namespace braid::daemon {

/// Everything that the daemon runs on this host: its devices, and the programs that use them.
struct Node {
  using OpenPort = device::PortQueues (*)(const PortSettings&);

  /// Opens every port and starts every worker.
  explicit Node(Config settings, OpenPort open_port = open_by_driver);

  static device::PortQueues open_by_driver(const PortSettings& settings);

  /// The user's account, below the daemon's. It lasts as long as anything is charged to it.
  std::shared_ptr<device::Account> account_of(uid_t user);

  Config config;          // As in use: a reload changes part of it.
  bool retiring = false;  // New programs are refused, and the daemon ends with its last client.
  Metrics metrics;
  std::optional<dpdk::Eal> eal;
  std::deque<device::Device> devices;
  PortFaults faults{devices};
  cm::Manager rdma_cm;
  std::shared_ptr<device::Account> account;  // The daemon's.
  std::map<uid_t, std::weak_ptr<device::Account>> user_accounts;
  std::vector<const device::Client*> clients;  // Their sessions own them.
};

/// Paths of keys, such as "devices[0].qp_timeout", whose values differed from those in use.
struct Reloaded {
  std::vector<std::string> applied;
  std::vector<std::string> need_restart;
};

/// Puts into effect the settings that belong to the process, and not to a device. If it throws,
/// nothing has changed.
void apply_daemon_settings(const Config& config, Node& node);

/// Reads the file again, applies what can change, and logs the outcome. If it throws, nothing has
/// changed.
Reloaded reload(Node& node);

/// Who made a connection, as the kernel recorded it then, and what that entitles them to.
struct Caller {
  /// `for_jobs` is set on a job socket: the devices that the socket offers.
  Caller(int socket, const Node& node, const std::optional<DeviceSet>& for_jobs);

  pid_t pid;  // Zero when it is outside our PID namespace.
  uid_t uid;
  bool is_administrator;
  DeviceSet devices;  // The devices that the caller may see and open.
};

}  // namespace braid::daemon
