// Anonymous shared memory behaves as it does without the preloaded library, and the daemon maps it.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <thread>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/support/scans.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kSharedAnonymous = MAP_SHARED | MAP_ANONYMOUS;
const size_t kPage = getpagesize();

uint8_t* map_pages(size_t pages, int flags = kSharedAnonymous, void* at = nullptr, int fd = -1) {
  return static_cast<uint8_t*>(mmap(at, pages * kPage, kReadWrite, flags, fd, 0));
}

/// The descriptors that the library holds.
std::vector<int> held() {
  std::vector<int> fds;
  for (const std::filesystem::path& link : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (read_symlink(link, closed).string().starts_with("/memfd:braid-anonymous")) {
      fds.push_back(std::stoi(link.filename()));
    }
  }
  return fds;
}

/// Runs the checks in a child, and says whether they passed.
bool passes_in_child(const std::function<void()>& checks) {
  fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    checks();
    fflush(stdout);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

class AnonymousMemory : public testing::Test {
 protected:
  void TearDown() override { EXPECT_THAT(held(), testing::IsEmpty()); }
};

TEST_F(AnonymousMemory, IsZeroedAndLeavesErrnoAndTheNextDescriptorAlone) {
  const int next = Fd(dup(0)).get();
  errno = EDOM;
  auto* memory = static_cast<uint8_t*>(mmap(nullptr, 100, kReadWrite, kSharedAnonymous, -1, 0));
  EXPECT_EQ(errno, EDOM);
  EXPECT_EQ(std::count(memory, memory + kPage, 0), kPage);
  ASSERT_EQ(held().size(), 1);
  EXPECT_EQ(Fd(dup(0)).get(), next);
  EXPECT_THAT(run({"ls", "-l", "/proc/self/fd"}).out, Not(HasSubstr("braid-anonymous")));
  EXPECT_EQ(munmap(memory, 100), 0);
}

TEST_F(AnonymousMemory, OtherMappingsAreLeftAlone) {
  const Fd zero(open("/dev/zero", O_RDWR));
  const SharedMemory file("file", kPage);
  for (uint8_t* memory : {map_pages(1, MAP_PRIVATE | MAP_ANONYMOUS),
                          map_pages(1, MAP_PRIVATE, nullptr, zero.get())}) {
    EXPECT_THAT(held(), testing::IsEmpty());
    EXPECT_EQ(munmap(memory, kPage), 0);
  }
}

TEST_F(AnonymousMemory, FailsAsTheKernelDoes) {
  uint8_t* taken = map_pages(1);
  for (const auto& [at, bytes, flags] :
       std::vector<std::tuple<void*, size_t, long>>{{nullptr, 0, 0},
                                                    {nullptr, SIZE_MAX, 0},
                                                    {nullptr, kPage, MAP_GROWSDOWN},
                                                    {taken + 1, kPage, MAP_FIXED},
                                                    {taken, kPage, MAP_FIXED_NOREPLACE}}) {
    ASSERT_EQ(syscall(SYS_mmap, at, bytes, long{kReadWrite}, kSharedAnonymous | flags, -1L, 0L),
              -1);
    const int expected = std::exchange(errno, 0);
    EXPECT_EQ(mmap(at, bytes, kReadWrite, kSharedAnonymous | flags, -1, 0), MAP_FAILED);
    EXPECT_EQ(errno, expected);
  }
  EXPECT_EQ(munmap(taken + 1, kPage), -1);
  EXPECT_EQ(mremap(taken, kPage, 0, 0), MAP_FAILED);
  EXPECT_EQ(held().size(), 1);
  munmap(taken, kPage);
}

TEST_F(AnonymousMemory, IsSharedWithAChildAndOutlivesItsUnmapping) {
  uint8_t* memory = map_pages(2);
  memory[0] = 1;
  EXPECT_TRUE(passes_in_child([&] {
    memory[kPage] = memory[0] + 1;
    EXPECT_EQ(held().size(), 1);
    munmap(memory, 2 * kPage);
    EXPECT_EQ(held().size(), 0);
  }));
  EXPECT_EQ(memory[kPage], 2);
  munmap(memory, 2 * kPage);
}

TEST_F(AnonymousMemory, IsNotKeptByAChildThatDidNotGetIt) {
  uint8_t* memory = map_pages(1);
  ASSERT_EQ(madvise(memory, kPage, MADV_DONTFORK), 0);
  EXPECT_TRUE(passes_in_child([] { EXPECT_EQ(held().size(), 0); }));
  EXPECT_EQ(held().size(), 1);
  munmap(memory, kPage);
}

TEST_F(AnonymousMemory, IsFreedWithItsLastPageInAnyOrder) {
  std::array<size_t, 4> order{0, 1, 2, 3};
  do {
    uint8_t* memory = map_pages(order.size());
    for (const size_t page : order) memory[page * kPage] = page + 1;
    for (const size_t page : order) {
      ASSERT_EQ(held().size(), 1);
      EXPECT_EQ(memory[page * kPage], page + 1);
      ASSERT_EQ(munmap(memory + page * kPage, kPage), 0);
    }
    ASSERT_EQ(held().size(), 0);
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(AnonymousMemory, IsFreedWhenSomethingIsMappedOverIt) {
  uint8_t* memory = map_pages(2);
  memory[0] = 1;
  ASSERT_EQ(map_pages(2, kSharedAnonymous | MAP_FIXED, memory), memory);
  EXPECT_EQ(memory[0], 0);
  EXPECT_EQ(held().size(), 1);
  ASSERT_EQ(map_pages(2, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, memory), memory);
  EXPECT_EQ(held().size(), 0);
  munmap(memory, 2 * kPage);
}

TEST_F(AnonymousMemory, IsMovedShrunkAndDuplicatedByMremap) {
  uint8_t* first = map_pages(3);
  uint8_t* place = map_pages(2);
  first[kPage] = 7;
  ASSERT_EQ(mremap(first, 3 * kPage, 2 * kPage, MREMAP_MAYMOVE | MREMAP_FIXED, place), place);
  EXPECT_EQ(held().size(), 1);
  auto* twin = static_cast<uint8_t*>(mremap(place, 0, 2 * kPage, MREMAP_MAYMOVE));
  ++place[kPage];
  munmap(place, 2 * kPage);
  EXPECT_EQ(twin[kPage], 8);
  EXPECT_EQ(held().size(), 1);
  munmap(twin, 2 * kPage);
}

TEST_F(AnonymousMemory, SurvivesTheClosingOfEveryDescriptorAndClosesNoneOfTheProgramsOwn) {
  EXPECT_TRUE(passes_in_child([] {
    uint8_t* memory = map_pages(1);
    memory[0] = 7;
    const int number = held().at(0);
    close_range(3, ~0U, 0);
    ASSERT_EQ(dup2(STDOUT_FILENO, number), number);
    uint8_t* later = map_pages(1);
    EXPECT_EQ(held().size(), 1);
    EXPECT_EQ(memory[0], 7);
    munmap(memory, kPage);
    munmap(later, kPage);
    EXPECT_EQ(held().size(), 0);
    EXPECT_GE(fcntl(number, F_GETFD), 0);
  }));
}

TEST_F(AnonymousMemory, IsStillGivenAtTheLimitsOfDescriptorsAndFileSize) {
  EXPECT_TRUE(passes_in_child([] {
    const rlimit files{400, 400};
    setrlimit(RLIMIT_NOFILE, &files);
    for (int count = 0; count < 500; ++count) map_pages(1)[0] = 1;
    EXPECT_EQ(held().size(), 100);
  }));
  EXPECT_TRUE(passes_in_child([] {
    const rlimit size{1 << 30, 1 << 30};
    setrlimit(RLIMIT_FSIZE, &size);
    map_pages((1 << 30) / kPage + 1, kSharedAnonymous | MAP_NORESERVE)[1 << 30] = 1;
    EXPECT_EQ(held().size(), 0);
  }));
}

TEST_F(AnonymousMemory, CountsOnceAgainstTheLimitOfLockedMemory) {
  EXPECT_TRUE(passes_in_child([] {
    const rlimit locked{8 * kPage, 8 * kPage};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &locked), 0);
    ASSERT_EQ(seteuid(geteuid() == 0 ? 65534 : geteuid()), 0);  // Root has no such limit.
    prctl(PR_SET_DUMPABLE, 1);
    EXPECT_NE(map_pages(5, kSharedAnonymous | MAP_LOCKED), MAP_FAILED);
    EXPECT_EQ(map_pages(5, kSharedAnonymous | MAP_LOCKED), MAP_FAILED);
    EXPECT_EQ(held().size(), 1);
  }));
}

TEST_F(AnonymousMemory, LeaksNothingAmongThreadsThatReuseEachOthersAddresses) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      for (int count = 0; count < 2000; ++count) {
        uint8_t* memory = map_pages(2);
        memory[kPage] = 1;
        munmap(mremap(memory, 2 * kPage, 3 * kPage, MREMAP_MAYMOVE), 3 * kPage);
      }
    });
  }
}

