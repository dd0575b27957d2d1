#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <vector>

#include "test/support/fake_host.h"

namespace braid::test {

/// A packet on its way from one host to the other.
struct Flight {
  wire::Kind kind() const { return wire::classify(body()); }
  Bytes body() const { return Bytes(bytes).first(bytes.size() - wire::kMcrcBytes); }
  std::optional<wire::DataPacket> data() const;
  std::optional<wire::Ack> ack() const;

  int from = 0;  // 0 for host a, 1 for host b.
  uint8_t plane = 0;
  Envelope envelope;  // As sent.
  std::vector<uint8_t> bytes;
  Nanos sent_at{};
  Nanos delay{};  // Beyond the link's own.
  bool dropped = false;
};

/// Each is a probability for one packet.
struct Faults {
  double loss = 0;
  double reorder = 0;
  double duplicate = 0;
  double corrupt = 0;
  double mark = 0;
};

/// Two engines joined by a link for each plane, in virtual time.
class TestBed {
 public:
  static constexpr uint32_t kDefaultMtu = 1024;

  struct Options {
    uint32_t mtu = kDefaultMtu;
    uint8_t planes = 1;
    uint32_t gbps = 100;
    uint32_t capacity_gbps = UINT16_MAX;
    uint32_t turn_packets = 1;
    uint32_t batch_buffers = EngineSettings().batch_buffers;
    std::optional<uint8_t> dscp;  // That the QPs ask for.
    Nanos one_way = 4us;
    Nanos start = 1ms;
    Nanos poll_interval{};  // Packets arrive in bursts this far apart.
    Nanos port_queue{};     // A port takes packets while it has no more than this long's worth.
    Profile profile = *builtin_profile("default", kIdealHost);
    RetryLimits limits{.timeout = 10ms};
    uint32_t psn = 0;
    // Host b's, where they are not host a's. It has no more planes than a.
    std::optional<uint32_t> mtu_of_b;
    std::optional<uint32_t> psn_of_b;
    std::optional<uint8_t> planes_of_b;
    bool verified = true;  // So that tests can begin with several messages. See Peer.
    uint64_t seed = 1;
  };

  TestBed() : TestBed(Options{}) {}
  explicit TestBed(Options bed_options);

  /// Brings one end to RTR and then RTS. Its tags all use its host's PSN.
  void connect(FakeHost& host, QueuePair& qp, uint32_t peer_qp);
  void connect(Endpoint& on_a, Endpoint& on_b);

  /// False when the condition still does not hold after `limit` of virtual time.
  bool run_until(const std::function<bool()>& done, Nanos limit = 10s);
  void run_for(Nanos time);

  /// Runs until the endpoint has that many send or receive completions.
  bool await_sends(const Endpoint& endpoint, size_t count);
  bool await_receives(const Endpoint& endpoint, size_t count);

  /// Hands bodies to a host as one burst, adding their mCRCs.
  void inject(FakeHost& to, const std::vector<std::vector<uint8_t>>& bodies, Ecn ecn = Ecn::kEct0);

  /// Takes everything that a host has to send, without delivering it.
  std::vector<Flight> take_output(FakeHost& from);

  /// Moves the clock and fires timers, without moving packets.
  void skip(Nanos time);

  Options options;
  Profile profile_of_b;
  FakeHost a;
  FakeHost b;
  Nanos now;
  Faults faults;
  std::function<void(Flight&)> tamper;  // Sees every packet as it leaves.

 private:
  void step(Nanos limit);
  void deliver();
  void deliver(FakeHost& to, uint8_t plane, std::span<Flight> flights);
  std::vector<Flight> transmit(int from, uint8_t plane, size_t most);
  void launch(Flight flight, Nanos arrival);
  bool chance(double probability);
  FakeHost& host(int index) { return index == 0 ? a : b; }

  std::mt19937_64 random_;
  std::multimap<Nanos, Flight> in_flight_;
  std::array<std::vector<Nanos>, 2> link_free_at_;
};

/// The body of a data packet, with its padding.
std::vector<uint8_t> encode(wire::DataPacket packet);
std::vector<uint8_t> encode(const wire::Ack& ack);
std::vector<uint8_t> encode(const wire::RnrCancel& cancel);
std::vector<uint8_t> encode(const wire::Echo& echo);

}  // namespace braid::test
