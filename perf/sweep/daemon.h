// What the sweep does to a daemon as a whole, as opposed to its own QPs.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "drivers/admin/control.h"
#include "perf/sweep/link.h"

namespace braid::sweep {

class Daemon {
 public:
  /// Of the devices that are swept.
  struct Reading {
    std::string address;  // Of the first, which tells one daemon from another.
    bool has_faults = false;
    CounterValues counters;
  };

  virtual ~Daemon() = default;

  /// Adds the point's faults to all that the daemon's ports receive, in place of those held before.
  /// The daemon removes them when this object ends, or its process does.
  virtual void hold(const Point& point) = 0;

  virtual Reading read() = 0;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Daemon::Reading, address, has_faults, counters)

/// A daemon on this host.
class LocalDaemon final : public Daemon {
 public:
  /// An empty `device` stands for all of them. While faults are held, `qp_faults_user` may inject
  /// faults into its own QPs.
  LocalDaemon(const std::string& socket, std::string device,
              std::optional<uid_t> qp_faults_user = std::nullopt);

  void hold(const Point& point) override;
  Reading read() override;

 private:
  cli::Control control_;
  const std::string device_;
  const std::optional<uid_t> qp_faults_user_;
};

}  // namespace braid::sweep
