#include "drivers/control/cm/address_table.h"

#include <algorithm>
#include <bit>

#include "drivers/common/refusal.h"
#include "drivers/os/format.h"
#include "drivers/os/system.h"

namespace braid::cm {
namespace {

using channel::CmEndpoint;
using device::Refusal;
using device::require;
using Stage = Binding::Stage;

constexpr uint16_t kFirstEphemeralPort = 32768;
constexpr uint16_t kEphemeralPorts = 28232;

bool is_localhost(const IpAddress& address) {
  return address == IpAddress::from_v4({127, 0, 0, 1}) || address == IpAddress::parse("::1");
}

}  // namespace

AddressTable::AddressTable(const std::vector<device::DeviceSettings>& devices) {
  for (const device::DeviceSettings& each : devices) devices_.push_back(each.planes.front().port);
}

const IpAddress& AddressTable::first_address(const Binding& id) const {
  return address_of(std::countr_zero(id.usable.to_ulong()));
}

void AddressTable::bind(Binding& id, CmEndpoint endpoint) {
  require(id.local.port == 0, "rdma_bind_addr: the id already has an address; bind a new one");
  if (is_localhost(endpoint.address)) endpoint.address = first_address(id);
  const auto has_address = [&](const PortSettings& port) {
    return port.address.address == endpoint.address && id.usable[&port - devices_.data()];
  };
  if (!endpoint.is_wildcard() && std::ranges::none_of(devices_, has_address)) {
    throw Refusal(EADDRNOTAVAIL,
                  format("rdma_bind_addr: none of this program's Braid devices has {}; use an "
                         "address that `braid status` shows, such as {}",
                         endpoint.address.to_string(), first_address(id).to_string()));
  }
  if (endpoint.port == 0) {
    endpoint.port = free_port(id, endpoint.address);
  } else if (!is_free(id, endpoint)) {
    throw Refusal(
        EADDRINUSE,
        format("rdma_bind_addr: another rdma_cm id has port {}; choose another port, or 0 for any",
               endpoint.port));
  }
  bound_.emplace(std::pair(id.port_space, endpoint.port), &id);
  id.local = endpoint;
  id.stage = Stage::kBound;
}

void AddressTable::unbind(const Binding& id) {
  const auto [first, end] = bound_.equal_range({id.port_space, id.local.port});
  const auto own = std::find_if(first, end, [&](const auto& held) { return held.second == &id; });
  if (own != end) bound_.erase(own);
}

uint16_t AddressTable::free_port(const Binding& id, const IpAddress& address) const {
  const uint32_t start = secure_random() % kEphemeralPorts;
  for (uint32_t tried = 0; tried < kEphemeralPorts; ++tried) {
    const uint16_t port = kFirstEphemeralPort + (start + tried) % kEphemeralPorts;
    if (is_free(id, {address, port})) return port;
  }
  throw Refusal(EADDRINUSE, format("all {} of rdma_cm's ephemeral ports are in use; destroy ids "
                                   "that are finished, or bind to ports below {}",
                                   kEphemeralPorts, kFirstEphemeralPort));
}

// Two ids may share a port if they have no device in common, or have different addresses.
bool AddressTable::is_free(const Binding& id, const CmEndpoint& endpoint) const {
  const auto [first, end] = bound_.equal_range({id.port_space, endpoint.port});
  return std::all_of(first, end, [&](const auto& held) {
    const Binding& other = *held.second;
    return (id.usable & other.usable).none() ||
           (!endpoint.is_wildcard() && !other.local.is_wildcard() &&
            endpoint.address != other.local.address);
  });
}

// Prefers the device that has the peer's address, then one on its subnet, then one with a gateway.
std::optional<size_t> AddressTable::route(const Binding& id, const IpAddress& peer) const {
  std::optional<size_t> best;
  int best_rank = 0;
  for (size_t index = 0; index < devices_.size(); ++index) {
    const PortSettings& port = devices_[index];
    if (!id.usable[index] || !port.reaches(peer) ||
        (!id.local.is_wildcard() && id.local.address != port.address.address)) {
      continue;
    }
    const int rank =
        1 + (port.address.contains(peer) ? 1 : 0) + (port.address.address == peer ? 1 : 0);
    if (rank <= best_rank) continue;
    best = index;
    best_rank = rank;
  }
  return best;
}

bool AddressTable::resolve(Binding& id, CmEndpoint remote) {
  if (id.stage == Stage::kNew) bind(id, {});
  require(id.stage == Stage::kBound,
          "rdma_resolve_addr: the id is listening or has resolved an address; use a new one");
  if (remote.is_wildcard() || is_localhost(remote.address)) {
    remote.address = id.local.is_wildcard() ? first_address(id) : id.local.address;
  }
  const std::optional<size_t> device = route(id, remote.address);
  if (!device) return false;
  id.device = *device;
  id.local.address = address_of(*device);
  id.remote = remote;
  id.stage = Stage::kAddressResolved;
  return true;
}

bool AddressTable::listens_on(const Binding& id, size_t device) const {
  return id.stage == Stage::kListening && id.usable[device] &&
         (id.local.is_wildcard() || id.local.address == address_of(device));
}

Binding* AddressTable::find_listener(size_t device, uint16_t port_space, uint16_t port) const {
  for (auto [held, end] = bound_.equal_range({port_space, port}); held != end; ++held) {
    if (listens_on(*held->second, device)) return held->second;
  }
  return nullptr;
}

std::vector<uint16_t> AddressTable::listening_ports(size_t device) const {
  std::vector<uint16_t> ports;
  for (const auto& [key, binding] : bound_) {
    if (listens_on(*binding, device)) ports.push_back(binding->local.port);
  }
  return ports;
}

}  // namespace braid::cm
