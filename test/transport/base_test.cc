#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <memory>
#include <random>
#include <set>

#include "transport/base/ip_address.h"
#include "transport/base/list.h"
#include "transport/base/pool.h"
#include "transport/base/ring.h"
#include "transport/base/serial.h"
#include "transport/base/timer_wheel.h"
#include "transport/multipath/lane.h"
#include "transport/wire/bit_vector.h"

namespace braid {
namespace {

using testing::ElementsAre;

TEST(Serial, ComparesAcrossTheWrap) {
  EXPECT_EQ(ahead(2, 0xfffe), 4);
  EXPECT_EQ(ahead(0xfffe, 2), -4);
  EXPECT_TRUE(before(0xffff, 0));
  EXPECT_FALSE(before(7, 7));
  EXPECT_TRUE(before(0, 0x7fff));
  EXPECT_FALSE(before(0, 0x8001));
}

struct Item {
  explicit Item(int item_value) : value(item_value) {}

  int value;
  Link<Item> link{this};
};

std::vector<int> values(const List<Item>& list) {
  std::vector<int> all;
  for (const Item* item = list.front(); item != nullptr; item = item->link.next()) {
    all.push_back(item->value);
  }
  return all;
}

TEST(List, PushingMovesAnItemAndEnlistingDoesNot) {
  List<Item> list;
  List<Item> other;
  Item one(1), two(2), three(3);
  for (Item* item : {&one, &two, &three}) list.enlist(item->link);
  list.enlist(one.link);
  EXPECT_THAT(values(list), ElementsAre(1, 2, 3));
  list.push_back(one.link);
  EXPECT_THAT(values(list), ElementsAre(2, 3, 1));
  other.push_back(three.link);
  EXPECT_THAT(values(list), ElementsAre(2, 1));
  EXPECT_EQ(other.pop_front(), &three);
  EXPECT_EQ(other.pop_front(), nullptr);
}

TEST(List, AnItemLeavesWhenItIsDestroyed) {
  List<Item> list;
  Item kept(1);
  auto brief = std::make_unique<Item>(2);
  list.push_back(brief->link);
  list.push_back(kept.link);
  brief.reset();
  EXPECT_THAT(values(list), ElementsAre(1));
}

TEST(Ring, BehavesLikeADequeWhileItGrowsAndWraps) {
  Ring<int> ring;
  std::deque<int> model;
  std::mt19937 random(1);
  const auto odd = [](int value) { return value % 2 == 1; };
  for (int step = 0; step < 5000; ++step) {
    if (step % 1000 == 999) {
      ring.erase_if(odd);
      std::erase_if(model, odd);
    } else if (model.empty() || random() % 5 < 3) {
      ring.push_back(step);
      model.push_back(step);
    } else {
      ASSERT_EQ(ring.pop_front(), model.front());
      model.pop_front();
    }
    ASSERT_EQ(ring.size(), model.size());
  }
  for (size_t i = 0; i < model.size(); ++i) ASSERT_EQ(ring[i], model[i]);
}

TEST(Pool, GivesDistinctObjectsAndReusesTheLastReleased) {
  const auto witness = std::make_shared<int>();
  Pool<std::shared_ptr<int>> pool;
  std::set<std::shared_ptr<int>*> objects;
  for (int i = 0; i < 5000; ++i) objects.insert(pool.acquire(witness));
  EXPECT_EQ(objects.size(), 5000);
  EXPECT_EQ(pool.in_use(), 5000);

  for (auto* object : objects) pool.release(object);
  EXPECT_EQ(witness.use_count(), 1);
  EXPECT_EQ(pool.in_use(), 0);
  auto* again = pool.acquire();
  EXPECT_EQ(again, *objects.rbegin());
  pool.release(again);
}

TEST(BitVector, DropsAnyNumberOfBits) {
  const auto is_set = [](int bit) { return bit < 70 || (bit % 3 == 0 && bit < 256); };
  wire::BitVector original;
  for (int bit = 0; bit < 256; ++bit) {
    if (is_set(bit)) original.set(bit);
  }
  EXPECT_EQ(original.leading_run(), 70);
  for (int count = 0; count < 300; ++count) {
    wire::BitVector vector = original;
    vector.drop(count);
    for (int bit = 0; bit < 256; ++bit) ASSERT_EQ(vector.test(bit), is_set(bit + count));
  }
}

TEST(Entropy, CountsThroughTheEphemeralPorts) {
  EntropyCounter counter(0x3ffe);
  EXPECT_EQ(counter.next(), 65534);
  EXPECT_EQ(counter.next(), 65535);
  EXPECT_EQ(counter.next(), 49152);
}

TEST(IpPrefix, ParsesContainsAndRebases) {
  const auto address = [](const char* text) { return *IpAddress::parse(text); };
  const IpPrefix v4 = *IpPrefix::parse("10.2.16.1/20");
  EXPECT_TRUE(v4.contains(address("10.2.31.255")));
  EXPECT_FALSE(v4.contains(address("10.2.32.0")));
  EXPECT_FALSE(v4.contains(address("::10.2.16.1")));
  EXPECT_EQ(v4.rebase(address("10.1.3.7")).to_string(), "10.2.19.7");
  EXPECT_EQ(v4.to_string(), "10.2.16.1/20");
  EXPECT_EQ(IpPrefix::parse("fd02::/16")->rebase(address("fd01:5::9")).to_string(), "fd02:5::9");
  for (const char* bad : {"", "10.0.0/8", "10.0.0.0/33", "10.0.0.0/-1", "::/129", "::/x"}) {
    EXPECT_FALSE(IpPrefix::parse(bad)) << bad;
  }
}

struct Wakeup {
  void ring() {
    ++rings;
    if (then) then();
  }

