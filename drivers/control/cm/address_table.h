#pragma once

#include <map>
#include <optional>
#include <vector>

#include "drivers/channel/cm_protocol.h"
#include "drivers/common/device_set.h"
#include "drivers/common/settings.h"

namespace braid::cm {

/// The addresses of one rdma_cm id.
struct Binding {
  enum class Stage : uint8_t { kNew, kBound, kListening, kAddressResolved, kRouteResolved };

  const uint32_t handle;  // Random, and also the id's number on the wire.
  const uint16_t port_space;
  DeviceSet usable = kAllDevices;
  Stage stage = Stage::kNew;
  size_t device = 0;  // The device that reaches `remote`.
  channel::CmEndpoint local;
  channel::CmEndpoint remote;
};

/// The address of each of a daemon's devices, and the rdma_cm ports that are bound on them.
class AddressTable {
 public:
  explicit AddressTable(const std::vector<device::DeviceSettings>& devices);

  const IpAddress& address_of(size_t device) const { return devices_.at(device).address.address; }

  /// Port 0 picks a free port. The table points to `id` until `unbind`. Throws a Refusal.
  void bind(Binding& id, channel::CmEndpoint endpoint);
  void unbind(const Binding& id);

  /// Chooses the device that reaches `remote`, and binds if need be. False when no device does.
  bool resolve(Binding& id, channel::CmEndpoint remote);

  Binding* find_listener(size_t device, uint16_t port_space, uint16_t port) const;
  std::vector<uint16_t> listening_ports(size_t device) const;

 private:
  const IpAddress& first_address(const Binding& id) const;
  uint16_t free_port(const Binding& id, const IpAddress& address) const;
  bool is_free(const Binding& id, const channel::CmEndpoint& endpoint) const;
  std::optional<size_t> route(const Binding& id, const IpAddress& peer) const;
  bool listens_on(const Binding& id, size_t device) const;

  std::vector<PortSettings> devices_;  // The first port of each, whose address is the device's GID.
  std::multimap<std::pair<uint16_t, uint16_t>, Binding*> bound_;  // By port space and port.
};

}  // namespace braid::cm
