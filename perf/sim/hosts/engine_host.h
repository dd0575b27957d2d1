#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "perf/sim/hosts/transport.h"
#include "transport/datapath.h"

namespace braid::sim {

/// One Engine, driven in virtual time. It takes no time to run and moves no payload.
class EngineHost final : private ImmediateMover {
 public:
  /// One end of a connection.
  class End final : private TagListener {
   public:
    End(EngineHost& host, ConnectionId connection);

    const QueuePair& qp() const { return qp_; }
    void connect(const EngineHost& peer);

    /// An idle tag, which may be a new one, unless all that a QP can have are busy.
    uint8_t least_busy_tag() const;

    /// Both add the tag if it is the next.
    void post_receive(uint8_t tag, uint64_t message);
    void post_write(uint8_t tag, uint64_t message, uint32_t bytes);

   private:
    Tag& tag_at(uint8_t number);
    void on_send_completion(const Completion& completion) override;
    void on_receive_completion(const Completion& completion) override;
    void on_failure(const Failure& /*failure*/) override {}
    void on_receive_wanted(bool /*wanted*/) override {}

    EngineHost& host_;
    QueuePair& qp_;
    std::vector<uint32_t> outstanding_;  // Writes, for each tag.
  };

  EngineHost(uint32_t index, const Scenario& scenario, Fabric& fabric, Application& application,
             Random& random);

  /// Both ends of a connection take its number as their QP's.
  End& add_end(ConnectionId connection) { return ends_.emplace_back(*this, connection); }

  void on_links_changed();
  const Counters& counters() const { return engine_->counters(); }

 private:
  /// The port on one plane. Its event is a packet that arrives or, with none, room to send.
  struct Nic final : Actor {
    void act(Packet* packet) override;

    EngineHost* host = nullptr;
    Link* link = nullptr;
    uint8_t plane = 0;
    bool awaits_room = false;
    std::vector<Packet*> arrived;  // Since the last poll.
  };

  /// A completion, kept until the engine has returned.
  struct News {
    ConnectionId connection;
    uint64_t message;
    bool at_receiver;
    bool succeeded;
  };

  size_t perform(std::span<const Copy> copies) override { return copies.size(); }
  void set_time();
  void wake_at(Nanos time);
  void on_alarm();
  void receive(Nic& nic, std::span<Packet* const> packets);
  void trace(const Datagram& datagram);
  void transmit(Nic& nic);
  void proceed();

  const uint32_t index_;
  const Scenario& scenario_;
  Medium& medium_;
  Application& application_;
  Nanos poll_phase_;
  Nanos alarm_at_ = kNever;
  Alarm<EngineHost, &EngineHost::on_alarm> alarm_{this};

  std::vector<Nic> nics_;
  std::vector<News> news_;
  std::deque<End> ends_;  // Outlives the engine, whose tags refer to it.
  const std::unique_ptr<Datapath> datapath_;
  Engine* const engine_;
};

}  // namespace braid::sim