/// Root could hand over any mapping, so it registers as another user.
Handle<ibv_mr> register_unprivileged(const Hca& hca, uint8_t* memory, size_t bytes, int access) {
  const uid_t own = geteuid();
  EXPECT_EQ(seteuid(own == 0 ? 65534 : own), 0);
  prctl(PR_SET_DUMPABLE, 1);
  Handle<ibv_mr> mr(ibv_reg_mr(hca.pd.get(), memory, bytes, access), ibv_dereg_mr);
  EXPECT_EQ(seteuid(own), 0);
  prctl(PR_SET_DUMPABLE, 1);
  return mr;
}

class RegisteredMemory : public AnonymousMemory, public TwoNodes {
 protected:
  RegisteredMemory() { connect(a, b); }

  uint64_t mapped_bytes() const {
    return lab.device(1).at("clients").at(0).at("route_bytes").at("mapped");
  }

  /// Has the peer fill that much of the memory, and checks what came.
  void fill_from_peer(uint8_t* memory, uint32_t bytes) {
    const auto mr = register_unprivileged(hca_b, memory, bytes, kFullAccess);
    ASSERT_NE(mr, nullptr);
    fill_random(memory_a.bytes, bytes);
    const ibv_sge target{reinterpret_cast<uint64_t>(memory), bytes, mr->rkey};
    ASSERT_EQ(a.post(IBV_WR_RDMA_WRITE, memory_a.piece(0, bytes), target), 0);
    ASSERT_EQ(a.next_send().status, IBV_WC_SUCCESS);
    EXPECT_TRUE(std::equal(memory, memory + bytes, memory_a.bytes.begin()));
  }
};

