// Two connection managers over a bad link, in virtual time.

#include <gmock/gmock.h>

#include <random>

#include "drivers/common/refusal.h"
#include "drivers/control/cm/manager.h"

namespace braid::cm {
namespace {

using channel::CmCall;
using channel::CmReport;
using testing::ElementsAre;
using Verb = CmCall::Verb;

constexpr uint16_t kPort = 7174;

IpAddress address_of(int host) {
  return IpAddress::from_v4({10, 0, 0, static_cast<uint8_t>(host + 1)});
}

class TwoManagers {
 public:
  explicit TwoManagers(uint64_t seed, double loss) : random_(seed), loss_(loss) {
    for (int host = 0; host < 2; ++host) {
      device::DeviceSettings settings{.planes = {{.port = {.address = {address_of(host), 120}}}}};
      managers_.emplace_back(
          std::vector{settings},
          [this, host](size_t, const IpAddress&, Bytes bytes) { launch(1 - host, bytes); });
      channels_[host] = call(host, {Verb::kCreateChannel}).handle;
    }
  }

  CmReport call(int host, const CmCall& request) {
    return managers_[host].serve(this, request, now, pipes_[host]);
  }

  uint32_t listen(uint32_t backlog = 0) {
    const uint32_t id = create(0);
    call(0, {Verb::kBind, id, 0, {{}, kPort}});
    call(0, {Verb::kListen, id, backlog});
    return id;
  }

  uint32_t connect(uint8_t first_byte = 0) {
    const uint32_t id = create(1);
    call(1, {Verb::kResolveAddress, id, 0, {address_of(0), kPort}});
    call(1, {Verb::kResolveRoute, id, 5000});
    EXPECT_THAT(events(1), ElementsAre(RDMA_CM_EVENT_ADDR_RESOLVED, RDMA_CM_EVENT_ROUTE_RESOLVED));
    call(1, {Verb::kConnect, id, 0, {}, {.private_data = {first_byte}}});
    return id;
  }

  /// Its handle is zero if none comes within two minutes.
  CmReport next_event(int host) {
    for (const Nanos limit = now + 120s; now < limit; step()) {
      if (const CmReport event = take(host); event.handle != 0) return event;
    }
    return {};
  }

  std::vector<rdma_cm_event_type> events(int host) {
    std::vector<rdma_cm_event_type> all;
    for (CmReport event = take(host); event.handle != 0; event = take(host))
      all.push_back(event.event);
    return all;
  }

  void run_for(Nanos time) {
    for (const Nanos limit = now + time; now < limit;) step();
  }

  void kill_program(int host) { managers_[host].release(this, now); }
  uint32_t channel(int host) const { return channels_[host]; }
  size_t ids() const { return managers_[0].id_count() + managers_[1].id_count(); }

  Nanos now = 1s;

 private:
  uint32_t create(int host) {
    return call(host, {Verb::kCreateId, channels_[host], RDMA_PS_TCP}).handle;
  }
  CmReport take(int host) { return call(host, {Verb::kTakeEvent, channels_[host]}); }

  // Each of up to two copies may be lost, or very late.
  void launch(int to, Bytes bytes) {
    for (uint64_t copies = 1 + random_() % 2; copies > 0; --copies) {
      if (std::bernoulli_distribution(loss_)(random_)) continue;
      const Nanos delay = 1ms * static_cast<int>(random_() % 4 == 0 ? random_() % 500 : 1);
      flights_.emplace(now + delay, std::pair(to, std::vector(bytes.begin(), bytes.end())));
    }
  }

  void step() {
    now = std::min({now + 1s, managers_[0].next_deadline(), managers_[1].next_deadline(),
                    flights_.empty() ? kNever : flights_.begin()->first});
    while (!flights_.empty() && flights_.begin()->first <= now) {
      const auto [to, bytes] = flights_.extract(flights_.begin()).mapped();
      managers_[to].on_message(0, address_of(1 - to), bytes, now);
    }
    for (Manager& manager : managers_) manager.run_timers(now);
  }

