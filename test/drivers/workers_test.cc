// What a device's workers share, driven by real threads.

#include <gmock/gmock.h>

#include <set>
#include <thread>

#include "drivers/port/capture.h"
#include "drivers/queues/completion_queue.h"
#include "drivers/worker/handoff.h"
#include "drivers/worker/rate_share.h"
#include "perf/null_port.h"

namespace braid::device {
namespace {

using testing::ElementsAre;

TEST(HandoffRing, PassesEverythingOnceAndInOrderBetweenThreads) {
  constexpr uint32_t kSent = 200'000;
  HandoffRing ring(64);
  const std::jthread producer([&] {
    for (uint32_t n = 0; n < kSent; std::this_thread::yield()) {
      for (uint32_t left = n % 50 + 1; left > 0 && n < kSent && ring.push({.size = n}); --left) ++n;
      ring.publish();
    }
  });
  std::array<Datagram, 24> room;
  uint32_t misplaced = 0;
  for (uint32_t next = 0; next < kSent; std::this_thread::yield()) {
    for (const Datagram& each : std::span(room).first(ring.take(room))) {
      misplaced += each.size != next++ ? 1 : 0;
    }
  }
  EXPECT_EQ(misplaced, 0);
  EXPECT_EQ(ring.take(room), 0);
}

class CountingQueue final : public NullPort {
 public:
  void release(std::span<const Datagram> datagrams) override { released += datagrams.size(); }

  size_t released = 0;
};

class HandoffTest : public testing::Test {
 protected:
  static constexpr uint32_t kWorkers = 3;

  HandoffTest() {
    for (uint32_t worker = 0; worker < kWorkers; ++worker) {
      ends.emplace_back(mesh, wakeups, worker, queue, counters[worker]);
    }
    for (size_t qp = 0; qp < packets.size(); ++qp) packets[qp][kSteeringByte] = qp;
  }

  /// The QPs of the packets that `worker` is left with when these arrive on its queue.
  std::vector<int> arrive(uint32_t worker, const std::vector<int>& qps, uint32_t size = 12) {
    std::array<Datagram, 64> burst;
    for (size_t at = 0; at < qps.size(); ++at) {
      burst[at] = {.data = packets[qps[at]].data(), .size = size};
    }
    std::vector<int> kept;
    for (const Datagram& each : std::span(burst).first(ends[worker].exchange(burst, qps.size()))) {
      kept.push_back(each.data[kSteeringByte]);
    }
    return kept;
  }

