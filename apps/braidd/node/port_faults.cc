#include "apps/braidd/node/port_faults.h"

namespace braid::daemon {

const FaultSettings& PortFaults::standing(const device::Device& device, size_t plane) const {
  const auto found = standing_.find({&device, plane});
  return found != standing_.end() ? found->second : device.settings().planes[plane].faults;
}

void PortFaults::set_standing(device::Device& device, size_t plane, const FaultSettings& faults) {
  standing_[{&device, plane}] = faults;
  apply(device, plane);
}

void PortFaults::set_hold(const std::optional<Hold>& hold) {
  hold_ = hold;
  for (device::Device& device : devices_) {
    for (size_t plane = 0; plane < device.settings().planes.size(); ++plane) apply(device, plane);
  }
}

void PortFaults::apply(device::Device& device, size_t plane) {
  const FaultSettings& own = standing(device, plane);
  const bool is_held = hold_ && (hold_->device == nullptr || hold_->device == &device);
  device.set_faults(plane, is_held ? own.followed_by(hold_->faults) : own);
}

}  // namespace braid::daemon
