#include "perf/sim/hosts/braid_transport.h"

#include <map>
#include <vector>

#include "perf/sim/hosts/engine_host.h"

namespace braid::sim {
namespace {

class BraidTransport final : public Transport {
 public:
  BraidTransport(const Scenario& scenario, Fabric& fabric, Application& application)
      : scenario_(scenario),
        fabric_(fabric),
        application_(application),
        random_(scenario.seed, Purpose::kHosts) {}

  void connect(Pair hosts) override {
    EngineHost& from = host(hosts.from);
    EngineHost& to = host(hosts.to);
    const Connection made{&from.add_end(connections_.size()), &to.add_end(connections_.size())};
    made.sender->connect(to);
    made.receiver->connect(from);
    connections_.push_back(made);
  }

  void send(ConnectionId connection, uint32_t bytes) override {
    Connection& ends = connections_[connection];
    const uint8_t tag = application_.needs_order() ? 0 : ends.sender->least_busy_tag();
    ends.receiver->post_receive(tag, ends.sent);
    ends.sender->post_write(tag, ends.sent++, bytes);
  }

  void on_links_changed() override {
    for (auto& [index, each] : hosts_) each.on_links_changed();
  }

  TransportTotals totals() const override {
    TransportTotals sum;
    for (const auto& [index, each] : hosts_) {
      const Counters& counters = each.counters();
      sum.delivered_bytes += counters.rx_payload_bytes;
      sum.data_packets += counters.tx_data_packets;
      sum.retransmits += counters.tx_retransmits;
      sum.spurious_retransmits += counters.rx_spurious_retransmits;
      sum.timeout_retransmits += counters.tx_timeout_retransmits;
      sum.acks += counters.tx_acks;
    }
    return sum;
  }

  uint64_t delivered_bytes(ConnectionId connection) const override {
    return connections_[connection].receiver->qp().receiver()->received_bytes();
  }

  uint32_t window(ConnectionId connection) const override {
    return connections_[connection].sender->qp().sender()->window().qwnd();
  }

 private:
  struct Connection {
    EngineHost::End* sender;
    EngineHost::End* receiver;
    uint64_t sent = 0;
  };

  // A host with no rank on it needs no engine.
  EngineHost& host(uint32_t index) {
    return hosts_.try_emplace(index, index, scenario_, fabric_, application_, random_)
        .first->second;
  }

  const Scenario& scenario_;
  Fabric& fabric_;
  Application& application_;
  Random random_;
  std::map<uint32_t, EngineHost> hosts_;
  std::vector<Connection> connections_;
};

}  // namespace

std::unique_ptr<Transport> make_braid_transport(const Scenario& scenario, Fabric& fabric,
                                                Application& application) {
  return std::make_unique<BraidTransport>(scenario, fabric, application);
}

}  // namespace braid::sim
