#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <deque>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "drivers/channel/rings.h"
#include "drivers/device/settings.h"
#include "drivers/os/poller.h"
#include "transport/engine.h"

namespace braid::device {

/// Where work requests come from: one client.
class WorkSource {
 public:
  /// Hands the engine what was posted to the queues whose bells have been rung.
  virtual void take_work() = 0;

  /// Some client's copy has failed, and nothing has been sent since.
  virtual void on_memory_fault() = 0;

  channel::Doorbell* doorbell = nullptr;
  int wake_fd = -1;  // An eventfd, which the client writes when it finds the worker asleep.

  bool completed = false;  // It has been given a completion in this pass.

 protected:
  ~WorkSource() = default;
};

/// The thread that owns a device's engine and ports. Everything but `call` is for that thread only.
class Worker {
 public:
  struct Plane {
    Plane(std::unique_ptr<Port> opened, const PlaneSettings& settings);

    std::unique_ptr<Port> port;
    Impairment impairment;
    bool backed_up = false;  // The port has frames that its device would not take.
  };

  /// There is a port for each of `settings.planes`.
  Worker(const DeviceSettings& settings, std::vector<std::unique_ptr<Port>> ports);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Runs `task` between two passes, after all work that was posted before the call, and waits for
  /// it. Its exceptions come out here. Only the control thread calls this.
  void call(absl::FunctionRef<void()> task);

  Engine& engine() { return engine_; }
  std::deque<Plane>& planes() { return planes_; }
  QpFaultTable& qp_faults() { return qp_faults_; }
  Nanos now() const { return now_; }

  void attach(WorkSource& source);
  void detach(WorkSource& source);

 private:
  void run();
  void read_clock();
  bool take_work();
  bool receive();
  bool transmit();
  bool serve_call();
  void report_memory_faults();
  void wake_pollers();
  void maintain();
  void rest();
  void set_wakeups(bool on);
  Nanos next_deadline();

  const Idle idle_;
  const Nanos linger_;  // How long it polls in vain before it sleeps.
  std::deque<Plane> planes_;
  Engine engine_;
  QpFaultTable qp_faults_;
  std::vector<WorkSource*> sources_;
  Poller poller_;
  Fd call_fd_;
  std::atomic<std::packaged_task<void()>*> call_ = nullptr;

  Nanos now_{};
  Nanos busy_at_{};
  Nanos streamed_at_{};  // When a burst was last more than half full.
  Nanos maintain_at_{};
  uint64_t memory_faults_ = 0;  // As last reported.
  uint32_t full_bursts_ = 0;    // Passes in a row that may have left packets in a port.
  bool wakeups_on_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace braid::device
