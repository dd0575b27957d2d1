#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "braid/verbs.h"
#include "drivers/channel/protocol.h"
#include "drivers/common/event_socket.h"
#include "drivers/common/owner_thread.h"
#include "drivers/control/management_qp.h"
#include "drivers/worker/worker.h"

namespace braid::device {

/// One verbs device: its settings and its workers.
class Device {
 public:
  struct EchoAnswer {
    Nanos round_trip;
    uint16_t active_ports;
    uint16_t flow_count;
  };

  /// What the device has done since it began. The counters are summed over its workers.
  struct Report {
    Counters counters;
    std::vector<PortCounters> ports;
    std::vector<WorkerReport> workers;
    std::vector<size_t> buffers_in_use;  // By plane.
  };

  /// There is a port for each plane.
  Device(DeviceSettings settings, std::vector<PortQueues> ports);

  const DeviceSettings& settings() const { return settings_; }
  std::deque<Worker>& workers() { return thread_.guard(workers_); }
  Worker& worker(uint32_t index) { return workers()[index]; }
  ManagementQp& management_qp() { return thread_.guard(management_qp_); }
  EventFlusher& event_flusher() { return thread_.guard(event_flusher_); }

  uint64_t next_pd_id() { return ++last_pd_id_; }

  /// Null when one worker makes all of the atomic operations.
  std::mutex* reductions_mutex() { return workers_.size() > 1 ? &group_.reductions : nullptr; }

  /// Runs `task` while every worker is between two passes. It runs on the last worker's thread.
  void with_workers_paused(absl::FunctionRef<void()> task) { pause_from(0, task); }

  // These do not disturb the workers.
  channel::DeviceInfo describe() const;
  std::vector<braid_plane_info> describe_planes() const;
  const PortFacts& port_facts(size_t plane) const { return group_.planes[plane].queues[0]->facts; }
  const FaultSettings& faults(size_t plane) {
    return worker(0).planes()[plane].impairment.settings();
  }
  bool is_captured() const { return group_.planes.front().queues.front()->capture != nullptr; }

  Report report();
  void set_faults(size_t plane, const FaultSettings& faults);
  void set_drained(size_t plane, bool drained);

  // These two affect only QPs that connect later.
  void set_profiles(std::vector<ProfileRule> profiles);
  void set_qp_times(Nanos timeout, Nanos brnr_backoff);

  /// Null to stop.
  void set_capture(CaptureWriter* writer);

  /// Returns a ticket for the answer, which is kept until kEchoes more echoes have been sent.
  uint16_t send_echo(const Path& path);
  std::optional<EchoAnswer> echo_answer(uint16_t ticket);

 private:
  static constexpr size_t kEchoes = 256;

  struct PendingEcho {
    uint16_t ticket = 0;
    Nanos sent_at{};
    std::optional<EchoAnswer> answer;
  };

  Worker& owner_of(uint32_t qp_number) { return worker(steered_queue(qp_number, workers_.size())); }
  void on_each_worker(absl::FunctionRef<void(Worker&)> task);
  void pause_from(uint32_t first, absl::FunctionRef<void()> task);
  void on_echo_response(const wire::Echo& echo);

  const OwnerThread thread_;
  DeviceSettings settings_;
  std::vector<std::vector<ProfileRule>> earlier_profiles_;  // QPs may still point into them.
  uint64_t last_pd_id_ = 0;
  uint16_t echo_tickets_ = 0;
  std::array<PendingEcho, kEchoes> echoes_;  // Owned by the thread of `echoing_`.
  EventFlusher event_flusher_;
  WorkerGroup group_;
  std::deque<Worker> workers_;
  std::vector<braid_plane_info> planes_;  // Without `link_up`, which the workers keep.
  ManagementQp management_qp_{owner_of(ManagementQp::kNumber)};
  Worker& echoing_ = owner_of(0);  // Echoes are sent from QP 0, so its worker gets the answers.
};

}  // namespace braid::device
