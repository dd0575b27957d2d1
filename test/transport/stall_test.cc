// Movers that are late or stalled: they fail no QP, look like no loss, and delay no other client.

#include "test/transport/pair.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

constexpr Nanos kGiveUpAfter = 80ms;  // The test bed's timeout, times its eight tries.
constexpr Nanos kLongStall = 5s;      // Outlasts 32 attempts, and a wrap of the timestamps.

/// One request, and the end whose mover stalls under it.
struct Case {
  Operation operation;
  uint32_t bytes;
  bool at_requester;
};

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const Operation operation : {Operation::kWrite, Operation::kSend, Operation::kRead}) {
    for (const uint32_t bytes : {100U, 40 * kMtu}) {
      for (const bool at_requester : {false, true})
        cases.push_back({operation, bytes, at_requester});
    }
  }
  return cases;
}

std::string name_of(const testing::TestParamInfo<Case>& info) {
  const auto [operation, bytes, at_requester] = info.param;
  const std::string verb = is_write(operation) ? "Write" : is_read(operation) ? "Read" : "Send";
  return verb + std::to_string(bytes) + (at_requester ? "AtRequester" : "AtResponder");
}

// A long request fills its client's queue, and a short one does not.
class Stall : public testing::TestWithParam<Case>, public Pair {
 protected:
  Stall() : Pair(Options{.batch_buffers = 32}) {}

  FakeMover& mover() { return GetParam().at_requester ? a.memory : b.memory; }

  void stall_and_post() {
    mover().stalled = true;
    responder.receive(remote.whole());
    requester.access(GetParam().operation, local.sge(0, GetParam().bytes), remote.whole());
  }

  void limit_rnr_retries(Endpoint& end) {
    RetryLimits limits = options.limits;
    limits.rnr_retry = 0;
    end.qp->set_retry_limits(limits);
  }

  void expect_success_on_resuming(Nanos within) {
    EXPECT_FALSE(requester.tag->failed());
    EXPECT_FALSE(responder.tag->failed());
    EXPECT_THAT(requester.sends, IsEmpty());
    mover().stalled = false;
    skip(0ns);
    run_for(within);
    EXPECT_THAT(requester.send_statuses(), ElementsAre(Status::kSuccess));
    EXPECT_TRUE(arrived(GetParam().bytes));
  }
};

INSTANTIATE_TEST_SUITE_P(, Stall, testing::ValuesIn(all_cases()), name_of);

TEST_P(Stall, FailsNothingAndEndsAtOnce) {
  stall_and_post();
  run_for(kLongStall);
  EXPECT_EQ(counted_by_a().client_stalls + counted_by_b().client_stalls, 1);
  expect_success_on_resuming(1ms);
}

TEST_P(Stall, FailsNothingUnderLoss) {
  faults = {.loss = 0.1, .reorder = 0.1};
  stall_and_post();
  run_for(kLongStall);
  expect_success_on_resuming(20ms);
}

TEST_P(Stall, FailsNothingWhenTheTimeoutIsShorterThanItTakesToNotice) {
  for (Endpoint* end : {&requester, &responder}) end->qp->set_retry_limits({.timeout = 500us});
  stall_and_post();
  run_for(300ms);
  expect_success_on_resuming(1ms);
}

TEST_P(Stall, FailsNothingWhenTheOtherEndStallsToo) {
  stall_and_post();
  run_for(30ms);
  a.memory.stalled = b.memory.stalled = true;
  run_for(kLongStall);
  a.memory.stalled = b.memory.stalled = false;
  expect_success_on_resuming(1ms);
}

TEST_P(Stall, IsNotMeasuredAsARoundTrip) {
  stall_and_post();
  run_for(500ms);
  expect_success_on_resuming(1ms);
  EXPECT_LT(window().rtt().smoothed(), 100us);
  EXPECT_LT(responder.qp->sender()->window().rtt().smoothed(), 100us);
}

TEST_P(Stall, OfTheResponderUsesUpAFiniteRnrRetryAfterTheTimeout) {
  limit_rnr_retries(requester);
  limit_rnr_retries(responder);
  stall_and_post();
  run_for(kGiveUpAfter);
  EXPECT_FALSE(requester.tag->failed());
  run_for(kGiveUpAfter);
  if (GetParam().at_requester) {
    expect_success_on_resuming(1ms);
    return;
  }
  ASSERT_THAT(requester.send_statuses(), ElementsAre(Status::kRnrRetryExceeded));
  EXPECT_THAT(describe(requester.failures.at(0)), HasSubstr("stalled"));
}

TEST_P(Stall, DoesNotHideADeadPeer) {
  stall_and_post();
  run_for(1s);
  faults.loss = 1;
  run_for(kGiveUpAfter + 1ms);
  // A short read has all its data by now, and needs nothing more of its peer.
  const auto [operation, bytes, at_requester] = GetParam();
  const bool answered = is_read(operation) && bytes < kMtu && at_requester;
  EXPECT_EQ(requester.tag->failed(), !answered);
  mover().stalled = false;
  ASSERT_TRUE(await_sends(requester, 1));
  EXPECT_EQ(requester.sends[0].status, answered ? Status::kSuccess : Status::kRetryExceeded);
}

