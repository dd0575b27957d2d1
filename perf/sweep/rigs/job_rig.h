#pragma once

#include <functional>
#include <memory>

#include "perf/sweep/rigs/cluster.h"

namespace braid::sweep {

/// The user's job, with the faults on every port of the cluster while it runs.
class JobRig final : public Rig {
 public:
  /// Takes the end of each run's output, fit for a terminal.
  using Log = std::function<void(const std::string&)>;

  JobRig(const Options& options, Cluster& cluster, Log log);
  ~JobRig() override;

  Sample measure(const Trial& trial) override;

  /// The machine and the user that start the job.
  const Json& launcher() const { return runner_->description(); }

 private:
  void judge(const JobRun& run, Nanos timeout, Sample& sample) const;

  const Options& options_;
  Cluster& cluster_;
  const Log log_;
  std::unique_ptr<Agent> runner_;
};

}  // namespace braid::sweep
