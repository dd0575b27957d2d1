// Which doorbells a worker polls.

#include "drivers/worker/watch_list.h"

#include <gmock/gmock.h>
#include <sys/eventfd.h>

#include <deque>

#include "drivers/os/system.h"

namespace braid::device {
namespace {

using channel::Doorbell;

struct SharedHeader {
  SharedMemory memory{"header", channel::ClientHeader::bytes_for(1)};
};

struct Source final : SharedHeader, WorkSource {
  Source() : WorkSource(memory.mapping.as<channel::ClientHeader>(), 0) {}

  bool is_parked() const { return doorbell->worker == Doorbell::Worker::kNotWatching; }
  void signal() const { eventfd_write(wake.get(), 1); }

  /// As the shim does it, for a worker that is awake.
  void post() {
    doorbell->ring(0);
    if (is_parked()) signal();
  }

  void take_work() override {
    doorbell->collect([this](uint32_t /*slot*/) { ++taken; });
  }
  void on_memory_fault() override {}

  int taken = 0;
};

class WatchListTest : public testing::Test {
 protected:
  static constexpr size_t kSources = 3 * Poller::kMaxEvents;
  static constexpr Nanos kNow = 1s;

  WatchListTest() {
    for (Source& source : sources) {
      list.add(source);
      list.watch(source);
    }
    list.review();
  }

  std::deque<Source> sources{kSources};
  Poller sleep_poller;
  const OwnerThread thread;
  WatchList list{sleep_poller, thread};
};

TEST_F(WatchListTest, OnlySourcesThatWereIdleForAWholeIntervalAreParkedAndAFewNever) {
  EXPECT_EQ(list.watched(), kSources);
  sources[0].post();
  list.take_work(kNow);
  list.watch(sources[1]);  // A completion.
  sources[2].post();       // Not taken yet.
  list.review();
  EXPECT_EQ(list.watched(), WatchList::kFew);
  for (const int busy : {0, 1, 2}) EXPECT_FALSE(sources[busy].is_parked()) << busy;
  EXPECT_TRUE(sources[3].is_parked());
}

TEST_F(WatchListTest, AParkedSourcesPostIsFoundWithinTheIntervalOrOnWaking) {
  list.review();
  EXPECT_FALSE(list.take_work(kNow));
  sources[0].post();
  EXPECT_FALSE(list.take_work(kNow + WatchList::kParkedInterval / 2)) << "it asked too soon";
  EXPECT_TRUE(list.take_work(kNow + WatchList::kParkedInterval));
  EXPECT_FALSE(sources[0].is_parked());

  sources[1].post();
  list.unpark(sleep_poller.wait(0ns), 2 * kNow);
  EXPECT_TRUE(list.take_work(2 * kNow));
  EXPECT_EQ(sources[1].taken, 1);
}

TEST_F(WatchListTest, NoNumberOfSignalsFromOthersHidesAPost) {
  list.review();
  list.take_work(kNow);
  for (size_t other = 1; other < kSources; ++other) sources[other].signal();
  ASSERT_TRUE(sources[0].is_parked());
  sources[0].post();
  list.take_all_work(kNow);
  EXPECT_EQ(sources[0].taken, 1);
}

TEST_F(WatchListTest, ASourceWithNoQueueIsNotWatchedWhateverItSignals) {
  list.review();
  for (Source& source : sources) {
    list.set_unused(source);
    source.signal();
  }
  list.take_all_work(kNow);
  EXPECT_EQ(list.watched(), 0);
}

}  // namespace
}  // namespace braid::device
