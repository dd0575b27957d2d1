#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "braid/verbs.h"
#include "drivers/channel/protocol.h"
#include "drivers/device/management_qp.h"
#include "drivers/device/worker.h"

namespace braid::device {

/// One verbs device: its settings and its worker. For the control thread.
class Device {
 public:
  struct EchoAnswer {
    Nanos round_trip;
    uint16_t active_ports;
    uint16_t flow_count;
  };

  Device(DeviceSettings settings, std::vector<std::unique_ptr<Port>> ports);

  const DeviceSettings& settings() const { return settings_; }
  Worker& worker() { return worker_; }
  ManagementQp& management_qp() { return management_qp_; }

  channel::DeviceInfo describe();
  std::vector<braid_plane_info> describe_planes();
  uint64_t next_domain_id() { return ++domains_; }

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

  void on_echo_response(const wire::Echo& echo);

  const DeviceSettings settings_;
  uint64_t domains_ = 0;
  uint16_t echo_tickets_ = 0;
  std::array<PendingEcho, kEchoes> echoes_;  // The worker's.
  Worker worker_;
  ManagementQp management_qp_{worker_};
};

}  // namespace braid::device