TEST(StalledPeer, IsRetriedWithOnePacketLessAndLessOften) {
  for (const bool reads : {false, true}) {
    for (const double loss : {0.0, 0.05}) {
      Pair pair({.batch_buffers = 32, .limits = {.timeout = 1s}});
      pair.write_packets(500);
      ASSERT_TRUE(pair.await_sends(pair.requester, 1));
      pair.faults.loss = loss;
      (reads ? pair.a : pair.b).memory.stalled = true;
      pair.requester.access(reads ? Operation::kRead : Operation::kWrite, pair.local.whole(),
                            pair.remote.whole());
      const Counters& counted = reads ? pair.counted_by_b() : pair.counted_by_a();
      pair.run_for(2s);
      const uint64_t before = counted.tx_data_packets;
      pair.run_for(2s);
      EXPECT_NEAR(counted.tx_data_packets - before, 20, 2) << reads << " at a loss of " << loss;
    }
  }
}

TEST(StalledPeer, IsFoundReadyAgainThoughEveryCancelIsLost) {
  for (const Operation operation : {Operation::kWrite, Operation::kRead}) {
    Pair pair({.batch_buffers = 32});
    pair.tamper = [](Flight& flight) { flight.dropped = flight.kind() == wire::Kind::kRnrCancel; };
    FakeMover& mover = is_read(operation) ? pair.a.memory : pair.b.memory;
    mover.stalled = true;
    pair.requester.access(operation, pair.local.whole(), pair.remote.whole());
    pair.run_for(1s);
    mover.stalled = false;
    pair.skip(0ns);
    pair.run_for(20ms);
    EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kSuccess));
    EXPECT_TRUE(pair.arrived(Pair::kBufferBytes));
  }
}

TEST(StalledPeer, IsNotTakenForGoneWhenItsFirstNoticeIsLost) {
  Pair pair({.limits = {.timeout = 1ms}});
  pair.b.memory.stalled = true;
  pair.tamper = [&](Flight& flight) {
    const bool is_notice = flight.kind() == wire::Kind::kEcho &&
                           wire::decode_echo(flight.body()).identifier == LaneMonitor::kBusyNotice;
    flight.dropped = is_notice && pair.counted_by_b().tx_hrnr <= 1;
  };
  pair.write_packets(1);
  pair.run_for(200ms);
  EXPECT_FALSE(pair.requester.tag->failed());
}

TEST(StalledPeer, CostsItsResponderNoWindow) {
  Pair pair(baseline());
  pair.requester.read(pair.local.sge(0, 16 * kMtu), pair.remote.whole());
  ASSERT_TRUE(pair.run_until([&] { return pair.counted_by_b().tx_data_packets == 16; }));
  const Window& window = pair.responder.qp->sender()->window();
  const uint32_t before = window.qwnd();
  pair.a.clients.front().batches.set_paused(true);
  pair.run_for(100ms);
  EXPECT_GT(pair.counted_by_b().tx_timeout_retransmits, 16);
  EXPECT_EQ(window.qwnd(), before);
}

TEST(StalledPeer, TimesOutOnceItsQpIsInError) {
  Pair pair;
  pair.b.memory.stalled = true;
  pair.write_packets(1);
  pair.run_for(1s);
  pair.responder.tag->fail_soon({});
  pair.run_for(kGiveUpAfter + 5ms);
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kRetryExceeded));
}

TEST(StalledPeer, SendsNothingOnceItIsSilenced) {
  Pair pair;
  pair.b.memory.stalled = true;
  pair.write_packets(4);
  pair.run_for(1s);
  pair.b.engine.silence(*pair.responder.qp);
  pair.take_output(pair.b);
  pair.b.memory.unmapped = pair.remote.bytes;
  pair.b.memory.stalled = false;
  pair.tamper = [](const Flight& flight) { EXPECT_NE(flight.kind(), wire::Kind::kRnrCancel); };
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_GT(pair.counted_by_b().memory_faults, 0);
  EXPECT_EQ(pair.counted_by_b().tx_nak_access_error + pair.counted_by_b().tx_nak_operational_error,
            0);
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kRetryExceeded));
}

TEST(LateLoad, IsNoLossAndCostsNoWindowOrLane) {
  for (const Nanos delay : {300us, 5'000us, 500'000us}) {
    Pair pair({.planes = 2});
    pair.write_packets(500);
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    const uint32_t window = pair.window().qwnd();
    const Counters before = pair.counted_by_a();
    pair.a.memory.delay = [delay] { return delay; };
    pair.write_packets(50);
    ASSERT_TRUE(pair.await_sends(pair.requester, 2));
    EXPECT_EQ(pair.counted_by_a().tx_retransmits, before.tx_retransmits);
    EXPECT_EQ(pair.counted_by_a().plane_failovers, 0);
    EXPECT_GE(pair.window().qwnd(), window);
    EXPECT_LT(pair.window().rtt().smoothed(), 20us);
  }
}

