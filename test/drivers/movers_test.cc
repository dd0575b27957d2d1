// Both movers, on this process's own memory.

#include <gtest/gtest.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <bit>
#include <random>
#include <thread>

#include "drivers/memory/mapped_mover.h"
#include "drivers/memory/staged_mover.h"
#include "drivers/os/error.h"
#include "drivers/os/system.h"
#include "drivers/shim/verbs/copier/copier.h"
#include "test/support/workload.h"

namespace {

/// Called after each system call by which a HostCopies stores.
std::function<void()> after_storing_call;

ssize_t reported(ssize_t result) {
  if (after_storing_call) after_storing_call();
  return result;
}

}  // namespace

// These two take the place of the C library's in this program.

ssize_t pread(int fd, void* into, size_t bytes, off_t offset) {
  return reported(syscall(SYS_pread64, fd, into, bytes, offset));
}

ssize_t preadv(int fd, const iovec* parts, int count, off_t offset) {
  return reported(syscall(SYS_preadv, fd, parts, count, offset, 0L));
}

namespace braid {
namespace {

using Kind = Copy::Kind;
using channel::StagingHeader;

Copy copy(Kind kind, const void* in_program, void* buffer, uint32_t length) {
  return {.address = reinterpret_cast<uint64_t>(in_program),
          .buffer = static_cast<uint8_t*>(buffer),
          .length = length,
          .kind = kind};
}

/// A region of that many bytes. In a large one, a run of long stores is streamed past the cache.
class MappedMemory : public testing::TestWithParam<size_t> {
 protected:
  static constexpr size_t kRun = 8;

  Copy store(Kind kind, uint64_t offset, MutableBytes bytes) const {
    Copy made = copy(kind, reinterpret_cast<void*>(offset), bytes.data(), bytes.size());
    made.view = &view;
    return made;
  }

