// Which completions wake a program that sleeps in ibv_poll_cq.

#include "drivers/queues/poller_waker.h"

#include <gtest/gtest.h>

#include <optional>

namespace braid::device {
namespace {

constexpr uint64_t kAmple = PollerWaker::kAmpleBacklogBytes;
constexpr ibv_wc kBulk{.byte_len = channel::kBulkBytes};

class PollerWakerTest : public testing::Test {
 protected:
  bool wakes() {
    asleep = 1;
    const bool due = waker.wake_if_due();
    EXPECT_EQ(asleep == 0, due);
    return due;
  }

  std::atomic<uint32_t> asleep = 0;
  PollerWaker waker{asleep};
  PollerWaker::Backlog backlog{waker};
};

TEST_F(PollerWakerTest, ABulkMessageWaitsUntilTheBacklogRunsLow) {
  backlog.add(kAmple + 1);
  waker.on_completion(kBulk);
  EXPECT_FALSE(wakes());
  backlog.remove(1);
  EXPECT_TRUE(wakes());
  EXPECT_FALSE(wakes());
}

TEST_F(PollerWakerTest, ABacklogThatDoesNotMoveHoldsNothingBack) {
  backlog.add(2 * kAmple);
  waker.on_completion(kBulk);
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
    waker.on_completion(urgent);
    waker.on_completion(kBulk);
    EXPECT_TRUE(wakes());
  }
}

TEST_F(PollerWakerTest, AQueueTakesAwayItsOwnPartOfTheBacklogAndNoMore) {
  std::optional<PollerWaker::Backlog> other(waker);
  other->add(kAmple + 1);
  backlog.add(1);
  backlog.remove(kAmple);
  waker.on_completion(kBulk);
  EXPECT_FALSE(wakes());
  other.reset();
  EXPECT_TRUE(wakes());
}

}  // namespace
}  // namespace braid::device
