#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "drivers/common/settings.h"
#include "drivers/worker/handoff.h"
#include "drivers/worker/rate_share.h"

namespace braid::device {

/// A port's queues, one for each worker.
using PortQueues = std::vector<std::unique_ptr<Port>>;

/// One plane's port, as all the workers share it.
struct SharedPort {
  explicit SharedPort(PortQueues opened) : queues(std::move(opened)), mesh(queues.size()) {}

  PortQueues queues;
  HandoffMesh mesh;
  Impairment::Bottleneck bottleneck{};  // An injected rate limit is for all the queues together.
};

/// All that a device's workers share. It outlives them, since each holds buffers of the others.
struct WorkerGroup {
  WorkerGroup(const DeviceSettings& settings, std::vector<PortQueues> ports)
      : rate_share(settings.workers, settings.capacity_gbps), wakeups(settings.workers) {
    for (PortQueues& queues : ports) planes.emplace_back(std::move(queues));
  }

  RateShare rate_share;
  std::vector<Wakeup> wakeups;  // By worker.
  std::deque<SharedPort> planes;
  std::mutex reductions;  // Held for each reduction in memory that the daemon has mapped.
};

}  // namespace braid::device
