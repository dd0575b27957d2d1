// What registering memory costs the program, leaves behind in it, and says when it is refused.

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <deque>
#include <thread>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/support/scans.h"
#include "test/support/verbs.h"

namespace braid::test {
namespace {

using testing::HasSubstr;

const size_t kPage = getpagesize();

/// Private memory that is unmapped with this.
struct PrivatePages {
  explicit PrivatePages(size_t size, int protection = PROT_READ | PROT_WRITE)
      : bytes(size),
        data(static_cast<uint8_t*>(
            mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {}
  PrivatePages(const PrivatePages&) = delete;
  PrivatePages& operator=(const PrivatePages&) = delete;
  ~PrivatePages() { munmap(data, bytes); }

  const size_t bytes;
  uint8_t* const data;
};

/// The bounds and the flags of each mapping that overlaps the range, cut to the range.
std::vector<std::string> mappings_over(const uint8_t* data, size_t bytes) {
  const auto first = reinterpret_cast<uint64_t>(data);
  std::vector<std::string> found;
  uint64_t start = 0;
  uint64_t end = 0;
  for (const std::string& line : std::vector<std::string>(
           absl::StrSplit(read_file("/proc/self/smaps"), '\n', absl::SkipEmpty()))) {
    if (!absl::ascii_isupper(line[0])) sscanf(line.c_str(), "%lx-%lx", &start, &end);
    if (line.starts_with("VmFlags:") && start < first + bytes && end > first) {
      found.push_back(
          format("{:x}-{:x} {}", std::max(start, first), std::min(end, first + bytes), line));
    }
  }
  return found;
}

bool kernel_can_query_mappings() {
  utsname system{};
  std::pair<int, int> version;
  return uname(&system) == 0 &&
         sscanf(system.release, "%d.%d", &version.first, &version.second) == 2 &&
         version >= std::pair(6, 11);
}

/// From now on every ioctl of this thread fails, as an unknown one does.
void refuse_ioctls() {
  auto filter = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  });
  const sock_fprog program{filter.size(), filter.data()};
  checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  checked(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "prctl");
}

class Registration : public testing::Test {
 protected:
  static constexpr size_t kFiles = 200;

  Handle<ibv_mr> registered(void* data, size_t bytes) const {
    return {ibv_reg_mr(hca.pd.get(), data, bytes, kFullAccess), ibv_dereg_mr};
  }

  void add_mr(const Mapping& pages) { regions.push_back(registered(pages.data(), kPage)); }

  size_t mapped_regions() const {
    const nlohmann::json device = Lab::shared().device(0);
    size_t count = 0;
    for (const auto& client : device["clients"]) count += client["mapped_regions"].get<size_t>();
    return count;
  }