  int rings = 0;
  std::function<void()> then;
  Timer timer = Timer::calling<&Wakeup::ring>(this);
};

TEST(TimerWheel, FiresNeverEarlyAndAtMostATickLate) {
  TimerWheel wheel;
  std::mt19937_64 random(1);
  Nanos now = 1000h;
  wheel.advance(now);
  std::deque<Wakeup> wakeups(2000);
  for (Wakeup& wakeup : wakeups) {
    const auto arm = [&] {
      wheel.arm(wakeup.timer, now + Nanos(1 + (random() >> (20 + random() % 44))));
    };
    wakeup.then = [&, arm] {
      EXPECT_GE(now, wakeup.timer.deadline());
      EXPECT_LE(now, wakeup.timer.deadline() + TimerWheel::kTick);
      if (wakeup.rings == 1) arm();
    };
    arm();
  }
  while (wheel.next_deadline() != kNever) {
    ASSERT_GT(wheel.next_deadline(), now);
    now = wheel.next_deadline();
    wheel.advance(now);
  }
  for (const Wakeup& wakeup : wakeups) ASSERT_EQ(wakeup.rings, 2);
}

TEST(TimerWheel, ALongJumpFiresWhatIsDueAndNothingElse) {
  TimerWheel wheel;
  Wakeup soon, later, beyond;
  wheel.arm(soon.timer, 1us);
  wheel.arm(later.timer, 9s);
  wheel.arm(beyond.timer, 10s + 1us);
  wheel.advance(10s);
  EXPECT_THAT((std::array{soon.rings, later.rings, beyond.rings}), ElementsAre(1, 1, 0));

  wheel.arm(soon.timer, 1s);  // Already past.
  wheel.advance(10s + 2us);
  EXPECT_THAT((std::array{soon.rings, later.rings, beyond.rings}), ElementsAre(2, 1, 1));
}

TEST(TimerWheel, CancelledAndDestroyedTimersDoNotFire) {
  TimerWheel wheel;
  Wakeup cancelled, never, first, victim;
  auto destroyed = std::make_unique<Wakeup>();
  for (Wakeup* each : {&cancelled, &never, destroyed.get(), &first, &victim}) {
    wheel.arm(each->timer, 5us);
  }
  cancelled.timer.cancel();
  wheel.arm(never.timer, kNever);
  destroyed.reset();
  first.then = [&] { victim.timer.cancel(); };
  wheel.advance(1s);
  EXPECT_EQ(first.rings, 1);
  EXPECT_EQ(cancelled.rings + never.rings + victim.rings, 0);
  EXPECT_EQ(wheel.next_deadline(), kNever);
}

TEST(TimerWheel, ArmByOnlyBringsADeadlineForward) {
  TimerWheel wheel;
  Wakeup wakeup;
  wheel.arm_by(wakeup.timer, 5ms);
  wheel.arm_by(wakeup.timer, 9ms);
  EXPECT_EQ(wakeup.timer.deadline(), 5ms);
  wheel.arm_by(wakeup.timer, 2ms);
  EXPECT_EQ(wakeup.timer.deadline(), 2ms);
}

}  // namespace
}  // namespace braid
