// When a worker gives up its core.

#include <gmock/gmock.h>
#include <sched.h>

#include <thread>

#include "drivers/os/scheduling.h"
#include "drivers/os/system.h"
#include "drivers/worker/core_share.h"
#include "drivers/worker/idle_policy.h"
#include "drivers/worker/worker.h"
#include "perf/null_port.h"

namespace braid::device {
namespace {

using enum IdlePolicy::Step;

constexpr Nanos kNow = 10s;
constexpr bool kPrompt = true;
constexpr bool kBackedUp = true;

IdlePolicy just_worked(Idle idle, bool shares_core) {
  IdlePolicy policy(idle, shares_core);
  policy.on_work(kNow);
  policy.on_traffic(kNow);
  return policy;
}

TEST(IdlePolicy, OnItsOwnCoreAWorkerPollsAndNeverYields) {
  const IdlePolicy spinning = just_worked(Idle::kSpin, false);
  const IdlePolicy pinned = just_worked(Idle::kAdaptive, false);
  for (const bool prompt : {false, true}) {
    EXPECT_EQ(spinning.after_empty_pass(kNow + 1h, prompt, !kBackedUp), kPoll);
    EXPECT_EQ(pinned.after_empty_pass(kNow + 999us, prompt, !kBackedUp), kPoll);
    EXPECT_EQ(pinned.after_empty_pass(kNow + 1ms, prompt, !kBackedUp), kSleep);
    EXPECT_FALSE(pinned.yields_freely(kNow));
  }
}

TEST(IdlePolicy, OnASharedCoreItYieldsBrieflyAndForLongerInAStream) {
  IdlePolicy policy = just_worked(Idle::kAdaptive, true);
  EXPECT_EQ(policy.after_empty_pass(kNow + 199us, !kPrompt, !kBackedUp), kYield);
  EXPECT_EQ(policy.after_empty_pass(kNow + 200us, !kPrompt, !kBackedUp), kSleep);
  policy.on_large_burst(kNow);
  EXPECT_EQ(policy.after_empty_pass(kNow + 499us, !kPrompt, !kBackedUp), kYield);
  EXPECT_EQ(policy.after_empty_pass(kNow + 500us, !kPrompt, !kBackedUp), kSleep);
}

TEST(IdlePolicy, BehindFullRingsAStreamPausesUnlessItIsPromptOrHasItsOwnCore) {
  IdlePolicy shared = just_worked(Idle::kAdaptive, true);
  IdlePolicy pinned = just_worked(Idle::kAdaptive, false);
  shared.on_large_burst(kNow);
  pinned.on_large_burst(kNow);
  EXPECT_EQ(shared.after_empty_pass(kNow, !kPrompt, kBackedUp), kPause);
  EXPECT_EQ(shared.after_empty_pass(kNow + 500us, !kPrompt, kBackedUp), kSleep);
  EXPECT_EQ(shared.after_empty_pass(kNow, kPrompt, kBackedUp), kYield);
  EXPECT_EQ(pinned.after_empty_pass(kNow, !kPrompt, kBackedUp), kPoll);
}

TEST(IdlePolicy, APromptWorkerStaysAwakeForAWhile) {
  const IdlePolicy policy = just_worked(Idle::kAdaptive, true);
  EXPECT_EQ(policy.after_empty_pass(kNow + 9ms, kPrompt, !kBackedUp), kYield);
  EXPECT_EQ(policy.after_empty_pass(kNow + 10ms, kPrompt, !kBackedUp), kSleep);
}

TEST(IdlePolicy, LongYieldsEndThatUntilTheyArePaidFor) {
  IdlePolicy policy = just_worked(Idle::kAdaptive, true);
  for (int count = 0; count < 1000; ++count) policy.on_yield(kNow, 500us);
  policy.on_yield(kNow, 5ms);
  EXPECT_TRUE(policy.yields_freely(kNow));
  policy.on_yield(kNow, 2ms);
  EXPECT_EQ(policy.after_empty_pass(kNow, kPrompt, !kBackedUp), kSleep);
  EXPECT_EQ(policy.after_empty_pass(kNow, !kPrompt, !kBackedUp), kSleep);
  EXPECT_FALSE(policy.may_poll(kNow));
  EXPECT_FALSE(policy.yields_freely(kNow + 23ms));
  EXPECT_TRUE(policy.yields_freely(kNow + 24ms));
  policy.on_yield(kNow, 1h);
  EXPECT_TRUE(policy.yields_freely(kNow + 2s));
}

TEST(IdlePolicy, BesideAThreadThatSpinsLongYieldsBecomeRare) {
  IdlePolicy policy = just_worked(Idle::kAdaptive, true);
  int long_yields = 0;
  for (Nanos now = kNow; now < kNow + 20s; now += 1ms) {
    if (!policy.yields_freely(now)) continue;
    policy.on_yield(now, 2ms);
    ++long_yields;
  }
  EXPECT_THAT(long_yields, testing::AllOf(testing::Gt(10), testing::Lt(20)));
}

/// How often in 1,000 periods of a stream the worker moves.
int moves_with(Nanos running, Nanos asleep) {
  CoreShare share(1);
  int moves = 0;
  for (int period = 1; period <= 1000; ++period) {
    const Nanos now = period * CoreShare::kPeriod;
    EXPECT_FALSE(share.is_due(now));
    while (!share.is_due(now)) share.on_large_burst();
    share.on_sleep(asleep);
    if (share.end_period(now, period * running)) ++moves;
  }
  return moves;
}

TEST(CoreShare, AWorkerThatWaitsForItsCoreHalfTheTimeMovesHalfTheTime) {
  constexpr Nanos kPeriod = CoreShare::kPeriod;
  EXPECT_NEAR(moves_with(kPeriod / 2, 0ns), 500, 100);
  EXPECT_EQ(moves_with(kPeriod * 2 / 3, 0ns), 0);
  EXPECT_EQ(moves_with(kPeriod / 4, kPeriod * 3 / 4), 0);
}

TEST(LeaveThisCore, KeepsTheThreadsAffinity) {
  std::jthread([] {
    for (const bool pinned : {false, true}) {
      if (pinned) pin_this_thread(sched_getcpu());
      cpu_set_t before;
      cpu_set_t after;
      ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
      leave_this_core();
      ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
      EXPECT_TRUE(CPU_EQUAL(&before, &after));
    }
  }).join();
}

/// Has one packet when it is told to, and sees how its worker polls and when that sleeps.
class WatchingPort final : public NullPort {
 public:
  size_t receive(std::span<Datagram> burst, Nanos now) override {
    room = burst.size();
    ++polls;
    polled_at_ = now;
    if (!std::exchange(has_packet, false)) return 0;
    burst[0] = {};
    packet_at_ = now;
    return 1;
  }
  int wake_fd() const override { return never_.fd(); }
  void set_wakeups(bool on) override {
    if (!on || packet_at_ == 0ns) return;
    awake_for = polled_at_ - std::exchange(packet_at_, 0ns);
    awake_for.notify_one();
  }

