// The worker only copies numbers out. All formatting happens on the control thread.

#include <nlohmann/json.hpp>

#include "apps/braidd/admin/commands.h"
#include "apps/common/config/daemon_config.h"
#include "drivers/os/format.h"
#include "drivers/queues/verbs_codes.h"

namespace braid::daemon {
namespace {

using Json = nlohmann::ordered_json;
using device::Client;
using device::Device;
using device::WorkQueue;

struct QueueSnapshot {
  uint32_t number;
  ibv_qp_state state;
  const char* type;
  uint32_t worker;
  std::optional<braid_qp_info> connection;
  IpAddress peer;
  uint32_t peer_qp = 0;
  uint8_t dscp = 0;
  std::vector<braid_flow_info> flows;
};

QueueSnapshot snapshot_of(const WorkQueue& queue) {
  const device::RcQp* rc = queue.rc_qp();
  QueueSnapshot snapshot{queue.qp_number(), queue.state(), rc != nullptr ? "RC" : "UD",
                         queue.worker()};
  if (rc == nullptr) return snapshot;
  const QueuePair& qp = rc->engine_qp();
  if (qp.sender() == nullptr) return snapshot;
  snapshot.connection = rc->telemetry();
  snapshot.peer = qp.sender()->lanes().front().path.peer;
  snapshot.peer_qp = qp.peer_number();
  snapshot.dscp = qp.sender()->data_dscp();
  // The tags share the flows, so only the first tag lists them.
  if ((*qp.tags().begin())->number() != queue.qp_number() >> channel::kTagShift) return snapshot;
  for (const TxFlow* flow : qp.sender()->flows()) {
    snapshot.flows.push_back(device::telemetry_of(*flow));
  }
  return snapshot;
}

Json describe(const braid_flow_info& flow) {
  return {{"plane", flow.plane},
          {"source_port", flow.source_port},
          {"fwnd", flow.fwnd},
          {"in_flight", flow.in_flight},
          {"srtt_ns", flow.srtt_ns},
          {"mdev_ns", flow.mdev_ns},
          {"delivered", flow.delivered},
          {"marked", flow.marked},
          {"retransmitted", flow.retransmitted},
          {"timed_out", flow.timed_out}};
}

Json describe(const QueueSnapshot& queue) {
  Json json{{"number", queue.number & channel::kQpNumberMask},
            {"tag", queue.number >> channel::kTagShift},
            {"type", queue.type},
            {"worker", queue.worker},
            {"state", device::state_name(queue.state)}};
  if (!queue.connection) return json;
  const braid_qp_info& info = *queue.connection;
  json.update({{"peer", queue.peer.to_string()},
               {"peer_qp", queue.peer_qp},
               {"profile", info.profile},
               {"dscp", queue.dscp},
               {"qwnd", info.qwnd},
               {"qwnd_max", info.qwnd_max},
               {"in_flight", info.in_flight},
               {"target_gbps", info.target_gbps},
               {"srtt_ns", info.srtt_ns},
               {"min_rtt_ns", info.min_rtt_ns},
               {"sent_bytes", info.sent_bytes},
               {"received_bytes", info.received_bytes},
               {"flows", Json::array()}});
  for (const braid_flow_info& flow : queue.flows) json["flows"].push_back(describe(flow));
  return json;
}

Json describe(const Client& client) {
  const std::vector<WorkQueue*> queues = client.qps().objects();
  std::vector<QueueSnapshot> snapshots(queues.size());
  for (device::Worker& worker : client.device().workers()) {
    call_for_each(worker, std::views::iota(size_t{0}, queues.size()), [&](size_t at) {
      if (queues[at]->worker() == worker.index()) snapshots[at] = snapshot_of(*queues[at]);
    });
  }

  const device::ClientWorkers::Traffic traffic = client.workers().memory_traffic();
  Json json{{"pid", client.identity().pid},
            {"uid", client.identity().uid},
            {"program", client.identity().program},
            {"memory_route", "staged"},
            {"route_bytes", {{"mapped", traffic.mapped}, {"staged", traffic.staged}}},
            {"regions", client.mrs().count()},
            {"mapped_regions", client.mrs().mapped_count()},
            {"qps", Json::array()}};
  for (const QueueSnapshot& snapshot : snapshots) json["qps"].push_back(describe(snapshot));
  return json;
}

Json describe(const PortFacts& facts) {
  constexpr std::array kSteering{"none", "rss", "qp"};
  return {{"driver", facts.driver},
          {"mac", facts.mac},
          {"steering", kSteering.at(static_cast<size_t>(facts.steering))},
          {"checksum_offload", facts.checksum_offload},
          {"shared_with_kernel", facts.shared_with_kernel},
          {"numa_node", facts.numa_node ? Json(*facts.numa_node) : Json()}};
}

// A port without faults has only zeros here.
Json describe(const FaultSettings& faults) {
  const Burst burst = faults.loss > 0 ? faults.burst : Burst{.packets = 0};
  return {{"loss", faults.loss},
          {"burst", burst.packets},
          {"burst_ns", burst.time.count()},
          {"reorder", faults.reorder},
          {"duplicate", faults.duplicate},
          {"corrupt", faults.corrupt},
          {"delay_ns", faults.delay.count()},
          {"rate_gbps", faults.rate_gbps}};
}

Json describe(const device::WorkerReport& worker) {
  return {{"cpu", worker.cpu ? Json(*worker.cpu) : Json()},
          {"busy_ns", worker.busy.count()},
          {"busy_cpu_ns", worker.busy_cpu.count()},
          {"total_ns", worker.total.count()},
          {"qps", worker.qps},
          {"handed_off", worker.handoffs.handed_off},
          {"taken_in", worker.handoffs.taken_in},
          {"handoff_drops", worker.handoffs.dropped}};
}

Json describe(Device& device) {
  const device::DeviceSettings& settings = device.settings();
  const std::vector<braid_plane_info> planes = device.describe_planes();
  const auto [counters, ports, workers, buffers_in_use] = device.report();

  Json json{{"name", settings.name},
            {"address", settings.planes.front().port.address.address.to_string()},
            {"max_mtu", settings.max_mtu()},
            {"gbps", device.describe().gbps},
            {"idle", settings.idle == device::Idle::kSpin ? "spin" : "adaptive"},
            {"counters", Json::object()},
            {"rtt_histogram", counters.rtt_histogram},
            {"algorithm_counters", counters.algorithm},
            {"workers", Json::array()},
            {"ports", Json::array()},
            {"clients", Json::array()}};
  for (const device::WorkerReport& worker : workers) json["workers"].push_back(describe(worker));
  Json& totals = json["counters"];
  for (const CounterInfo& info : kCounterInfo)
    totals[std::string(info.name)] = counters.*info.value;
  for (size_t index = 0; index < planes.size(); ++index) {
    Json own = Json::object();
    for (const PortCounterInfo& info : kPortCounterInfo) {
      const std::string name(info.name);
      own[name] = ports[index].*info.value;
      totals[name] = totals.value(name, uint64_t{0}) + ports[index].*info.value;
    }
    const PortSettings& port = settings.planes[index].port;
    json["ports"].push_back({{"name", format("{}:{}", settings.name, index)},
                             {"device", port.device},
                             {"address", port.address.to_string()},
                             {"gbps", planes[index].gbps},
                             {"link_up", planes[index].link_up != 0},
                             {"drained", planes[index].drained != 0},
                             {"buffers_in_use", buffers_in_use[index]},
                             {"faults", describe(device.faults(index))},
                             {"counters", own}});
    json["ports"].back().update(describe(device.port_facts(index)));
  }
  return json;
}

}  // namespace

Json status_of(Node& node, DeviceSet devices, absl::FunctionRef<bool(uid_t)> is_shown) {
  Json status{{"version", BRAID_VERSION},
              {"pid", getpid()},
              {"uid", geteuid()},
              {"config", node.config.file},
              {"retiring", node.retiring},
              {"time_ns", monotonic_now().count()},
              {"config_digest", digest_of(node.config.written)},
              {"devices", Json::array()}};
  for (size_t index = 0; index < node.devices.size(); ++index) {
    if (!devices[index]) continue;
    Json json = describe(node.devices[index]);
    size_t clients = 0;
    size_t qps = 0;
    for (const Client* client : node.clients) {
      if (&client->device() != &node.devices[index]) continue;
      ++clients;
      qps += client->qps().size();
      if (is_shown(client->identity().uid)) json["clients"].push_back(describe(*client));
    }
    json.update({{"client_count", clients},
                 {"qp_count", qps},
                 {"cm_listeners", node.rdma_cm.addresses().listening_ports(index)}});
    status["devices"].push_back(std::move(json));
  }
  return status;
}

}  // namespace braid::daemon
