// Which completions wake a program that sleeps in ibv_poll_cq.

#include "drivers/queues/poller_waker.h"

#include <gtest/gtest.h>

#include <optional>

namespace braid::device {
namespace {

constexpr uint64_t kAmple = PollerWaker::kAmpleBacklogBytes;
constexpr ibv_wc kBulk{.byte_len = PollerWaker::kBulkBytes};

class PollerWakerTest : public testing::Test {
 protected:
  void complete(const ibv_wc& completion) {
    waker.on_completion(waker.is_part_of_stream(completion));
  }

  bool wakes() {
    asleep = 1;
    const uint32_t announced = signal.announced;
    const bool due = waker.wake_if_due();
    EXPECT_EQ(signal.announced != announced, due);
    EXPECT_EQ(asleep == 0, due);
    return due;
  }

  channel::PollerSignal signal{};
  std::atomic<uint32_t>& asleep = signal.asleep;
  PollerWaker waker{signal};
  PollerWaker::Backlog backlog{waker};
};

TEST_F(PollerWakerTest, ABulkMessageWaitsUntilTheBacklogRunsLow) {
  backlog.add(kAmple + 1);
  complete(kBulk);
  EXPECT_FALSE(wakes());
  backlog.remove(1);
  EXPECT_TRUE(wakes());
  EXPECT_FALSE(wakes());
}

TEST_F(PollerWakerTest, ABacklogThatDoesNotMoveHoldsNothingBack) {
  backlog.add(2 * kAmple);
  complete(kBulk);
  EXPECT_FALSE(wakes());
  EXPECT_TRUE(waker.wake_if_any());
  EXPECT_EQ(asleep, 0);
  EXPECT_FALSE(waker.wake_if_any());
}

TEST_F(PollerWakerTest, AShortMessageOrAnErrorNeverWaits) {
  backlog.add(2 * kAmple);
  for (const ibv_wc& urgent :
       {ibv_wc{.byte_len = kBulk.byte_len - 1},
        ibv_wc{.status = IBV_WC_RETRY_EXC_ERR, .byte_len = kBulk.byte_len}}) {
    complete(urgent);
    complete(kBulk);
    EXPECT_TRUE(wakes());
  }
}

TEST_F(PollerWakerTest, AShorterMessageWaitsOnlyAmongEnoughOthersLikeIt) {
  constexpr uint32_t kBytes = 8 << 10;
  for (uint64_t bytes = 0; bytes < kAmple; bytes += kBytes) backlog.add(kBytes);
  complete({.byte_len = kBytes});
  EXPECT_TRUE(wakes());
  backlog.add(kBytes);
  complete({.byte_len = kBytes});
  EXPECT_FALSE(wakes());
  complete({.byte_len = kBytes / 2 - 1});
  EXPECT_TRUE(wakes());
}

TEST_F(PollerWakerTest, AQueueTakesAwayItsOwnPartOfTheBacklogAndNoMore) {
  std::optional<PollerWaker::Backlog> other(waker);
  other->add(kAmple + 1);
  backlog.add(1);
  backlog.remove(kAmple);
  complete(kBulk);
  EXPECT_FALSE(wakes());
  other.reset();
  EXPECT_TRUE(wakes());
}

}  // namespace
}  // namespace braid::device
