#include "perf/sweep/rigs/cluster.h"

#include <algorithm>

#include "drivers/os/format.h"
#include "perf/sweep/rigs/remote.h"

namespace braid::sweep {
namespace {

/// The daemon of a `braid sweep --server`. Its end holds the faults, and ends with the connection.
class RemoteDaemon final : public Daemon {
 public:
  explicit RemoteDaemon(Agent& end) : end_(end) {}

  void hold(const Point& point) override { end_.call({{"do", "hold"}, {"point", point}}); }
  Reading read() override { return end_.call({{"do", "read"}}); }

 private:
  Agent& end_;
};

}  // namespace

Command local_end(const Options& options) {
  return {braid_program(), "run", "--quiet", "--", end_program(), "verbs", options.device};
}

Cluster::Cluster(const Options& options, const StopSignals& signals) : signals_(signals) {
  if (!options.user.empty()) user_.emplace(options.user);
  options.peer.empty() ? join_lab(options) : join_hosts(options);

  // The sweep's own traffic has its other faults on its QPs, which --user may set during a hold.
  holds_faults_ = std::ranges::any_of(options.points(), [&](const Point& point) {
    return point.is_job() ? point.has_faults() : point.rate_gbps > 0 || user_;
  });
  hold({});
}

void Cluster::join_lab(const Options& options) {
  std::optional<uid_t> qp_faults_user;
  if (user_ && options.job.empty()) qp_faults_user = user_->uid;
  for (const std::string& socket : lab_.emplace(options, user_).sockets()) {
    add(format("node {}", daemons_.size()),
        std::make_unique<LocalDaemon>(socket, "", qp_faults_user));
  }
}

void Cluster::join_hosts(const Options& options) {
  std::vector<ControlAddress> addresses;
  for (const std::string& peer : options.peers()) addresses.emplace_back("--peer", peer);

  std::unique_ptr<Daemon> own;
  try {
    own = std::make_unique<LocalDaemon>(channel::socket_path(), options.device);
  } catch (const std::runtime_error&) {
    if (options.job.empty()) throw;  // A job may be launched from a host that runs no daemon.
  }
  const std::string own_address = own ? own->read().address : "";

  for (const ControlAddress& address : addresses) {
    Agent& peer =
        peers_.emplace_back("the peer " + address.to_string(), address.connect(signals_), signals_);
    add(address.to_string(), std::make_unique<RemoteDaemon>(peer));
    if (description_.back().at("address") == own_address) own.reset();  // It is this host's.
  }
  if (own) add("this host", std::move(own));
}

void Cluster::add(const std::string& name, std::unique_ptr<Daemon> daemon) {
  const Daemon::Reading first = daemon->read();
  description_.push_back(
      {{"name", name}, {"address", first.address}, {"had_faults", first.has_faults}});
  daemons_.push_back(std::move(daemon));
}

std::unique_ptr<Agent> Cluster::start(std::string name, uint32_t node, Command command) const {
  Environment environment;
  if (user_) {
    command = user_->running(std::move(command));
    environment = user_->environment();
  }
  if (lab_) {
    command = Lab::on_node(node, std::move(command));
    environment.merge(lab_->environment());
  }
  return std::make_unique<Agent>(std::move(name), command, environment, signals_);
}

void Cluster::hold(const Point& point) {
  if (!holds_faults_) return;
  for (const auto& daemon : daemons_) daemon->hold(point);
}

CounterValues Cluster::counters() {
  CounterValues sum;
  for (const auto& daemon : daemons_) {
    for (const auto& [name, value] : daemon->read().counters) sum[name] += value;
  }
  return sum;
}

}  // namespace braid::sweep