  std::vector<uint64_t> words = std::vector<uint64_t>(GetParam() / sizeof(uint64_t));
  MemoryView view{0, reinterpret_cast<uint8_t*>(words.data()), GetParam()};
  MappedMover memory;
};

INSTANTIATE_TEST_SUITE_P(, MappedMemory, testing::Values(16 << 10, 4 << 20),
                         testing::PrintToStringParamName());

TEST_P(MappedMemory, StoresAtEveryAlignmentAndTouchesNothingBeside) {
  std::vector<uint8_t> source(1300);
  test::fill_random(source, 1);
  const MutableBytes target(view.data, source.size());
  for (size_t offset = 0; offset < 64; ++offset) {
    for (size_t bytes = 0; bytes < 1200; bytes = bytes == 200 ? 1020 : bytes + 1) {
      std::ranges::fill(target, 0);
      const std::vector copies(kRun, store(Kind::kStore, offset, {&source[3], bytes}));
      ASSERT_EQ(memory.perform(copies), kRun);
      std::vector<uint8_t> expected(target.size());
      std::copy_n(&source[3], bytes, &expected[offset]);
      ASSERT_TRUE(std::ranges::equal(target, expected)) << bytes << " bytes at " << offset;
    }
  }
}

TEST_P(MappedMemory, StopsAtAViewThatIsBroken) {
  std::vector<uint8_t> packet(4096, 1);
  const MemoryView broken{0, view.data, view.bytes, true};
  std::vector copies(kRun, store(Kind::kStore, packet.size(), packet));
  copies[0].address = 0;
  copies[1].view = &broken;
  EXPECT_EQ(memory.perform(copies), 1);
  EXPECT_EQ(std::count(view.data, view.data + view.bytes, 1), packet.size());
  EXPECT_EQ(memory.bytes_moved(), packet.size());
}

TEST_P(MappedMemory, APollerThatSeesTheTailSeesTheBody) {
  constexpr size_t kBodyWords = 512;
  constexpr size_t kTail = 2 * kBodyWords;
  std::atomic<uint64_t> changes = 0;
  uint64_t stale = 0;
  std::jthread poller([&](const std::stop_token& stop) {
    for (uint64_t before = 0; !stop.stop_requested();) {
      const uint64_t round = std::atomic_ref(words[kTail]).load(std::memory_order_acquire);
      for (const size_t index : {kBodyWords - 9, kBodyWords / 2}) {
        stale += std::atomic_ref(words[index]).load(std::memory_order_relaxed) < round ? 1 : 0;
      }
      changes += round != std::exchange(before, round) ? 1 : 0;
    }
  });
  std::array<uint64_t, kBodyWords> body{};
  uint64_t round = 1;
  // The run ends with the stores that the poller reads.
  std::vector copies(kRun - 1, store(Kind::kStore, 3 * sizeof body, bytes_of(body)));
  copies.push_back(store(Kind::kStore, 0, bytes_of(body)));
  copies.push_back(store(Kind::kStoreAscending, kTail * sizeof round, bytes_of(round)));
  for (; round < 100'000 || changes == 0; ++round) {
    body.fill(round);
    ASSERT_EQ(memory.perform(copies), copies.size());
  }
  poller = {};
  EXPECT_EQ(stale, 0);
}

// The store starts inside a word, so that an unaligned vector would split every fourth one.
TEST_P(MappedMemory, APollerNeverSeesHalfAWord) {
  std::atomic<uint64_t> changes = 0;
  uint64_t torn = 0;
  std::jthread poller([&](const std::stop_token& stop) {
    for (uint64_t before = 0; !stop.stop_requested();) {
      for (const size_t index : {1, 4, 512, 1022}) {
        const uint64_t word = std::atomic_ref(words[index]).load(std::memory_order_relaxed);
        torn += word != std::rotl(word, 8) ? 1 : 0;
        changes += word != std::exchange(before, word) ? 1 : 0;
      }
    }
  });
  std::vector<uint8_t> packet(1024 * sizeof(uint64_t) - 4);
  for (uint32_t round = 0; round < 20'000 || changes == 0; ++round) {
    std::ranges::fill(packet, round);
    ASSERT_EQ(memory.perform(std::vector(kRun, store(Kind::kStore, 4, packet))), kRun);
  }
  poller = {};
  EXPECT_EQ(torn, 0);
}

/// A StagedMover with the shim's Copier. The copier starts only when the test first waits for
/// it, so the mover has by then filled the ring as far as it will.
class StagedMemory : public testing::Test {
 protected:
  static constexpr uint32_t kPacket = 4096;
  static constexpr size_t kBytes = 3 * StagingHeader::kFileBytes;

  StagedMemory() {
    mover.attach(ring.mapping.data());
    test::fill_random(source, 1);
  }

  void TearDown() override {
    if (copier_ != nullptr) copier_->stop();
  }

  /// Copies of adjacent packets, at the same offsets in `program` and in `buffer`.
  std::vector<Copy> packets(Kind kind, MutableBytes buffer, size_t bytes,
                            uint32_t each = kPacket) const {
    std::vector<Copy> copies;
    for (size_t at = 0; at < bytes; at += each) {
      copies.push_back(copy(kind, &program[at], &buffer[at], std::min<size_t>(each, bytes - at)));
    }
    return copies;
  }

  /// Returns how many succeeded.
  size_t perform(std::span<const Copy> copies) {
    mover.start(copies);
    return await(copies.size());
  }

  size_t await(size_t copies) {
    if (copier_ == nullptr) {
      copier_ =
          shim::Copier::start(duplicate(ring.fd.get()), {&doorbell_, wake_.get()}, true, on_gpus_);
    }
    size_t succeeded = 0;
    for (bool failed = false; !failed && succeeded < copies; std::this_thread::yield()) {
      const Mover::Progress progress = mover.poll();
      wakers.end_pass();
      succeeded += progress.succeeded;
      failed = progress.failed;
    }
    return succeeded;
  }

  void protect(size_t offset, int protection) const {
    checked(mprotect(&program[offset], getpagesize(), protection), "mprotect");
  }

