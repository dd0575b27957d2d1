#pragma once

#include <cstdint>
#include <memory>

#include "perf/sim/fabric/fabric.h"
#include "perf/sim/placement.h"
#include "perf/sim/scenario.h"

namespace braid::sim {

/// Connections are numbered from zero, in the order that they were made.
using ConnectionId = uint32_t;

/// What a transport tells the programs above it. The calls may send. A connection's messages are
/// numbered from zero.
class Application {
 public:
  /// Whether a connection's messages must arrive and complete in the order that they were sent.
  virtual bool needs_order() const { return true; }

  virtual void on_arrived(ConnectionId connection, uint64_t message) = 0;
  virtual void on_completed(ConnectionId connection, uint64_t message, bool succeeded) = 0;

  /// If asked for: a sender has heard about the packet that it sent at `sent_at`.
  virtual bool traces_acknowledgments() const { return false; }
  virtual void on_acknowledged(ConnectionId /*connection*/, Nanos /*sent_at*/) {}

 protected:
  ~Application() = default;
};

/// Over all hosts, since the start.
struct TransportTotals {
  uint64_t delivered_bytes = 0;  // Payload, the first time that it arrived.
  uint64_t data_packets = 0;     // Sent, retransmissions included.
  uint64_t retransmits = 0;
  uint64_t spurious_retransmits = 0;
  uint64_t timeout_retransmits = 0;
  uint64_t acks = 0;
};

/// The hosts of a simulation: everything between the workload and the fabric.
class Transport {
 public:
  /// The model that the scenario names.
  static std::unique_ptr<Transport> create(const Scenario& scenario, Fabric& fabric,
                                           Application& application);

  virtual ~Transport() = default;

  virtual void connect(Pair hosts) = 0;
  virtual void send(ConnectionId connection, uint32_t bytes) = 0;

  /// Links may have gone down or come up.
  virtual void on_links_changed() = 0;

  virtual TransportTotals totals() const = 0;
  virtual uint64_t delivered_bytes(ConnectionId connection) const = 0;

  /// The packets that the sender may have in flight.
  virtual uint32_t window(ConnectionId connection) const = 0;
};

}  // namespace braid::sim
