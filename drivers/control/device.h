#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "braid/verbs.h"
#include "drivers/channel/protocol.h"
#include "drivers/common/event_socket.h"
#include "drivers/control/management_qp.h"
#include "drivers/worker/worker.h"

namespace braid::device {

/// One verbs device: its settings and its workers. For the control thread.
class Device {
 public:
  struct EchoAnswer {
    Nanos round_trip;
    uint16_t active_ports;
    uint16_t flow_count;
  };

  /// What it has done since it began. The counters are summed over its workers.
  struct Report {
    Counters counters;
    std::vector<PortCounters> ports;
    std::vector<WorkerReport> workers;
    std::vector<size_t> buffers_in_use;  // By plane.
  };

  /// There is a port for each plane.
  Device(DeviceSettings settings, std::vector<Queues> ports);

  const DeviceSettings& settings() const { return settings_; }
  std::deque<Worker>& workers() { return workers_; }
  Worker& worker(uint32_t index) { return workers_[index]; }
  ManagementQp& management_qp() { return management_qp_; }
  EventFlusher& event_flusher() { return event_flusher_; }

  uint64_t next_pd_id() { return ++pds_; }

  /// Null when one worker makes all of the atomic operations.
  std::mutex* atomics_mutex() { return workers_.size() > 1 ? &group_.atomics : nullptr; }

  /// As Worker::call, but with every worker between two passes at once.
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

  // Both are for QPs that connect later.
  void set_profiles(std::vector<ProfileRule> profiles);
  void set_qp_times(Nanos timeout, Nanos brnr_backoff);

  /// Null to stop.
  void set_capture(CaptureWriter* writer);

  /// Returns a ticket for the answer, which is kept until kEchoes later ones have been asked for.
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

  DeviceSettings settings_;
  std::vector<std::vector<ProfileRule>> earlier_profiles_;  // QPs may still point into them.
  uint64_t pds_ = 0;
  uint16_t echo_tickets_ = 0;
  std::array<PendingEcho, kEchoes> echoes_;  // The echoing worker's.
  EventFlusher event_flusher_;
  WorkerGroup group_;
  std::deque<Worker> workers_;
  std::vector<braid_plane_info> planes_;  // But for `link_up`, which changes by itself.
  ManagementQp management_qp_{owner_of(ManagementQp::kNumber)};
  Worker& echoing_ = owner_of(0);  // Echoes are sent from QP 0, and so answered to it.
};

}  // namespace braid::device