  std::array<std::array<uint8_t, 12>, 8> packets{};
  HandoffMesh mesh{kWorkers};
  std::array<Wakeup, kWorkers> wakeups;
  std::array<HandoffCounters, kWorkers> counters;
  CountingQueue queue;
  std::vector<Handoff> ends;
};

TEST_F(HandoffTest, GivesEachPacketToTheWorkerThatItsQpNames) {
  EXPECT_THAT(arrive(1, {0, 1, 2, 3, 4, 5, 6, 7}), ElementsAre(1, 5));
  EXPECT_THAT(arrive(0, {4}), ElementsAre(4, 0, 3, 4, 7));
  EXPECT_THAT(arrive(2, {}), ElementsAre(2, 6));
  EXPECT_EQ(counters[1].handed_off, 6);
  EXPECT_EQ(counters[0].taken_in, 4);
  EXPECT_EQ(counters[2].taken_in, 2);
  EXPECT_EQ(queue.released, 0);
}

TEST_F(HandoffTest, KeepsWhatIsTooShortToNameAQp) {
  EXPECT_THAT(arrive(0, {1}, kSteeringByte), ElementsAre(1));
}

TEST_F(HandoffTest, WakesOnlyAnOwnerThatSleeps) {
  wakeups[0].set_asleep(true);
  wakeups[2].set_asleep(true);
  arrive(0, {1, 2});
  EXPECT_FALSE(await_readable(wakeups[0].fd(), 0s));
  EXPECT_FALSE(await_readable(wakeups[1].fd(), 0s));
  EXPECT_TRUE(await_readable(wakeups[2].fd(), 0s));
}

TEST_F(HandoffTest, AFullRingDropsAndCountsAndStarvesNoOther) {
  constexpr size_t kRoom = Port::kMaxHeld / 2;
  for (size_t n = 0; n < kRoom + 5; ++n) arrive(0, {1});
  EXPECT_EQ(counters[0].handed_off, kRoom);
  EXPECT_EQ(counters[0].dropped, 5);
  EXPECT_EQ(queue.released, 5);

  arrive(2, {5});
  EXPECT_EQ(std::ranges::count(arrive(1, {}), 5) + std::ranges::count(arrive(1, {}), 5), 1);
  arrive(0, {1});
  EXPECT_EQ(counters[0].dropped, 5);
}

std::vector<uint32_t> parts(uint32_t link_gbps, uint32_t worker_gbps,
                            const std::vector<uint32_t>& senders) {
  RateShare rate_share(senders.size(), worker_gbps);
  for (size_t worker = 0; worker < senders.size(); ++worker)
    rate_share.report(worker, senders[worker]);
  std::vector<uint32_t> gbps(senders.size());
  for (size_t worker = 0; worker < senders.size(); ++worker) {
    gbps[worker] = rate_share.gbps_for(worker, link_gbps);
  }
  return gbps;
}

TEST(RateShare, GivesEverySenderTheSameUnlessItsWorkerIsFull) {
  EXPECT_THAT(parts(100, 400, {1, 3, 6}), ElementsAre(10, 30, 60));
  EXPECT_THAT(parts(400, 50, {1, 3, 6}), ElementsAre(50, 50, 50));
  EXPECT_THAT(parts(100, 50, {1, 4, 95}), ElementsAre(10, 40, 50));
  EXPECT_THAT(parts(100, 400, {0, 3, 0}), ElementsAre(25, 100, 25));
}

TEST(RingArena, CarvesManyRingsFromFewChunksAndZeroesWhatItReuses) {
  RingArena arena;
  std::vector<RingMemory> rings;
  std::set<uint8_t*> starts;
  for (int n = 0; n < 70'000; ++n) starts.insert(rings.emplace_back(arena.allocate(5000)).data());
  EXPECT_EQ(starts.size(), rings.size());
  EXPECT_LT(rings.back().place().chunk, 12);

  uint8_t* last = rings.back().data();
  last[4999] = 1;
  const channel::RingPlace place = rings.back().place();
  EXPECT_EQ(Mapping(rings.back().chunk_file().get(), place.chunk_bytes).data()[place.offset + 4999],
            1);
  rings.pop_back();
  const RingMemory again = arena.allocate(5000);
  EXPECT_EQ(again.data(), last);
  EXPECT_EQ(last[4999], 0);
}

/// A CQ with a channel, and the client's view of it.
class SharedCqTest : public testing::Test {
 protected:
  static constexpr uint32_t kWorkers = 3;
  static constexpr uint32_t kDepth = 4096;

  /// Each worker's thread pushes so many, numbered from 0.
  std::vector<std::jthread> push_from_all(uint32_t count) {
    std::vector<std::jthread> threads;
    threads.reserve(kWorkers);
    for (uint32_t worker = 0; worker < kWorkers; ++worker) {
      threads.emplace_back([this, worker, count] {
        for (uint32_t n = 0; n < count; ++n) taken += cq.push(worker, {n}, {worker, 1}) ? 1 : 0;
      });
    }
    return threads;
  }

  static size_t bytes_waiting(const Fd& reader) {
    std::array<uint8_t, 256> bytes;
    return await_readable(reader.get(), 0s) ? read(reader.get(), bytes.data(), bytes.size()) : 0;
  }

  RingArena arena;
  EventFlusher event_flusher;
  AsyncEvents events{event_flusher, Account::unlimited()};
  CompletionChannel completion_channel{1, event_flusher, Account::unlimited()};
  const Fd async_reader = events.take_reader();
  const Fd channel_reader = completion_channel.cqs.take_reader();
  RingMemory memory = arena.allocate(channel::CqHeader::bytes_for(kDepth, kWorkers));
  channel::CqHeader& header = memory.as<channel::CqHeader>();
  CompletionQueue cq{2, std::move(memory), kDepth, kWorkers, &completion_channel, events};
  std::atomic<uint32_t> taken = 0;
};

TEST_F(SharedCqTest, EachWorkersCompletionsArriveInOrderWithOneEventForAnArming) {
  header.armed = channel::CqHeader::kArmed;
  std::vector<std::jthread> threads = push_from_all(kDepth);
  for (uint32_t position = 0; position < kDepth; ++position) {
    for (uint32_t worker = 0; worker < kWorkers; ++worker) {
      const channel::Cqe& entry = header.ring(worker, kDepth).entry(position, kDepth);
      while (entry.sequence != position + 1) std::this_thread::yield();
      ASSERT_EQ(entry.completion.wr_id, position);
      ASSERT_EQ(entry.queue, worker);
    }
  }
  threads.clear();
  EXPECT_EQ(bytes_waiting(channel_reader), sizeof(uint32_t));
  EXPECT_EQ(bytes_waiting(async_reader), 0);
}

TEST_F(SharedCqTest, AnOverflowIsReportedOnceAndStopsEveryWorker) {
  push_from_all(kDepth + 1);
  EXPECT_GE(taken, kDepth);
  EXPECT_EQ(bytes_waiting(async_reader), sizeof(channel::AsyncEvent));
  for (uint32_t worker = 0; worker < kWorkers; ++worker) {
    header.ring(worker, kDepth).consumed = kDepth;
    EXPECT_FALSE(cq.push(worker, {}, {0, 1}));
  }
}

TEST(Capture, TakesWholeFramesFromSeveralThreadsRoundAndRoundItsRing) {
  constexpr uint64_t kFrames = 2 * CaptureRing::kBytes / 8000;
  CaptureWriter writer(kFrames);
  CaptureReader reader(writer.fd());
  std::vector<std::jthread> threads;
  for (uint8_t thread = 1; thread <= 3; ++thread) {
    threads.emplace_back([&writer, thread](const std::stop_token& stop) {
      const std::vector<uint8_t> frame(8000 + thread, thread);
      for (; !stop.stop_requested(); std::this_thread::yield()) writer.write(frame);
    });
  }
  uint64_t whole = 0;
  const auto check = [&](Nanos /*time*/, Bytes frame) {
    whole += frame.size() == 8000U + frame.front() && frame.back() == frame.front() ? 1 : 0;
  };
  for (uint64_t frames = 0; frames < kFrames; std::this_thread::yield())
    frames += reader.drain(check);
  threads.clear();
  EXPECT_EQ(reader.drain(check), 0);
  EXPECT_EQ(whole, kFrames);
}

}  // namespace
}  // namespace braid::device