  const Hca hca{Lab::shared().socket(0)};
  std::deque<SharedMemory> files;
  std::vector<Handle<ibv_mr>> regions;
};

TEST_F(Registration, LeavesTheMappingsAsTheyWere) {
  constexpr size_t kBytes = 8 << 20;
  const PrivatePages ordinary(kBytes);
  const SharedMemory shared("test", kBytes);
  for (uint8_t* data : {ordinary.data, shared.mapping.data()}) {
    const std::vector<std::string> before = mappings_over(data, kBytes);
    ASSERT_EQ(before.size(), 1);
    auto mr = registered(data + kPage + 1, kBytes - 3 * kPage);
    ASSERT_NE(mr, nullptr);
    EXPECT_EQ(mappings_over(data, kBytes), before);
    mr.reset();
    EXPECT_EQ(mappings_over(data, kBytes), before);
  }
}

TEST_F(Registration, DoesNotReadTheListOfMappings) {
  if (!kernel_can_query_mappings()) GTEST_SKIP() << "that needs Linux 6.11";
  const Scans scans("/proc/self/maps");
  add_mr(files.emplace_back("test", kPage).mapping);
  EXPECT_EQ(scans.count(), 0);
  EXPECT_EQ(mapped_regions(), 1);
}

TEST_F(Registration, ReadsTheListOfMappingsWhereTheKernelHasNoQuery) {
  const Mapping& split = files.emplace_back("test", 3 * kPage).mapping;
  ASSERT_EQ(madvise(split.data() + kPage, kPage, MADV_DONTFORK), 0);
  const PrivatePages ordinary(kPage);
  const Scans scans("/proc/self/maps");
  std::thread([&] {
    refuse_ioctls();
    regions.push_back(registered(split.data() + 1, 3 * kPage - 1));
    regions.push_back(registered(ordinary.data, kPage));
  }).join();
  EXPECT_EQ(scans.count(), 1) << "for the shared region alone";
  EXPECT_EQ(mapped_regions(), 1);
}

TEST_F(Registration, OfFilesAsTheyAreMadeScansNoDescriptorsForEach) {
  const Scans scans("/proc/self/fd");
  while (files.size() < kFiles) add_mr(files.emplace_back("test", kPage).mapping);
  EXPECT_LE(scans.count(), 2);  // Gaps in this process's numbers may hide the first.
  EXPECT_EQ(mapped_regions(), kFiles);
}

TEST_F(Registration, OfOlderFilesScansTheDescriptorsOnce) {
  while (files.size() < kFiles) files.emplace_back("test", kPage);
  const Scans scans("/proc/self/fd");
  for (size_t at = 0; at < kFiles; ++at) add_mr(files[at * 77 % kFiles].mapping);
  EXPECT_EQ(scans.count(), 1);
  EXPECT_EQ(mapped_regions(), kFiles);
}

TEST_F(Registration, FollowsAFileToAnotherDescriptor) {
  SharedMemory& file = files.emplace_back("test", kPage);
  add_mr(file.mapping);
  const Fd moved(fcntl(file.fd.get(), F_DUPFD_CLOEXEC, 700));
  const SharedMemory other("other", kPage);
  ASSERT_EQ(dup2(other.fd.get(), file.fd.get()), file.fd.get());
  add_mr(file.mapping);
  EXPECT_EQ(mapped_regions(), 2);
}

TEST_F(Registration, OfAClosedFileScansOnceAndDropsNoLockThatIsTakenLater) {
  const std::string name = format("/braid-test-{}", getpid());
  Fd file(shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
  ASSERT_EQ(ftruncate(file.get(), kPage), 0);
  const Mapping pages(file.get(), kPage);
  file = Fd();
  const Scans scans("/proc/self/fd");
  for (int round = 0; round < 3; ++round) add_mr(pages);
  EXPECT_EQ(scans.count(), 1);

  // At a number that the shim would not guess.
  file = Fd(fcntl(Fd(shm_open(name.c_str(), O_RDWR, 0)).get(), F_DUPFD_CLOEXEC, 800));
  struct flock lock{.l_type = F_WRLCK};
  ASSERT_EQ(fcntl(file.get(), F_SETLK, &lock), 0);
  for (int round = 0; round < 3; ++round) add_mr(pages);
  shm_unlink(name.c_str());
  EXPECT_EQ(scans.count(), 1);
  EXPECT_EQ(mapped_regions(), 6);
  ASSERT_EQ(fcntl(file.get(), F_OFD_GETLK, &lock), 0);
  EXPECT_EQ(lock.l_type, F_WRLCK);
}

// In a child, since the scans that it leaves to be skipped would change later tests.
TEST_F(Registration, OfManyClosedFilesScansTheDescriptorsSeldom) {
  const std::string socket = Lab::shared().socket(0);
  const auto exit_with_scans = [&] {
    const Hca own(socket);
    while (files.size() < 3 * kFiles) files.emplace_back("open", kPage);
    const Scans scans("/proc/self/fd");
    for (int count = 0; count < 50; ++count) {
      SharedMemory& closed = files.emplace_back("closed", kPage);
      closed.fd = Fd();
      if (ibv_reg_mr(own.pd.get(), closed.mapping.data(), kPage, kFullAccess) == nullptr) abort();
    }
    _exit(static_cast<int>(scans.count()));
  };
  const auto seldom = [](int status) { return WIFEXITED(status) && WEXITSTATUS(status) <= 6; };
  EXPECT_EXIT(exit_with_scans(), seldom, "");
}

/// `succeeds` runs in a new process, where it must fail with `error` and print `reason`.
void expect_refusal(int error, const testing::Matcher<const std::string&>& reason,
                    const std::function<bool(ibv_pd*)>& succeeds) {
  const std::string socket = Lab::shared().socket(0);
  const auto attempt = [&] {
    const Hca hca(socket);
    _exit(succeeds(hca.pd.get()) ? 0 : errno);
  };
  EXPECT_EXIT(attempt(), testing::ExitedWithCode(error), reason);
}

void expect_refusal(int error, const char* words, void* data, size_t bytes,
                    unsigned access = kFullAccess, uint64_t iova = 0) {
  expect_refusal(error, HasSubstr(words),
                 [&](ibv_pd* pd) { return ibv_reg_mr_iova2(pd, data, bytes, iova, access); });
}

TEST(RefusedRegistration, SaysWhatIsWrongWithTheMemory) {
  const PrivatePages read_only(kPage, PROT_READ);
  const PrivatePages no_access(kPage, PROT_NONE);
  const Fd empty(memfd_create("test", MFD_CLOEXEC));
  const Mapping beyond_the_end(empty.get(), kPage);
  expect_refusal(EFAULT, "8 bytes: part of it is not mapped", nullptr, 8);
  expect_refusal(EFAULT, "is not mapped", read_only.data, SIZE_MAX);
  expect_refusal(EFAULT, "leave out IBV_ACCESS_LOCAL_WRITE", read_only.data, 8);
  expect_refusal(EFAULT, "PROT_NONE", no_access.data, 8);
  expect_refusal(EFAULT, "enlarge the file", beyond_the_end.data(), 8);
}

TEST(RefusedRegistration, SaysWhatIsWrongWithTheArguments) {
  uint64_t word = 0;
  expect_refusal(EOPNOTSUPP, "leave out IBV_ACCESS_ON_DEMAND", &word, 8, IBV_ACCESS_ON_DEMAND);
  expect_refusal(EOPNOTSUPP, "access flags 0x1000", &word, 8, 1 << 12);
  expect_refusal(EINVAL, "needs IBV_ACCESS_LOCAL_WRITE", &word, 8, IBV_ACCESS_REMOTE_WRITE);
  expect_refusal(EINVAL, "IOVA", &word, 8, kFullAccess, UINT64_MAX);
}

TEST(RefusedRegistration, OfADmaBufIsExplainedUnlessItIsAProbe) {
  expect_refusal(EOPNOTSUPP, HasSubstr("give host memory to ibv_reg_mr"),
                 [](ibv_pd* pd) { return ibv_reg_dmabuf_mr(pd, 0, 8, 0, STDIN_FILENO, 0); });
  expect_refusal(EOPNOTSUPP, testing::IsEmpty(),
                 [](ibv_pd* pd) { return ibv_reg_dmabuf_mr(pd, 0, 8, 0, -1, 0); });
}

TEST(RefusedRegistration, AChangeGetsTheChecksOfLibibverbs) {
  uint64_t word = 0;
  const auto expect_bad_input = [&](const char* words, int flags, void* data, size_t bytes,
                                    int access) {
    expect_refusal(EINVAL, HasSubstr(words), [&](ibv_pd* pd) {
      ibv_mr* mr = ibv_reg_mr(pd, &word, sizeof word, kFullAccess);
      return ibv_rereg_mr(mr, flags, nullptr, data, bytes, access) != IBV_REREG_MR_ERR_INPUT;
    });
  };
  constexpr int kTranslation = IBV_REREG_MR_CHANGE_TRANSLATION;
  expect_bad_input("needs an address", kTranslation, nullptr, 4, 0);
  expect_bad_input("and a length", kTranslation, &word, 0, 0);
  expect_bad_input("zero without IBV_REREG_MR_CHANGE_ACCESS", kTranslation, &word, 4,
                   IBV_ACCESS_LOCAL_WRITE);
  expect_bad_input("flags must be one", 0, nullptr, 0, 0);
  expect_bad_input("flags must be one", IBV_REREG_MR_FLAGS_SUPPORTED + 1, nullptr, 0, 0);
  expect_bad_input("needs a protection domain", IBV_REREG_MR_CHANGE_PD, nullptr, 0, 0);
}

}  // namespace
}  // namespace braid::test