  const SharedMemory ring{"ring", StagingHeader::kFileBytes};
  StagingHeader& header = ring.mapping.as<StagingHeader>();
  CopierWaker::Group wakers;
  StagedMover mover{wakers};
  const SharedMemory pages{"program", kBytes};
  const MutableBytes program{pages.mapping.data(), kBytes};
  std::vector<uint8_t> source = std::vector<uint8_t>(kBytes);
  std::vector<uint8_t> back = std::vector<uint8_t>(kBytes);

 private:
  channel::Doorbell doorbell_{};
  const shim::AllocationTable on_gpus_;
  const Fd wake_{eventfd(0, EFD_CLOEXEC)};
  shim::Owned<shim::Copier> copier_;
};

TEST_F(StagedMemory, MoreBytesThanTheRingHoldsWaitForRoomAndWrapAround) {
  for (const uint32_t each : {kPacket, 1000U, 4099U}) {
    test::fill_random(source, each);
    const std::vector stores = packets(Kind::kStore, source, kBytes, each);
    const std::vector loads = packets(Kind::kLoad, back, kBytes, each);
    mover.start(stores);
    mover.start(loads);
    ASSERT_EQ(await(stores.size() + loads.size()), stores.size() + loads.size());
    EXPECT_TRUE(test::same_bytes(program, source));
    EXPECT_TRUE(test::same_bytes(back, source));
  }
  EXPECT_EQ(mover.bytes_moved(), 6 * kBytes);
}

TEST_F(StagedMemory, MoreRunsThanTheRingHasEntriesAreMadeInOrder) {
  constexpr size_t kPieces = 3000;
  constexpr uint32_t kPiece = 37;
  std::vector<Copy> copies;
  for (size_t piece = 0; piece < kPieces; ++piece) {
    const size_t at = piece * 7 % kPieces * kPiece;
    copies.push_back(copy(piece % 2 == 0 ? Kind::kStore : Kind::kStoreAscending, &program[at],
                          &source[at], kPiece));
  }
  std::ranges::copy(packets(Kind::kLoad, back, kPieces * kPiece), std::back_inserter(copies));
  mover.start(copies);
  EXPECT_EQ(header.posted, StagingHeader::kMaxCopies);
  EXPECT_EQ(await(copies.size()), copies.size());
  EXPECT_TRUE(
      test::same_bytes(Bytes(back).first(kPieces * kPiece), Bytes(source).first(kPieces * kPiece)));
}

TEST_F(StagedMemory, AStreamWakesTheCopierForAFullRunOrAfterAPassThatAddsNothing) {
  constexpr size_t kBurst = 48;
  const std::vector stores = packets(Kind::kStore, source, kBytes);
  std::span<const Copy> left = stores;
  const auto wakes_in_pass_with = [&](size_t count) {
    header.copier_asleep = 1;
    if (count > 0) mover.start(left.first(count));
    left = left.subspan(count);
    wakers.end_pass();
    return header.copier_asleep == 0;
  };
  EXPECT_TRUE(wakes_in_pass_with(1));
  EXPECT_FALSE(wakes_in_pass_with(kBurst));
  EXPECT_TRUE(wakes_in_pass_with(0));
  EXPECT_FALSE(wakes_in_pass_with(kBurst));
  EXPECT_FALSE(wakers.take_backlog());
  EXPECT_TRUE(wakes_in_pass_with(kBurst));
  EXPECT_TRUE(wakers.take_backlog());
  EXPECT_FALSE(wakers.has_stream());
}

class ShortCopies : public StagedMemory {
 protected:
  /// Makes a pass at `now`, and returns whether that woke the copier.
  bool pass_wakes(bool posts, bool may_wait = true) {
    header.copier_asleep = 1;
    wakers.begin_pass(now, may_wait);
    if (posts) mover.start(store_);
    mover.poll();
    wakers.end_pass();
    return header.copier_asleep == 0;
  }

  void finish_copies() {
    header.finished = header.posted.load();
    mover.poll();
  }

  /// Lets a wait end in vain, and returns how many copies then wake the copier at once.
  int wakes_after_a_vain_wait() {
    now += CopierWaker::kWaitForPoller;
    EXPECT_TRUE(pass_wakes(false));
    int count = 0;
    for (finish_copies(); pass_wakes(true); finish_copies()) ++count;
    return count;
  }