  std::mt19937_64 random_;
  double loss_;
  std::deque<Manager> managers_;
  std::array<uint32_t, 2> channels_{};
  std::array<Fd, 2> pipes_;
  std::multimap<Nanos, std::pair<int, std::vector<uint8_t>>> flights_;
};

TEST(ConnectionManager, EachEventComesOnceAndInOrderThroughHeavyLoss) {
  for (uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    TwoManagers hosts(seed, 0.5);
    const uint32_t listener = hosts.listen();
    const uint32_t active = hosts.connect(42);
    const CmReport request = hosts.next_event(0);
    ASSERT_EQ(request.event, RDMA_CM_EVENT_CONNECT_REQUEST);
    EXPECT_EQ(request.listener, listener);
    EXPECT_EQ(request.offer.private_data[0], 42);

    hosts.run_for(seed % 2 * 30s);  // A slow program, for longer than a silent peer is borne.
    hosts.call(0, {Verb::kAccept, request.handle, 0, {}, {.qp_number = 9}});
    const CmReport response = hosts.next_event(1);
    ASSERT_EQ(response.event, RDMA_CM_EVENT_CONNECT_RESPONSE);
    EXPECT_EQ(response.offer.qp_number, 9);
    hosts.call(1, {Verb::kEstablish, active});
    if (seed % 3 != 0) hosts.call(1, {Verb::kDisconnect, active});
    ASSERT_EQ(hosts.next_event(0).event, RDMA_CM_EVENT_ESTABLISHED);
    if (seed % 3 != 1) hosts.call(0, {Verb::kDisconnect, request.handle});

    hosts.run_for(30s);
    for (const int host : {0, 1}) {
      EXPECT_THAT(hosts.events(host), ElementsAre(RDMA_CM_EVENT_DISCONNECTED));
      hosts.kill_program(host);
    }
    hosts.run_for(2 * Handshake::kLongestWait);
    EXPECT_EQ(hosts.ids(), 0);
  }
}

TEST(ConnectionManager, ARejectionIsRepeatedAfterItsIdHasGone) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    TwoManagers hosts(seed, 0.5);
    hosts.listen();
    hosts.connect();
    const uint32_t passive = hosts.next_event(0).handle;
    hosts.call(0, {Verb::kReject, passive, 0, {}, {.private_data = {7}}});
    hosts.call(0, {Verb::kDestroyId, passive});
    const CmReport rejection = hosts.next_event(1);
    ASSERT_EQ(rejection.event, RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(rejection.status, 28);
    EXPECT_EQ(rejection.offer.private_data[0], 7);
    EXPECT_EQ(hosts.next_event(0).handle, 0);
  }
}

TEST(ConnectionManager, SilenceBecomesUnreachableAfterFourTimesTheRoutesLimit) {
  TwoManagers hosts(1, 1);
  hosts.connect();
  const Nanos began = hosts.now;
  const CmReport event = hosts.next_event(1);
  EXPECT_EQ(event.event, RDMA_CM_EVENT_UNREACHABLE);
  EXPECT_EQ(event.status, -ETIMEDOUT);
  EXPECT_NEAR((hosts.now - began) / 1ms, 20'000, 300);
}

TEST(ConnectionManager, RequestsBeyondTheBacklogComeInOrderAsTheProgramTakesEvents) {
  TwoManagers hosts(1, 0);
  hosts.listen(1);
  std::vector<uint32_t> ids;
  for (uint8_t number = 0; number < 4; ++number) {
    ids.push_back(hosts.connect(number));
    hosts.run_for(1s);
  }
  hosts.call(1, {Verb::kDestroyId, ids[2]});
  hosts.run_for(25s);
  EXPECT_EQ(hosts.ids(), 1 + 1 + 4);  // The listener, the request in its channel, and the senders.

  const Nanos began = hosts.now;
  for (const int number : {0, 1, 3}) EXPECT_EQ(hosts.next_event(0).offer.private_data[0], number);
  EXPECT_EQ(hosts.now, began);
  EXPECT_THAT(hosts.events(0), ElementsAre());
  EXPECT_THAT(hosts.events(1), ElementsAre());
}

TEST(ConnectionManager, AListenerThatMigratesToItsOwnChannelKeepsItsEventsInOrder) {
  TwoManagers hosts(1, 0);
  const uint32_t listener = hosts.listen();
  hosts.connect();
  hosts.run_for(2s);
  hosts.kill_program(1);
  hosts.run_for(2s);
  hosts.call(0, {Verb::kMigrate, listener, hosts.channel(0)});
  EXPECT_THAT(hosts.events(0), ElementsAre(RDMA_CM_EVENT_CONNECT_REQUEST, RDMA_CM_EVENT_REJECTED));
}

TEST(ConnectionManager, AProgramThatDiesRejectsWhatItHadNotSeenAndFreesItsPort) {
  TwoManagers hosts(1, 0);
  hosts.listen();
  EXPECT_THROW(hosts.listen(), device::Refusal);
  hosts.connect();
  hosts.run_for(2s);
  hosts.kill_program(0);
  EXPECT_EQ(hosts.next_event(1).status, 28);
  hosts.connect();
  EXPECT_EQ(hosts.next_event(1).status, 8);
}

TEST(ConnectionManager, AnswersToUnmatchedMessagesAreRateLimited) {
  size_t answers = 0;
  Manager manager({{.planes = {{.port = {.address = {address_of(0), 120}}}}}},
                  [&](size_t, const IpAddress&, Bytes) { ++answers; });
  const auto flood_at = [&](Nanos now) {
    for (uint32_t sender = 1; sender <= 3000; ++sender) {
      Message message{
          .kind = std::array{Kind::kRequest, Kind::kReply, Kind::kDisconnect}[sender % 3],
          .sender = sender};
      manager.on_message(0, address_of(1), bytes_of(message), now);
    }
    return std::exchange(answers, 0);
  };
  EXPECT_EQ(flood_at(1s), Manager::kUnmatchedBurst);
  EXPECT_EQ(flood_at(1s + 100ms), Manager::kUnmatchedAnswersPerSecond / 10);
  EXPECT_EQ(manager.id_count(), 0);
}

TEST(ConnectionManager, AListenerThatIsAMomentLateIsFoundAndOneThatNeverComesIsARejection) {
  TwoManagers late(1, 0);
  late.connect();
  late.run_for(100ms);
  EXPECT_THAT(late.events(1), ElementsAre());
  late.listen();
  EXPECT_EQ(late.next_event(0).event, RDMA_CM_EVENT_CONNECT_REQUEST);

  TwoManagers never(1, 0);
  never.connect();
  const CmReport rejection = never.next_event(1);
  EXPECT_EQ(rejection.event, RDMA_CM_EVENT_REJECTED);
  EXPECT_EQ(rejection.status, 8);
  EXPECT_LT(never.now, 3s);
}

}  // namespace
}  // namespace braid::cm
