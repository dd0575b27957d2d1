// Both movers, on this process's own memory.

#include "drivers/memory/syscall_mover.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <bit>
#include <csignal>
#include <thread>

#include "drivers/memory/mapped_mover.h"
#include "test/support/page_progress.h"
#include "test/support/workload.h"

namespace {

/// Called after each system call by which a SyscallMover stores.
std::function<void()> after_storing_call;

ssize_t reported(ssize_t result) {
  if (after_storing_call) after_storing_call();
  return result;
}

}  // namespace

// These two take the place of the C library's in this program.

ssize_t process_vm_writev(pid_t pid, const iovec* local, unsigned long local_count,
                          const iovec* remote, unsigned long remote_count,
                          unsigned long flags) noexcept {
  return reported(
      syscall(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags));
}

ssize_t pwritev(int fd, const iovec* parts, int count, off_t offset) {
  return reported(syscall(SYS_pwritev, fd, parts, count, offset, 0L));
}

namespace braid {
namespace {

using Kind = Copy::Kind;
using Route = SyscallMover::Route;

Copy copy(Kind kind, const void* in_program, void* buffer, uint32_t length) {
  return {.address = reinterpret_cast<uint64_t>(in_program),
          .buffer = static_cast<uint8_t*>(buffer),
          .length = length,
          .kind = kind};
}

class SyscallMoverTest : public testing::TestWithParam<Route> {
 protected:
  SyscallMover memory{GetParam(), getpid(), Fd(open("/proc/self/mem", O_RDWR | O_CLOEXEC))};
};

TEST_P(SyscallMoverTest, MakesMoreCopiesThanOneCallTakesInOrder) {
  constexpr size_t kPieces = 3000;
  constexpr uint32_t kPiece = 37;
  std::vector<uint8_t> source(kPieces * kPiece), program(source.size()), back(source.size());
  test::fill_random(source, 1);
  std::vector<Copy> copies;
  for (size_t piece = 0; piece < kPieces; ++piece) {
    const size_t at = piece * 7 % kPieces * kPiece;
    copies.push_back(copy(piece % 2 == 0 ? Kind::kStore : Kind::kStoreAscending, &program[at],
                          &source[at], kPiece));
  }
  copies.push_back(copy(Kind::kLoad, program.data(), back.data(), back.size()));
  EXPECT_EQ(memory.perform(copies), copies.size());
  EXPECT_TRUE(test::same_bytes(back, source));
  const SyscallMover::Traffic& traffic = memory.traffic();
  EXPECT_EQ(GetParam() == Route::kMemoryFile ? traffic.memory_file : traffic.cross_memory_attach,
            2 * source.size());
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

TEST_P(SyscallMoverTest, StopsAtTheFirstCopyThatFaults) {
  const size_t page = getpagesize();
  auto* pages = static_cast<uint8_t*>(
      mmap(nullptr, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  uint64_t ones = ~uint64_t{0};
  const std::array copies{copy(Kind::kStore, pages, &ones, 8),
                          copy(Kind::kStore, pages + page - 4, &ones, 8),
                          copy(Kind::kStore, pages + 2 * page, &ones, 8)};
  ASSERT_TRUE(memory.can_read(copies[0].address));  // So that nothing is allocated after the hole.
  munmap(pages + page, page);
  EXPECT_EQ(memory.perform(copies), 1);
  EXPECT_EQ(pages[0], 0xff);
  EXPECT_EQ(pages[2 * page], 0);
  munmap(pages, page);
  munmap(pages + 2 * page, page);
}

// A weakly ordered processor may show the stores of one call in any order.
TEST_P(SyscallMoverTest, StoresThatMustKeepTheirOrderShareNoCallOnAWeaklyOrderedProcessor) {
  SyscallMover weak(GetParam(), getpid(), Fd(open("/proc/self/mem", O_RDWR | O_CLOEXEC)), nullptr,
                    0, SyscallMover::StoreOrder::kWeak);
  std::vector<uint8_t> ones(1024, 1);
  alignas(8) std::array<uint8_t, 4096> target{};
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
  std::vector<size_t> stored;
  after_storing_call = [&] { stored.push_back(std::ranges::count(target, 1)); };
  EXPECT_EQ(weak.perform(copies), copies.size());
  after_storing_call = nullptr;
  EXPECT_EQ(stored, (std::vector<size_t>{2044, 2048, 2056, 2064, 2066, 2122, 3146}));
  EXPECT_EQ(std::ranges::find(target, 0) - target.begin(), end);
}

// One madvise holds the memory-map lock throughout, and the mmap queues for that lock as a writer.
[[noreturn]] void hog_memory_map_lock() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const test::FreshPages pages;
  const std::jthread populator(madvise, pages.data, test::kLargeBytes, MADV_POPULATE_WRITE);
  for (;;) munmap(mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
}

TEST(SyscallMover, LooksForTheProcessWithoutItsMemoryMapLock) {
  if (madvise(nullptr, 0, MADV_POPULATE_WRITE) != 0) GTEST_SKIP() << "that needs Linux 5.14";
  EXPECT_TRUE(test::in_some_attempt([] {
    const int64_t before = test::ResidentBytes(getpid()).anonymous;
    const pid_t child = checked(fork(), "fork");
    if (child == 0) hog_memory_map_lock();
    const SyscallMover memory(Route::kMemoryFile, child,
                              Fd(open(format("/proc/{}/mem", child).c_str(), O_RDWR | O_CLOEXEC)));
    const auto present = [&]() -> int64_t { return test::ResidentBytes(child).anonymous - before; };
    const bool went_on = test::goes_on_during_page_work(
        [&] { EXPECT_FALSE(memory.is_found_gone()); }, present,
        [&] { return present() > int64_t{test::kLargeBytes} * 15 / 16 || HasFailure(); });
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    EXPECT_TRUE(memory.is_found_gone());
    return went_on;
  }));
}

TEST_P(SyscallMoverTest, AtomicsSeeEachOther) {
  volatile uint64_t word = 5;
  std::array<AtomicOperands, 3> operands{{{10, 0, 0}, {1, 99, 0}, {2, 15, 0}}};
  const void* target = const_cast<uint64_t*>(&word);
  const std::array copies{copy(Kind::kFetchAdd, target, &operands[0], 8),
                          copy(Kind::kCompareSwap, target, &operands[1], 8),
                          copy(Kind::kCompareSwap, target, &operands[2], 8)};
  EXPECT_EQ(memory.perform(copies), 3);
  EXPECT_EQ(operands[0].original, 5);
  EXPECT_EQ(operands[1].original, 15);
  EXPECT_EQ(operands[2].original, 15);
  EXPECT_EQ(uint64_t{word}, 2);
}

INSTANTIATE_TEST_SUITE_P(Routes, SyscallMoverTest,
                         testing::Values(Route::kCrossMemoryAttach, Route::kMemoryFile));

}  // namespace
}  // namespace braid