  bool has_packet = false;
  size_t room = 0;
  size_t polls = 0;
  std::atomic<Nanos> awake_for{-1ns};  // After that packet.

 private:
  Wakeup never_;
  Nanos polled_at_{};
  Nanos packet_at_{};
};

class PromptWorker : public testing::Test {
 protected:
  static std::vector<PortQueues> one_port() {
    std::vector<PortQueues> ports(1);
    ports[0].push_back(std::make_unique<WatchingPort>());
    return ports;
  }

  void connect_qp() {
    worker_.call([this] {
      worker_.engine()
          .create_qp(1, 1, worker_.engine().own_batches())
          ->connect({2, 1024, {Path{}}, &settings_.profiles[0].profile});
    });
  }

  /// For what only the worker's thread may read, once a whole pass has run.
  size_t read(const size_t& of_port) {
    size_t value = 0;
    worker_.call([&] { value = of_port; });
    return value;
  }

  const DeviceSettings settings_{
      .name = "test", .planes = {{}}, .profiles = {{*builtin_profile("latency", kIdealHost)}}};
  WorkerGroup group_{settings_, one_port()};
  WatchingPort& port_ = static_cast<WatchingPort&>(*group_.planes[0].queues[0]);
  Worker worker_{settings_, group_, 0};
};

TEST_F(PromptWorker, TakesShorterBursts) {
  EXPECT_EQ(read(port_.room), 64);
  connect_qp();
  EXPECT_EQ(read(port_.room), 32);
}

// On a crowded core it gives up early, but only once it has lost 6 ms.
TEST_F(PromptWorker, StaysAwakeAfterAPacketAndThenSleeps) {
  connect_qp();
  worker_.call([this] { port_.has_packet = true; });
  port_.awake_for.wait(-1ns);
  EXPECT_GT(port_.awake_for.load(), 6ms);
}

TEST_F(PromptWorker, IsNotKeptAwakeByControlCalls) {
  connect_qp();
  const size_t before = read(port_.polls);
  std::this_thread::sleep_for(20ms);
  EXPECT_LT(read(port_.polls) - before, 200);
}

TEST(YieldCore, SeesAThreadThatSpinsOnTheSameCore) {
  const int cpu = sched_getcpu();
  const std::jthread spinner([cpu](const std::stop_token& stop) {
    pin_this_thread(cpu);
    while (!stop.stop_requested()) continue;
  });
  Nanos lost{};
  std::jthread([&] {
    pin_this_thread(cpu);
    const Nanos give_up_at = monotonic_now() + 60s;
    while (lost < 10ms && monotonic_now() < give_up_at) lost += yield_core(0ns);
  }).join();
  EXPECT_GE(lost, 10ms);
}

}  // namespace
}  // namespace braid::device