TEST_F(RegisteredMemory, IsMappedByTheDaemonAndLeavesNothingThere) {
  const Fd zero(open("/dev/zero", O_RDWR));
  uint64_t expected = 0;
  for (uint8_t* memory : {map_pages(8), map_pages(8, MAP_SHARED, nullptr, zero.get())}) {
    munmap(memory, kPage);
    fill_from_peer(memory + kPage + 3, 5 * kPage);
    EXPECT_EQ(mapped_bytes(), expected += 5 * kPage);
    munmap(memory + kPage, 7 * kPage);
  }
  EXPECT_THAT(read_file(format("/proc/{}/maps", lab.pid(1))), Not(HasSubstr("braid-anonymous")));
}

TEST_F(RegisteredMemory, IsFoundWithoutAScanWhateverItsDescriptorsNumber) {
  constexpr int kRounds = 8;
  const Scans scans("/proc/self/fd");
  for (int round = 0; round < kRounds; ++round) {
    uint8_t* anonymous = map_pages(1);
    fill_from_peer(anonymous, 8);
    munmap(anonymous, kPage);

    const Fd file(fcntl(Fd(memfd_create("test", 0)).get(), F_DUPFD_CLOEXEC, 700 - 50 * round));
    ASSERT_EQ(ftruncate(file.get(), 2 * kPage), 0);
    const Mapping second_page(file.get(), kPage, kPage);
    fill_from_peer(second_page.data(), 8);
  }
  EXPECT_EQ(scans.count(), 0);
  EXPECT_EQ(mapped_bytes(), 2 * kRounds * 8);
}

TEST_F(RegisteredMemory, TakesTheSlowerRouteOnceItsDescriptorIsClosedAndStatusSaysSo) {
  uint8_t* memory = map_pages(16);
  fill_from_peer(memory, 32 << 10);
  close(held().at(0));
  fill_from_peer(memory, 100);
  EXPECT_THAT(
      lab.exec(1, {"braid", "status"}).out,
      HasSubstr("moved 32.0 KiB through mapped memory (the fast path), and 100 B through "));
  munmap(memory, 16 * kPage);
}

TEST_F(RegisteredMemory, ThatLlWouldPollIsRefusedUnlessItIsMapped) {
  constexpr int kAsNcclDoes = kFullAccess | IBV_ACCESS_RELAXED_ORDERING;
  uint8_t* memory = map_pages(1);
  EXPECT_NE(register_unprivileged(hca_b, memory_b.bytes.data(), kPage, kAsNcclDoes), nullptr);
  setenv("BRAID_NCCL_LL", "1", 1);
  EXPECT_NE(register_unprivileged(hca_b, memory, kPage, kAsNcclDoes), nullptr);
  EXPECT_NE(register_unprivileged(hca_b, memory_b.bytes.data(), kPage, kFullAccess), nullptr);
  testing::internal::CaptureStderr();
  EXPECT_EQ(register_unprivileged(hca_b, memory_b.bytes.data(), kPage, kAsNcclDoes), nullptr);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::AllOf(HasSubstr("not one shared mapping"), HasSubstr("BRAID_NCCL_LL")));
  unsetenv("BRAID_NCCL_LL");
  munmap(memory, kPage);
}

TEST_F(RegisteredMemory, IsGuardedWhereverNcclProtoLeavesLlOnForAnyCollective) {
  for (const auto& [protocols, allows_ll] : {std::pair{"simple", false},
                                             {"^LL,LL128", false},
                                             {"Simple;allreduce:LL128", false},
                                             {"", true},
                                             {"ll", true},
                                             {"^LL128", true},
                                             {"allreduce:Simple", true},
                                             {"Simple;allreduce:LL", true},
                                             {"LL,Simple;allreduce:^LL", true}}) {
    setenv("NCCL_PROTO", protocols, 1);
    const auto region = register_unprivileged(hca_b, memory_b.bytes.data(), kPage,
                                              kFullAccess | IBV_ACCESS_RELAXED_ORDERING);
    EXPECT_EQ(region == nullptr, allows_ll) << protocols;
  }
  unsetenv("NCCL_PROTO");
}

}  // namespace
}  // namespace braid::test
