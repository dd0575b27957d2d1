// What the models of rival transports share: ports, timers and the accounts of messages.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "perf/sim/hosts/transport.h"
#include "transport/base/ring.h"

namespace braid::sim {

std::unique_ptr<Transport> make_roce(const Scenario&, Fabric&, Application&);
std::unique_ptr<Transport> make_homa(const Scenario&, Fabric&, Application&);
std::unique_ptr<Transport> make_ttpoe(const Scenario&, Fabric&, Application&);
std::unique_ptr<Transport> make_dctcp(const Scenario&, Fabric&, Application&);

/// The classes that Braid's default DSCPs fall in, so that no rival's feedback waits behind data.
inline constexpr uint8_t kDataPriority = kLosslessPriority;
inline constexpr uint8_t kControlPriority = 5;

/// A deadline that is cheap to put off: it has an event only for the earliest time it was given.
class Timer final : private Actor {
 public:
  Timer(EventQueue& events, std::function<void()> expire)
      : events_(events), expire_(std::move(expire)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  bool is_set() const { return deadline_ != kNever; }
  void cancel() { deadline_ = kNever; }
  void set_after(Nanos delay) { set(events_.now() + delay); }
  void set(Nanos deadline);

 private:
  void act(Packet* none) override;

  EventQueue& events_;
  std::function<void()> expire_;
  Nanos deadline_ = kNever;
  Nanos event_at_ = kNever;
};

/// The headers of every model. Each gives the fields its own meaning, and leaves the rest at zero.
struct Header {
  uint8_t kind = 0;
  uint8_t flags = 0;
  uint32_t payload_bytes = 0;  // Not zero exactly for data.
  uint64_t message = 0;
  uint64_t sequence = 0;
  uint64_t limit = 0;
  uint64_t serial = 0;
  uint64_t bits = 0;
};

/// The state behind a stream of packets. It lives as long as its transport and never moves.
class Flow {
 public:
  /// Its port is free. Sends one data packet, or returns false and waits for Model::wake.
  virtual bool transmit() = 0;
  virtual void receive(const Header& header, bool marked) = 0;

  bool has_turn = false;  // It is in its port's queue.

 protected:
  ~Flow() = default;
};

/// How a packet travels.
struct Route {
  Route reversed() const { return {{hosts.to, hosts.from}, source_port}; }

  Pair hosts;
  uint16_t source_port;
};

/// Hosts that take no time, as Braid's do. A port gives its flows a packet each in turn, and asks
/// for one only when it is free and not paused. Control packets go ahead of them.
class Model : public Transport {
 public:
  /// `data_overhead` and `control_bytes` include the framing.
  Model(const Scenario& scenario, Fabric& fabric, Application& application, uint32_t data_overhead,
        uint32_t control_bytes);

  void on_links_changed() final {}
  TransportTotals totals() const final { return counted; }
  uint64_t delivered_bytes(ConnectionId id) const final { return accounts_[id].delivered_bytes; }

  Nanos now() const { return events.now(); }
  uint64_t packets_of(uint64_t bytes) const { return (bytes + mtu - 1) / mtu; }
  uint32_t wire_bytes(uint32_t payload_bytes) const { return payload_bytes + data_overhead_; }

  /// `flow` may have data for the port of `host`.
  void wake(uint32_t host, Flow& flow);

  /// Sends a packet to `receiver`, and counts it.
  void emit(const Route& route, uint8_t priority, Flow& receiver, const Header& header);

  /// Payload has reached its receiver for the first time.
  void count_delivered(ConnectionId connection, uint32_t bytes);

  /// Each part of a message arrives once, and then completes once. Both may send.
  void part_arrived(ConnectionId connection, uint64_t message);
  void part_completed(ConnectionId connection, uint64_t message);

  EventQueue& events;
  const uint32_t mtu;
  TransportTotals counted;

 protected:
  ConnectionId add_connection();

  /// With a source port of its own, and so a path of its own under ECMP.
  Route new_route(Pair hosts) { return {hosts, static_cast<uint16_t>(random_.next())}; }

  /// Returns its number on the connection.
  uint64_t add_message(ConnectionId connection, uint32_t parts);

 private:
  /// Its event is a packet that arrives or, with none, a chance to send.
  struct Port final : Actor {
    void act(Packet* packet) override;
    void await_room();

    Model* model = nullptr;
    Link* link = nullptr;
    bool awaits_room = false;
    Ring<Flow*> turns;
  };

  struct Account {
    struct Message {
      uint32_t unarrived_parts;
      uint32_t uncompleted_parts;
    };

    uint64_t delivered_bytes = 0;
    uint64_t arrived = 0;    // Every message below this has.
    uint64_t completed = 0;  // The same, and the number of the first in `messages`.
    Ring<Message> messages;
  };

  Medium& medium_;
  Application& application_;
  const uint32_t data_overhead_;
  const uint32_t control_bytes_;
  Random random_;
  std::vector<Port> ports_;
  std::vector<Account> accounts_;
};

}  // namespace braid::sim
