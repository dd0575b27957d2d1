#pragma once

#include "drivers/os/process.h"
#include "drivers/os/signals.h"
#include "perf/sweep/link.h"

namespace braid::sweep {

/// Runs the user's job, and ends every process of it after each run.
///
/// The process that has this object adopts the job's orphans, and is in a session of its own. So it
/// finds even a process that has left the job's session, and it outlives a sweep that is killed.
class JobRunner {
 public:
  explicit JobRunner(Command command);

  /// The run is cut short when `link` has input, as it has once the sweep has gone. Throws a
  /// UsageError if the command cannot be started.
  JobRun run(Nanos timeout, const std::string& pattern, const Link& link) const;

 private:
  const Command command_;
  const StopSignals signals_;
};

}  // namespace braid::sweep
