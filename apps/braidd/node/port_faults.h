#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "drivers/control/device.h"

namespace braid::daemon {

/// Decides the faults of every port: the operator's, which stay until they are changed, and on top
/// of those the faults that one connection holds. The two are kept apart, so that the end of that
/// connection leaves exactly the operator's, including any that were set meanwhile.
class PortFaults {
 public:
  struct Hold {
    const void* holder = nullptr;
    FaultSettings faults;
    const device::Device* device = nullptr;  // Null for all of them.
    std::optional<uid_t> qp_faults_user;     // May inject faults into its own QPs meanwhile.
  };

  explicit PortFaults(std::deque<device::Device>& devices) : devices_(devices) {}

  /// The operator's faults, from the configuration or a command.
  const FaultSettings& standing(const device::Device& device, size_t plane) const;
  void set_standing(device::Device& device, size_t plane, const FaultSettings& faults);

  const std::optional<Hold>& hold() const { return hold_; }
  void set_hold(const std::optional<Hold>& hold);

 private:
  void apply(device::Device& device, size_t plane);

  std::deque<device::Device>& devices_;
  // A port that is not here has the faults that it started with.
  std::map<std::pair<const device::Device*, size_t>, FaultSettings> standing_;
  std::optional<Hold> hold_;
};

}  // namespace braid::daemon
