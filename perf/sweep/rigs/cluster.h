#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "perf/sweep/daemon.h"
#include "perf/sweep/rigs/lab.h"
#include "perf/sweep/rigs/pair.h"

namespace braid::sweep {

/// The command that starts an end on the daemon at $BRAID_SOCKET.
Command local_end(const Options& options);

/// The daemons that a sweep runs on: those of a lab, or this host's and those of the peers.
class Cluster {
 public:
  /// Throws at once if the points need faults on the ports and a daemon refuses them.
  Cluster(const Options& options, const StopSignals& signals);

  bool is_lab() const { return lab_.has_value(); }
  Agent& first_peer() { return peers_.front(); }

  /// Starts an end as --user: on that node of a lab, or else on this host.
  std::unique_ptr<Agent> start(std::string name, uint32_t node, Command command) const;

  /// Daemon::hold on all of them. It does nothing, and needs no privilege, in a sweep that has no
  /// faults for the ports.
  void hold(const Point& point);

  /// Summed over the daemons.
  CounterValues counters();

  /// Each daemon's name and address, and whether it had faults before the sweep.
  const Json& description() const { return description_; }

 private:
  void join_lab(const Options& options);
  void join_hosts(const Options& options);
  void add(const std::string& name, std::unique_ptr<Daemon> daemon);

  const StopSignals& signals_;
  std::optional<User> user_;
  std::optional<Lab> lab_;
  std::deque<Agent> peers_;
  std::vector<std::unique_ptr<Daemon>> daemons_;
  Json description_ = Json::array();
  bool holds_faults_ = false;
};

}  // namespace braid::sweep
