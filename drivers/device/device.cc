#include "drivers/device/device.h"

#include <algorithm>

#include "drivers/device/paths.h"

namespace braid::device {
namespace {

// A locally administered EUI-64, the same at each start, from the only thing that is sure to be
// unique in the cluster: the address.
uint64_t guid_of(const IpAddress& address) {
  std::array<uint8_t, 8> guid{};
  std::ranges::copy(std::span(address.bytes).last<8>(), guid.begin());
  for (size_t i = 0; i < 8; ++i) guid[1 + i % 3] ^= address.bytes[i];
  guid[0] = (guid[0] & 0xfc) | 2;
  return std::bit_cast<uint64_t>(guid);
}

}  // namespace

Device::Device(DeviceSettings settings, std::vector<std::unique_ptr<Port>> ports)
    : settings_(std::move(settings)), worker_(settings_, std::move(ports)) {
  worker_.call([this] {
    worker_.engine().ud().address = settings_.planes.front().port.address.address;
    worker_.engine().on_echo_response = [this](const wire::Echo& echo, const Origin& /*origin*/) {
      on_echo_response(echo);
    };
  });
}

std::vector<braid_plane_info> Device::describe_planes() {
  std::vector<braid_plane_info> planes;
  worker_.call([&] {
    for (const Plane& plane : worker_.engine().planes()) {
      const IpAddress& address = settings_.planes[planes.size()].port.address.address;
      planes.push_back({gid_of(address), plane.gbps, plane.link_up, plane.drained});
    }
  });
  return planes;
}

channel::DeviceInfo Device::describe() {
  const IpAddress& address = settings_.planes.front().port.address.address;
  channel::DeviceInfo info{
      .gid = gid_of(address), .guid = guid_of(address), .max_mtu = settings_.max_mtu()};
  settings_.name.copy(info.name.data(), info.name.size() - 1);
  for (const braid_plane_info& plane : describe_planes()) {
    info.gbps += plane.gbps;
    info.link_up |= plane.link_up;
  }
  return info;
}

uint16_t Device::send_echo(const Path& path) {
  const uint16_t ticket = ++echo_tickets_;
  worker_.call([&] {
    echoes_[ticket % kEchoes] = {ticket, worker_.now()};
    worker_.engine().send_echo(
        path, {.identifier = ticket, .timestamp = static_cast<uint32_t>(worker_.now().count())});
  });
  return ticket;
}

void Device::on_echo_response(const wire::Echo& echo) {
  PendingEcho& pending = echoes_[echo.identifier % kEchoes];
  if (pending.ticket != echo.identifier || pending.answer) return;
  pending.answer = {worker_.now() - pending.sent_at, echo.active_ports, echo.flow_count};
}

std::optional<Device::EchoAnswer> Device::echo_answer(uint16_t ticket) {
  PendingEcho pending;
  worker_.call([&] { pending = echoes_[ticket % kEchoes]; });
  return pending.ticket == ticket ? pending.answer : std::nullopt;
}

}  // namespace braid::device
