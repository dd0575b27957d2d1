#include <algorithm>
#include <array>
#include <map>

#include "apps/braid/admin/control.h"
#include "drivers/config/units.h"
#include "drivers/os/format.h"
#include "drivers/port/faults/loss_model.h"

namespace braid::cli {
namespace {

std::string text(const Json& object, const char* key) { return object.at(key); }
uint64_t count(const Json& object, const char* key) { return object.at(key); }
std::string time(const Json& object, const char* key) {
  return format_time(Nanos(count(object, key)));
}

/// One object of the status, and the same one a moment before; `then` is null if it is new.
struct Change {
  Change at(const char* key) const {
    return {&now->at(key), then != nullptr ? &then->at(key) : nullptr};
  }

  Change at(size_t index) const {
    return {&now->at(index), then != nullptr && index < then->size() ? &then->at(index) : nullptr};
  }

  /// A counter that has fallen was restarted from zero, as when a QP is reset.
  double growth(const char* key) const {
    const auto later = now->value(key, uint64_t{0});
    const auto earlier = then != nullptr ? then->value(key, uint64_t{0}) : 0;
    return static_cast<double>(later >= earlier ? later - earlier : later);
  }

  const Json* now;
  const Json* then;
};

std::string percent(double part, double whole) {
  return format("{:.1f}%", whole > 0 ? 100 * part / whole : 0);
}

std::string describe_faults(const Json& faults) {
  std::string described;
  for (const char* kind : {"loss", "reorder", "duplicate", "corrupt"}) {
    const double probability = faults.at(kind);
    if (probability > 0) described += format(" {} {:g}%", kind, 100 * probability);
  }
  const Burst burst{Nanos(count(faults, "burst_ns")), faults.at("burst").get<double>()};
  if (!burst.is_independent()) described += " burst " + burst.to_string();
  if (count(faults, "delay_ns") > 0) described += " delay " + time(faults, "delay_ns");
  if (const double gbps = faults.at("rate_gbps"); gbps > 0)
    described += format(" rate {:g}G", gbps);
  return described.empty() ? "" : "  injecting" + described;
}

std::string describe_size(double bytes) {
  constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return format("{:.{}f} {}", bytes, unit > 0 ? 1 : 0, kUnits[unit]);
}

std::string describe_routes(const Json& bytes) {
  std::string described;
  for (const auto& [route, words] : {std::pair{"mapped", "through mapped memory (the fast path)"},
                                     {"staged", "through its copier (one more copy)"}}) {
    if (count(bytes, route) == 0) continue;
    described += format("{} {} {}", described.empty() ? "moved" : ", and",
                        describe_size(bytes.at(route)), words);
  }
  return described.empty() ? "moved nothing yet" : described;
}

class View {
 public:
  View(const ViewOptions& options, double nanos)
      : options_(options), nanos_(std::max(nanos, 1.0)) {}

  template <class... Arguments>
  void line(fmt::format_string<Arguments...> pattern, Arguments&&... arguments) {
    out += format(pattern, std::forward<Arguments>(arguments)...) + '\n';
  }

  void add_device(Change device) {
    const Json& now = *device.now;
    const Change counters = device.at("counters");
    line("{}  {}  MTU up to {}  idle: {}", text(now, "name"), text(now, "address"),
         count(now, "max_mtu"), text(now, "idle"));
    line("  {}  resent {}  marked {}", rates(counters, "tx_payload_bytes", "rx_payload_bytes"),
         percent(counters.growth("tx_retransmits"), counters.growth("tx_data_packets")),
         percent(counters.growth("rx_ce_marks"), counters.growth("rx_data_packets")));
    add_workers(device.at("workers"));
    for (size_t plane = 0; plane < now.at("ports").size(); ++plane)
      add_port(device.at("ports").at(plane));
    add_clients(device.at("clients"));
    if (const size_t shown = now.at("clients").size(); count(now, "client_count") > shown) {
      line("  clients of other users: {}", count(now, "client_count") - shown);
    }
    if (!options_.counters) return;
    for (const auto& [name, value] : now.at("counters").items()) {
      if (value != 0) line("  {:<26}{:>16}", name, value.get<uint64_t>());
    }
  }

  std::string out;

 private:
  struct Busy {
    const Json* client;
    std::vector<Change> qps;
    double bytes = 0;
  };

  static double traffic(Change qp) { return qp.growth("sent_bytes") + qp.growth("received_bytes"); }