TEST(LateLoad, OfARetransmissionIsNotTakenForASecondLoss) {
  TestBed::Options options{.port_queue = 100us};
  options.profile.tx_flows = 1;
  Pair pair(options);
  pair.a.memory.delay = [] { return 50us; };
  int count = 0;
  uint64_t dropped = 0;
  pair.tamper = [&](Flight& flight) {
    flight.dropped = flight.data() && !flight.data()->retransmission && ++count % 50 == 0;
    dropped += flight.dropped ? 1 : 0;
  };
  pair.write_packets(1000);
  ASSERT_TRUE(pair.await_sends(pair.requester, 1));
  EXPECT_EQ(pair.counted_by_b().rx_needed_retransmits, dropped);
  EXPECT_LE(pair.counted_by_a().tx_sack_retransmits, dropped);
}

TEST(LateLoad, IsCoveredByTheWindow) {
  const auto packets_with = [](Nanos delay) {
    Pair pair({.mtu = 4096, .port_queue = 100us});
    pair.a.memory.delay = [delay] { return delay; };
    pair.stream_for(4ms);
    return static_cast<double>(pair.stream_for(1ms).size());
  };
  EXPECT_GT(packets_with(100us), 0.85 * packets_with(0us));
}

TEST(LateLoad, LeavesRoomToReceive) {
  Pair pair({.batch_buffers = 8});
  pair.a.memory.delay = pair.b.memory.delay = [] { return 40us; };
  pair.write_packets(200);
  pair.responder.write(pair.remote.sge(500 * kMtu, 200 * kMtu), pair.local.sge(500 * kMtu, 1));
  pair.run_for(10ms);
  EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_THAT(pair.responder.send_statuses(), ElementsAre(Status::kSuccess));
  EXPECT_LT(pair.counted_by_a().tx_retransmits + pair.counted_by_b().tx_retransmits, 400);
}

// Host b has many stalled clients, half of which are written to and half of which write.
class StalledJob : public testing::Test, public Pair {
 protected:
  static constexpr uint32_t kLimit = 16;
  static constexpr uint32_t kBytes = 40 * kMtu + 100;

  struct Transfer {
    Endpoint& writer;
    Buffer& from;
    Buffer& to;
  };

  StalledJob() : Pair(Options{.batch_buffers = kLimit}) {
    for (int rank = 0; rank < 128; ++rank) {
      b.add_client().movers[0].stalled = true;
      transfers.push_back(start_transfer(rank % 2 == 0));
    }
    run_for(200ms);
  }

  Transfer start_transfer(bool from_b) {
    Endpoint& on_a = a.add_qp();
    Endpoint& on_b = b.add_qp();
    connect(on_a, on_b);
    Transfer transfer{from_b ? on_b : on_a, (from_b ? b : a).add_buffer(kBytes),
                      (from_b ? a : b).add_buffer(kBytes)};
    transfer.writer.write(transfer.from.whole(), transfer.to.whole());
    return transfer;
  }

  Nanos time_to_finish(const Transfer& transfer) {
    const Nanos began = now;
    EXPECT_TRUE(await_sends(transfer.writer, 1));
    EXPECT_THAT(transfer.writer.send_statuses(), ElementsAre(Status::kSuccess));
    EXPECT_TRUE(same_bytes(transfer.to.bytes, transfer.from.bytes));
    return now - began;
  }

  std::vector<Transfer> transfers;
};

TEST_F(StalledJob, KeepsFewBuffersAndDoesNotHoldBackALateClient) {
  EXPECT_LE(b.buffers_lent(), BatchPool::kFullQueues * kLimit);
  for (const bool from_b : {false, true}) {
    b.add_client().movers[0].delay = [] { return 20us; };
    EXPECT_LT(time_to_finish(start_transfer(from_b)), 300us);
  }
}

TEST_F(StalledJob, NeedsNoBuffersToBecomeIdleOnceAbandoned) {
  const auto is_idle = [](const FakeClient& client) { return client.batches.is_idle(); };
  for (FakeClient& client : b.clients) client.movers[0].stalled = false;
  b.poll();
  ASSERT_FALSE(std::ranges::all_of(b.clients, is_idle));
  for (FakeClient& client : b.clients) client.batches.abandon();
  b.poll();
  EXPECT_TRUE(std::ranges::all_of(b.clients, is_idle));
  run_for(1ms);
  EXPECT_EQ(b.buffers_lent(), 0);
}

TEST_F(StalledJob, LosesAndReordersNothingThatWasSpilled) {
  ASSERT_GT(counted_by_b().spilled_packets, 100 * kLimit);
  const Nanos resumed_at = now;
  for (FakeClient& client : b.clients) client.movers[0].stalled = false;
  for (const Transfer& transfer : transfers) time_to_finish(transfer);
  EXPECT_LT(now - resumed_at, 5ms);
  EXPECT_EQ(counted_by_a().tx_sacks, 0);
  EXPECT_EQ(counted_by_a().rx_needed_retransmits, 0);
  run_for(1ms);
  EXPECT_EQ(b.buffers_lent(), 0);
}

}  // namespace
}  // namespace braid::test
