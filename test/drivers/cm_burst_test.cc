// Thousands of connections at once between two connection managers, in virtual time.

#include <gmock/gmock.h>

#include "drivers/control/cm/manager.h"

namespace braid::cm {
namespace {

using channel::CmCall;
using channel::CmReport;
using Verb = CmCall::Verb;

constexpr uint16_t kPort = 7174;
constexpr Nanos kStep = 1ms;
constexpr size_t kMessagesPerStep = 1024;  // Any more overflow the receiver's queue.
constexpr int kEventsPerStep = 20;

/// A daemon, and a program on it that answers its events as a client or a server would.
class Host {
 public:
  Host(uint8_t number, Host& peer, const Nanos& now)
      : address_(IpAddress::from_v4({10, 0, 0, number})),
        peer_(peer),
        now_(now),
        manager_({{.planes = {{.port = {.address = {address_, 120}}}}}},
                 [this](size_t, const IpAddress&, Bytes bytes) { send(bytes); }),
        channel_(call({Verb::kCreateChannel}).handle) {}

  void listen(uint32_t backlog) {
    const uint32_t id = create_id();
    call({Verb::kBind, id, 0, {{}, kPort}});
    call({Verb::kListen, id, backlog});
  }

  void begin_connecting() {
    call({Verb::kResolveAddress, create_id(), 0, {peer_.address_, kPort}});
  }

  void end_program() {
    manager_.release(this, now_);
    channel_ = 0;
  }

  void step() {
    for (Message& message : std::exchange(inbox_, {})) {
      manager_.on_message(0, peer_.address_, bytes_of(message), now_);
    }
    manager_.run_timers(now_);
    for (int left = kEventsPerStep; left > 0 && channel_ != 0; --left) {
      const CmReport event = call({Verb::kTakeEvent, channel_});
      if (event.handle == 0) return;
      ++events[event.event];
      answer(event);
    }
  }

  std::map<rdma_cm_event_type, int> events;
  int sent = 0;
  int lost = 0;

 private:
  CmReport call(const CmCall& request) { return manager_.serve(this, request, now_, pipe_); }
  uint32_t create_id() { return call({Verb::kCreateId, channel_, RDMA_PS_TCP}).handle; }

  void answer(const CmReport& event) {
    switch (event.event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        call({Verb::kResolveRoute, event.handle, 250});
        break;
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        call({Verb::kConnect, event.handle});
        break;
      case RDMA_CM_EVENT_CONNECT_REQUEST:
        call({Verb::kAccept, event.handle});
        break;
      case RDMA_CM_EVENT_CONNECT_RESPONSE:
        call({Verb::kEstablish, event.handle});
        break;
      default:
        break;
    }
  }

  void send(Bytes bytes) {
    ++sent;
    if (peer_.inbox_.size() == kMessagesPerStep) {
      ++lost;
    } else {
      peer_.inbox_.push_back(load<Message>(bytes.data()));
    }
  }

  const IpAddress address_;
  Host& peer_;
  const Nanos& now_;
  Fd pipe_;
  Manager manager_;
  uint32_t channel_;
  std::vector<Message> inbox_;
};

/// The parameter is the listener's backlog.
class Burst : public testing::TestWithParam<uint32_t> {
 protected:
  static constexpr int kConnections = 10'000;

  /// Runs until the server has had that event for every connection, and returns how long it took.
  Nanos run_until_all(rdma_cm_event_type event) {
    const Nanos began = now;
    for (; server.events[event] < kConnections && now < began + 60s; now += kStep) {
      client.step();
      server.step();
    }
    EXPECT_EQ(server.events[event], kConnections);
    return now - began;
  }

  Nanos now = 1s;
  Host server{1, client, now};
  Host client{2, server, now};
};

INSTANTIATE_TEST_SUITE_P(, Burst, testing::Values(1, 128));

TEST_P(Burst, GoesAtTheProgramsPaceWithAFewMessagesForEachConnection) {
  constexpr Nanos kOneEventEach = kConnections / kEventsPerStep * kStep;
  server.listen(GetParam());
  for (int each = 0; each < kConnections; ++each) client.begin_connecting();
  // The client's program has three events for each.
  EXPECT_LT(run_until_all(RDMA_CM_EVENT_ESTABLISHED), 4 * kOneEventEach);
  EXPECT_LE(std::exchange(client.sent, 0) + std::exchange(server.sent, 0), 12 * kConnections);

  client.end_program();
  EXPECT_LT(run_until_all(RDMA_CM_EVENT_DISCONNECTED), 2 * kOneEventEach);
  EXPECT_EQ(client.sent + server.sent, 2 * kConnections);
  EXPECT_EQ(client.lost + server.lost, 0);
}

}  // namespace
}  // namespace braid::cm
