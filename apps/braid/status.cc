#include "apps/braid/status.h"

#include "apps/braid/control.h"
#include "drivers/config/units.h"
#include "drivers/os/format.h"

namespace braid::cli {
namespace {

std::string text(const Json& object, const char* key) { return object.at(key); }
uint64_t count(const Json& object, const char* key) { return object.at(key); }
std::string time(const Json& object, const char* key) {
  return format_time(Nanos(count(object, key)));
}

std::string describe_faults(const Json& faults) {
  std::string described;
  for (const char* kind : {"loss", "reorder", "duplicate", "corrupt"}) {
    const double probability = faults.at(kind);
    if (probability > 0) described += format(" {} {:g}%", kind, 100 * probability);
  }
  if (count(faults, "delay_ns") > 0) described += " delay " + time(faults, "delay_ns");
  if (const double gbps = faults.at("rate_gbps"); gbps > 0)
    described += format(" rate {:g}G", gbps);
  return described.empty() ? "" : "  injecting" + described;
}

void print_port(const Json& port) {
  const Json& counters = port.at("counters");
  fmt::print("  port {}  {}  {} Gb/s  {}{}  {} frames sent, {} received{}\n", text(port, "name"),
             text(port, "address"), count(port, "gbps"), port.at("link_up") ? "up" : "DOWN",
             port.at("drained") ? ", drained" : "", count(counters, "tx_frames"),
             count(counters, "rx_frames"), describe_faults(port.at("faults")));
}

void print_flows(const Json& flows) {
  constexpr const char* kRow = "      {:>4} {:>5} {:>6} {:>5} {:>9} {:>11} {:>9} {:>9}\n";
  fmt::print(kRow, "flow", "plane", "port", "fwnd", "rtt", "delivered", "marked", "resent");
  for (size_t id = 0; id < flows.size(); ++id) {
    const Json& flow = flows[id];
    fmt::print(kRow, id, count(flow, "plane"), count(flow, "source_port"), count(flow, "fwnd"),
               time(flow, "srtt_ns"), count(flow, "delivered"), count(flow, "marked"),
               count(flow, "retransmitted"));
  }
}

void print_qp(const Json& qp, bool with_flows) {
  fmt::print("    QP {:#08x}{}  {}", count(qp, "number"),
             count(qp, "tag") != 0 ? format(" tag {}", count(qp, "tag")) : "", text(qp, "state"));
  if (!qp.contains("peer")) {
    fmt::print("\n");
    return;
  }
  const Json& flows = qp.at("flows");
  fmt::print("  to {:#08x} at {}  profile {}  qwnd {}  rtt {}  {} flows\n", count(qp, "peer_qp"),
             text(qp, "peer"), text(qp, "profile"), count(qp, "qwnd"), time(qp, "srtt_ns"),
             flows.size());
  if (with_flows && !flows.empty()) print_flows(flows);
}

void print_device(const Json& device, bool with_flows) {
  fmt::print("{}  {}  MTU up to {}  idle: {}\n", text(device, "name"), text(device, "address"),
             count(device, "max_mtu"), text(device, "idle"));
  for (const Json& port : device.at("ports")) print_port(port);
  for (const Json& client : device.at("clients")) {
    fmt::print("  client {} (pid {}, uid {})  {} regions, reached by {}\n", text(client, "program"),
               count(client, "pid"), count(client, "uid"), count(client, "regions"),
               text(client, "memory_route"));
    for (const Json& qp : client.at("qps")) print_qp(qp, with_flows);
  }
  for (const auto& [name, value] : device.at("counters").items()) {
    if (value != 0) fmt::print("  {:<26}{:>16}\n", name, value.get<uint64_t>());
  }
}

}  // namespace

void print_status(const StatusOptions& options) {
  const Json status = Control().status();
  if (options.json) {
    fmt::print("{}\n", status.dump(2));
    return;
  }
  fmt::print("braidd {} (pid {})\n", text(status, "version"), count(status, "pid"));
  for (const Json& device : status.at("devices")) print_device(device, options.flows);
}

}  // namespace braid::cli
