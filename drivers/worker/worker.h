#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <atomic>
#include <deque>
#include <future>
#include <optional>
#include <thread>

#include "drivers/common/owner_thread.h"
#include "drivers/memory/copier_waker.h"
#include "drivers/os/poller.h"
#include "drivers/worker/busy_cpu_meter.h"
#include "drivers/worker/core_share.h"
#include "drivers/worker/idle_policy.h"
#include "drivers/worker/watch_list.h"
#include "drivers/worker/worker_group.h"
#include "transport/datapath.h"

namespace braid::device {

/// What a worker has done since it began.
struct WorkerReport {
  std::optional<int> cpu;  // If it is pinned.
  Nanos busy;              // In passes that found something to do.
  Nanos busy_cpu;          // The part of that for which it had its core. An estimate.
  Nanos total;
  uint32_t qps;
  HandoffCounters handoffs;
};

/// A thread that owns an engine, and one queue of each of the device's ports. Everything but `call`
/// and what says otherwise is for that thread only.
class Worker {
 public:
  struct Plane {
    Plane(SharedPort& shared, uint32_t worker, const PlaneSettings& settings);

    Port* const port;
    Impairment impairment;
    std::optional<Handoff> handoff;     // Unless this is the only worker.
    bool backed_up = false;             // The port has frames that its device would not take.
    std::atomic<bool> link_up = false;  // For any thread.
  };

  /// Changes only in a `call`, so the control thread may read it.
  struct Load {
    uint32_t qps = 0;
    uint32_t srqs = 0;
  };

  Worker(const DeviceSettings& settings, WorkerGroup& group, uint32_t index);
  ~Worker();

  /// Runs `task` between two passes, after all work that was posted before the call, and waits for
  /// it. Its exceptions come out here. Only the control thread calls this.
  void call(absl::FunctionRef<void()> task);

  uint32_t index() const { return index_; }
  BatchPool& batch_pool() { return engine_.batch_pool(); }  // Any thread may make a queue from it.
  CopierWaker::Group& copier_wakers() { return copier_wakers_; }  // And a mover.
  Engine& engine() { return own_thread_.guard(engine_); }
  std::deque<Plane>& planes() { return planes_; }
  QpFaultTable& qp_faults() { return own_thread_.guard(qp_faults_); }
  WatchList& sources() { return own_thread_.guard(sources_); }
  Nanos now() const { return own_thread_.guard(now_); }

  void set_drained(uint8_t plane, bool drained);
  WorkerReport report() const;

  Load load;

 private:
  void run();
  void read_clock();
  size_t burst_limit() const;
  bool receive();
  void share_receive_rate();
  void limit_hints();
  bool transmit(uint8_t index);
  bool serve_call();
  void report_memory_faults();
  void maintain();
  void on_large_burst();
  void pass_time();
  void yield_core();
  void rest();
  void set_wakeups(bool on);
  Nanos next_deadline();

  const OwnerThread control_thread_;
  OwnerThread own_thread_;
  WorkerGroup& group_;
  Wakeup& wakeup_;
  const uint32_t index_;
  const bool alone_;  // The device has no other worker.
  const std::optional<int> cpu_;
  IdlePolicy idle_;
  CoreShare core_share_;
  std::deque<Plane> planes_;
  Datapath datapath_;
  Engine& engine_ = datapath_.engine();
  QpFaultTable qp_faults_;
  Poller poller_;
  WatchList sources_{poller_, own_thread_};
  CopierWaker::Group copier_wakers_;
  std::array<Datagram, Engine::kMaxBurst> arrivals_;  // A port's burst, and those handed over.
  HandoffCounters handoffs_;
  std::atomic<std::packaged_task<void()>*> call_ = nullptr;

  const Nanos started_at_;
  Nanos now_{};
  Nanos busy_for_{};
  BusyCpuMeter busy_cpu_;
  Nanos maintain_at_{};
  uint32_t rate_share_version_ = 0;  // RateShare::version at the last `limit_hints`.
  uint64_t memory_faults_ = 0;       // As last reported.
  uint32_t full_bursts_ = 0;         // Passes in a row that may have left packets in a port.
  bool wakeups_on_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace braid::device