  Nanos now = 1s;

 private:
  const std::vector<Copy> store_ = packets(Kind::kStore, source, 64);
};

TEST_F(ShortCopies, AreLeftToAPollerUntilTheWaitEnds) {
  EXPECT_FALSE(pass_wakes(true));
  finish_copies();
  now += 1s;
  EXPECT_FALSE(pass_wakes(false));

  EXPECT_FALSE(pass_wakes(true));
  now += CopierWaker::kWaitForPoller - 1ns;
  EXPECT_FALSE(pass_wakes(true));
  now += 1ns;
  EXPECT_TRUE(pass_wakes(false));
}

TEST_F(ShortCopies, WaitEverMoreRarelyForAProgramThatDoesNotPoll) {
  EXPECT_FALSE(pass_wakes(true));
  for (const int wakes : {4, 16, 64, 256, 1024, 1024}) EXPECT_EQ(wakes_after_a_vain_wait(), wakes);
  finish_copies();
  EXPECT_FALSE(pass_wakes(true));
  EXPECT_EQ(wakes_after_a_vain_wait(), 4);
}

TEST_F(ShortCopies, DoNotWaitForAWorkerThatSleeps) {
  EXPECT_TRUE(pass_wakes(true, false));
  EXPECT_FALSE(pass_wakes(true));
  wakers.stop_waiting();
  EXPECT_EQ(header.copier_asleep, 0);
}

TEST_F(StagedMemory, AFaultInAMergedRunFailsItsOwnCopyAndDropsAllLaterOnes) {
  const size_t hole = size_t{5} * getpagesize();
  for (const Kind kind : {Kind::kStore, Kind::kReduce, Kind::kLoad}) {
    const bool loads = kind == Kind::kLoad;
    std::ranges::fill(program, 0);
    if (loads) std::ranges::copy(source, program.begin());
    const Bytes target = loads ? Bytes(back) : program;
    std::vector copies = packets(kind, loads ? back : source, kBytes, 1000);
    for (Copy& each : copies) each.reduction = {Reduction::Operator::kSum, Reduction::Type::kInt32};
    protect(hole, loads ? PROT_NONE : PROT_READ);
    const size_t good = perform(copies);
    protect(hole, PROT_READ | PROT_WRITE);
    ASSERT_EQ(good, hole / 1000);
    EXPECT_TRUE(test::same_bytes(target.first(good * 1000), Bytes(source).first(good * 1000)));
    EXPECT_EQ(std::ranges::count(target.subspan(hole), 0), kBytes - hole);
  }
}

TEST_F(StagedMemory, SoDoesAFaultAmongShortStoresThatShareACall) {
  const size_t page = getpagesize();
  uint64_t ones = ~uint64_t{0};
  const std::array copies{copy(Kind::kStore, program.data(), &ones, 8),
                          copy(Kind::kStore, &program[page - 4], &ones, 8),
                          copy(Kind::kStore, &program[2 * page], &ones, 8)};
  protect(page, PROT_NONE);
  EXPECT_EQ(perform(copies), 1);
  EXPECT_EQ(program[0], 0xff);
  EXPECT_EQ(program[2 * page], 0);
  EXPECT_EQ(perform(std::span(copies).last(1)), 1);
  EXPECT_EQ(program[2 * page], 0xff);
}

TEST_F(StagedMemory, AndAFaultAmongSoManyThatTheyShareAGuard) {
  constexpr uint32_t kEach = 24;
  const size_t page = getpagesize();
  const std::vector copies = packets(Kind::kStoreAscending, source, 3 * page, kEach);
  protect(page, PROT_READ);
  const size_t good = perform(copies);
  ASSERT_EQ(good, page / kEach);
  EXPECT_TRUE(test::same_bytes(program.first(good * kEach), Bytes(source).first(good * kEach)));
  EXPECT_EQ(std::ranges::count(program.subspan(page), 0), kBytes - page);
}

TEST_F(StagedMemory, AtomicsSeeEachOther) {
  store(program.data(), uint64_t{5});
  std::array<AtomicOperands, 3> operands{{{10, 0, 0}, {1, 99, 0}, {2, 15, 0}}};
  const std::array copies{copy(Kind::kFetchAdd, program.data(), &operands[0], 8),
                          copy(Kind::kCompareSwap, program.data(), &operands[1], 8),
                          copy(Kind::kCompareSwap, program.data(), &operands[2], 8)};
  EXPECT_EQ(perform(copies), 3);
  EXPECT_EQ(operands[0].original, 5);
  EXPECT_EQ(operands[1].original, 15);
  EXPECT_EQ(operands[2].original, 15);
  EXPECT_EQ(load<uint64_t>(program.data()), 2);
}

TEST_F(StagedMemory, OnceAbandonedItFailsWhatIsUnfinishedAndPostsNoMore) {
  const std::vector copies = packets(Kind::kStoreAscending, source, 24, 8);
  mover.start(copies);
  header.finished = 1;
  mover.abandon();
  const Mover::Progress progress = mover.poll();
  EXPECT_EQ(progress.succeeded, 1);
  EXPECT_TRUE(progress.failed);
  EXPECT_FALSE(mover.poll().failed);

  mover.start(copies);
  EXPECT_TRUE(mover.poll().failed);
  EXPECT_EQ(header.posted, copies.size());
}

TEST_F(StagedMemory, WhateverIsInTheHeaderEachCopyIsReportedOnceAndKeepsToItsBuffer) {
  constexpr size_t kLoaded = kBytes / 2;
  std::mt19937 random(1);
  const std::vector loads = packets(Kind::kLoad, back, kLoaded, 3000);
  std::ranges::fill(MutableBytes(ring.mapping.data(), ring.mapping.size()), 1);
  for (int round = 0; round < 100; ++round) {
    mover.start(loads);
    size_t reported = 0;
    for (bool failed = false; !failed && reported < loads.size();) {
      header.finished = random() % 2 == 0 ? random() : header.posted - random() % 4;
      header.stopped = random() % 4 == 0 ? random() : 0;
      header.good_bytes = random() >> random() % 32;
      test::fill_random(bytes_of(header.copies), random());
      const Mover::Progress progress = mover.poll();
      reported += progress.succeeded;
      failed = progress.failed;
      ASSERT_LE(reported + (failed ? 1 : 0), loads.size());
    }
  }
  EXPECT_EQ(std::ranges::count(back, 1), kLoaded);
  EXPECT_EQ(std::ranges::count(back, 0), kBytes - kLoaded);
}

// A weakly ordered processor may show the stores of one call in any order.
TEST_F(StagedMemory, StoresThatMustKeepTheirOrderShareNoCallOnAWeaklyOrderedProcessor) {
  std::vector<uint8_t> ones(1024, 1);
  const Bytes target = program.first(4096);
  std::vector<Copy> copies;
  size_t end = 0;
  for (const auto& [kind, length] : {std::pair{Kind::kStore, 1024},  // The body, in two packets.
                                     {Kind::kStore, 1020},
                                     {Kind::kStoreAscending, 22},  // The tail.
                                     {Kind::kStore, 56},           // A short message.
                                     {Kind::kStore, 1024}}) {
    copies.push_back(copy(kind, &target[end], ones.data(), length));
    end += length;
  }
  mover.start(copies);
  std::vector<size_t> stored;
  after_storing_call = [&] { stored.push_back(std::ranges::count(target, 1)); };
  shim::HostCopies weak(ring.fd.get(), ring.mapping.data(), false);
  for (auto left = std::span(header.copies).first(header.posted); !left.empty();) {
    left = left.subspan(weak.make(left).count);
  }
  after_storing_call = nullptr;
  EXPECT_EQ(stored, (std::vector<size_t>{2044, 2048, 2056, 2064, 2066, 2122, 3146}));
  EXPECT_EQ(std::ranges::find(target, 0) - target.begin(), end);
}

}  // namespace
}  // namespace braid
