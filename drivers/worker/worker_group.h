#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "drivers/common/settings.h"
#include "drivers/worker/handoff.h"
#include "drivers/worker/rate_share.h"

namespace braid::device {

/// A port's queues, one for each worker.
using Queues = std::vector<std::unique_ptr<Port>>;

/// All that a device's workers share. It outlives them, since each holds buffers of the others.
struct WorkerGroup {
  struct Plane {
    explicit Plane(Queues opened) : queues(std::move(opened)), mesh(queues.size()) {}

    Queues queues;
    HandoffMesh mesh;
    Impairment::Bottleneck bottleneck{};  // An injected one is the port's, not each queue's.
  };

  WorkerGroup(const DeviceSettings& settings, std::vector<Queues> ports)
      : rate_share(settings.workers, settings.capacity_gbps), wakeups(settings.workers) {
    for (Queues& queues : ports) planes.emplace_back(std::move(queues));
  }

  RateShare rate_share;
  std::vector<Wakeup> wakeups;  // By worker.
  std::deque<Plane> planes;
  std::mutex atomics;  // Held for each atomic operation or reduction on a program's memory.
};

}  // namespace braid::device
