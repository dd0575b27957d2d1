#include "drivers/control/device.h"

#include <algorithm>

#include "drivers/queues/qp/paths.h"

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

std::deque<Worker> start_workers(const DeviceSettings& settings, WorkerGroup& group) {
  std::deque<Worker> workers;
  while (workers.size() < settings.workers) workers.emplace_back(settings, group, workers.size());
  return workers;
}

/// The rate of the planes that are in use. While none is, the rate of all the planes.
uint32_t link_gbps(std::span<const braid_plane_info> planes) {
  uint32_t in_use = 0;
  uint32_t all = 0;
  for (const braid_plane_info& plane : planes) {
    all += plane.gbps;
    if (plane.link_up != 0 && plane.drained == 0) in_use += plane.gbps;
  }
  return in_use != 0 ? in_use : all;
}

template <class Array>
void add_elements(Array& total, const Array& part) {
  std::ranges::transform(total, part, total.begin(), std::plus());
}

template <class Set, class Infos>
void add_counters(Set& total, const Set& part, const Infos& infos) {
  for (const auto& info : infos) total.*info.value += part.*info.value;
}

}  // namespace

Device::Device(DeviceSettings settings, std::vector<PortQueues> ports)
    : settings_(std::move(settings)),
      group_(settings_, std::move(ports)),
      workers_(start_workers(settings_, group_)) {
  echoing_.call([this] {
    echoing_.engine().dispatcher().on_echo_response =
        [this](const wire::Echo& echo, const Origin& /*origin*/) { on_echo_response(echo); };
    for (const Plane& plane : echoing_.engine().planes()) {
      const IpAddress& address = settings_.planes[planes_.size()].port.address.address;
      planes_.push_back({gid_of(address), plane.gbps});
    }
  });
}

void Device::on_each_worker(absl::FunctionRef<void(Worker&)> task) {
  for (Worker& each : workers_) each.call([&] { task(each); });
}

// Each worker calls the next on behalf of the control thread, so all of them end up waiting.
void Device::pause_from(uint32_t first, absl::FunctionRef<void()> task) {
  if (first == workers_.size()) return task();
  worker(first).call([&] { pause_from(first + 1, task); });
}

Device::Report Device::report() {
  Report report{.ports = std::vector<PortCounters>(planes_.size()),
                .buffers_in_use = std::vector<size_t>(planes_.size())};
  on_each_worker([&](Worker& each) {
    const Counters& counters = each.engine().counters();
    add_counters(report.counters, counters, kCounterInfo);
    add_elements(report.counters.rtt_histogram, counters.rtt_histogram);
    add_elements(report.counters.algorithm, counters.algorithm);
    for (size_t plane = 0; plane < planes_.size(); ++plane) {
      const Port& port = *each.planes()[plane].port;
      add_counters(report.ports[plane], port.counters, kPortCounterInfo);
      report.buffers_in_use[plane] += port.buffers_in_use();
    }
    report.workers.push_back(each.report());
  });
  return report;
}

void Device::set_faults(size_t plane, const FaultSettings& faults) {
  on_each_worker([&](Worker& each) { each.planes()[plane].impairment.configure(faults); });
}

void Device::set_profiles(std::vector<ProfileRule> profiles) {
  with_workers_paused([&] { settings_.profiles.swap(profiles); });
  earlier_profiles_.push_back(std::move(profiles));
}

void Device::set_qp_times(Nanos timeout, Nanos brnr_backoff) {
  with_workers_paused([&] {
    settings_.qp_timeout = timeout;
    settings_.brnr_backoff = brnr_backoff;
  });
}

void Device::set_drained(size_t plane, bool drained) {
  planes_[plane].drained = drained;
  on_each_worker([&](Worker& each) { each.set_drained(plane, drained); });
}

void Device::set_capture(CaptureWriter* writer) {
  on_each_worker([&](Worker& each) {
    for (Worker::Plane& plane : each.planes()) plane.port->capture = writer;
  });
}

std::vector<braid_plane_info> Device::describe_planes() const {
  std::vector<braid_plane_info> planes = planes_;
  for (size_t plane = 0; plane < planes.size(); ++plane) {
    planes[plane].link_up = echoing_.planes()[plane].link_up;
  }
  return planes;
}

channel::DeviceInfo Device::describe() const {
  const IpAddress& address = settings_.planes.front().port.address.address;
  channel::DeviceInfo info{.gid = gid_of(address),
                           .guid = guid_of(address),
                           .max_mtu = settings_.max_mtu(),
                           .workers = settings_.workers,
                           .refused_dscps = ~settings_.allowed_dscps.to_ullong()};
  settings_.name.copy(info.name.data(), info.name.size() - 1);
  settings_.pci_address.copy(info.pci_address.data(), info.pci_address.size() - 1);
  const std::vector<braid_plane_info> planes = describe_planes();
  info.link_up = std::ranges::any_of(planes, &braid_plane_info::link_up);
  const uint32_t worker_gbps = std::min(settings_.capacity_gbps, port_facts(0).most_gbps);
  info.gbps = std::min(link_gbps(planes), settings_.workers * worker_gbps);
  return info;
}

uint16_t Device::send_echo(const Path& path) {
  const uint16_t ticket = ++echo_tickets_;
  echoing_.call([&] {
    echoes_[ticket % kEchoes] = {ticket, echoing_.now()};
    echoing_.engine().send_echo(
        path, {.identifier = ticket, .timestamp = static_cast<uint32_t>(echoing_.now().count())});
  });
  return ticket;
}

void Device::on_echo_response(const wire::Echo& echo) {
  PendingEcho& pending = echoes_[echo.identifier % kEchoes];
  if (pending.ticket != echo.identifier || pending.answer) return;
  pending.answer = {echoing_.now() - pending.sent_at, echo.active_ports, echo.flow_count};
}

std::optional<Device::EchoAnswer> Device::echo_answer(uint16_t ticket) {
  PendingEcho pending;
  echoing_.call([&] { pending = echoes_[ticket % kEchoes]; });
  return pending.ticket == ticket ? pending.answer : std::nullopt;
}

}  // namespace braid::device