  std::string rates(Change object, const char* sent, const char* received) const {
    return format("tx {:.2f} rx {:.2f} Gb/s", 8 * object.growth(sent) / nanos_,
                  8 * object.growth(received) / nanos_);
  }

  void add_workers(Change workers) {
    for (size_t index = 0; index < workers.now->size(); ++index) {
      const Change worker = workers.at(index);
      const Json& cpu = worker.now->at("cpu");
      line("  worker {}{}  busy {}", index,
           cpu.is_null() ? "" : format(" on cpu {}", cpu.get<int>()),
           percent(worker.growth("busy_ns"), worker.growth("total_ns")));
    }
  }

  void add_port(Change port) {
    const Json& now = *port.now;
    line("  port {}  {}  {} Gb/s  {}{}  {}{}", text(now, "name"), text(now, "address"),
         count(now, "gbps"), now.at("link_up") ? "up" : "DOWN",
         now.at("drained") ? ", drained" : "",
         rates(port.at("counters"), "tx_frame_bytes", "rx_frame_bytes"),
         describe_faults(now.at("faults")));
  }

  void add_clients(Change clients) {
    const auto key_of = [](const Json& qp) {
      return std::pair(count(qp, "number"), count(qp, "tag"));
    };
    std::map<std::pair<uint64_t, uint64_t>, const Json*> earlier;
    for (const Json& client : *clients.then) {
      for (const Json& qp : client.at("qps")) {
        if (qp.contains("peer")) earlier[key_of(qp)] = &qp;
      }
    }
    std::vector<Busy> all;
    for (const Json& client : *clients.now) {
      Busy& busy = all.emplace_back(Busy{&client});
      for (const Json& qp : client.at("qps")) {
        busy.qps.push_back({&qp, earlier[key_of(qp)]});
        busy.bytes += traffic(busy.qps.back());
      }
      std::ranges::sort(busy.qps, {}, [](Change qp) { return std::pair(-traffic(qp), qp.now); });
    }
    std::ranges::sort(all, {},
                      [](const Busy& busy) { return std::pair(-busy.bytes, busy.client); });
    for (const auto& [client, qps, bytes] : all) {
      line("  client {} (pid {}, uid {})  {} regions, {} mapped", text(*client, "program"),
           count(*client, "pid"), count(*client, "uid"), count(*client, "regions"),
           count(*client, "mapped_regions"));
      line("    {}", describe_routes(client->at("route_bytes")));
      for (const Change qp : qps) add_qp(qp);
    }
  }

  void add_qp(Change qp) {
    const Json& now = *qp.now;
    const std::string start = format(
        "    QP {:#08x}{}  {}", count(now, "number"),
        count(now, "tag") != 0 ? format(" tag {}", count(now, "tag")) : "", text(now, "state"));
    if (!now.contains("peer")) return line("{}", start);
    const Json& flows = now.at("flows");
    line("{}  to {:#08x} at {}  {}  rtt {}  qwnd {}  {} flows  profile {}", start,
         count(now, "peer_qp"), text(now, "peer"), rates(qp, "sent_bytes", "received_bytes"),
         time(now, "srtt_ns"), count(now, "qwnd"), flows.size(), text(now, "profile"));
    if (options_.flows && !flows.empty()) add_flows(qp.at("flows"));
  }

  void add_flows(Change flows) {
    constexpr const char* kRow = "      {:>4} {:>5} {:>6} {:>5} {:>9} {:>10} {:>11} {:>9} {:>9}";
    line(kRow, "flow", "plane", "port", "fwnd", "rtt", "packets/s", "delivered", "marked",
         "resent");
    for (size_t id = 0; id < flows.now->size(); ++id) {
      const Json& flow = flows.now->at(id);
      line(kRow, id, count(flow, "plane"), count(flow, "source_port"), count(flow, "fwnd"),
           time(flow, "srtt_ns"), std::llround(flows.at(id).growth("delivered") * 1e9 / nanos_),
           count(flow, "delivered"), count(flow, "marked"), count(flow, "retransmitted"));
    }
  }

  const ViewOptions options_;
  const double nanos_;
};

}  // namespace

std::string view_of(const Json& now, const Json& before, const ViewOptions& options) {
  const Change status{&now, &before};
  View view(options, status.growth("time_ns"));
  view.line("braidd {} (pid {}){}", text(now, "version"), count(now, "pid"),
            now.at("retiring") ? "  retiring: it refuses new programs, and ends when idle" : "");
  for (size_t index = 0; index < now.at("devices").size(); ++index)
    view.add_device(status.at("devices").at(index));
  return view.out;
}

}  // namespace braid::cli
