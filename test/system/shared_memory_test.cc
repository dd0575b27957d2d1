// Memory that the daemon maps.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <thread>

#include "drivers/os/format.h"
#include "drivers/os/system.h"
#include "test/support/verbs.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

constexpr uint32_t kBytes = 1 << 20;

Handle<ibv_mr> registered(const Hca& hca, MutableBytes bytes, int access = kFullAccess) {
  return {ibv_reg_mr(hca.pd.get(), bytes.data(), bytes.size(), access), ibv_dereg_mr};
}

ibv_sge whole(const Handle<ibv_mr>& mr) {
  return {reinterpret_cast<uint64_t>(mr->addr), static_cast<uint32_t>(mr->length), mr->lkey};
}

/// A file in memory, which the test may truncate.
struct OpenFile {
  OpenFile() {
    EXPECT_EQ(ftruncate(fd.get(), kBytes), 0);
    mapping = Mapping(fd.get(), kBytes);
  }
  MutableBytes bytes() const { return {mapping.data(), kBytes}; }

  Fd fd{memfd_create("test", MFD_CLOEXEC)};
  Mapping mapping;
};

class SharedMemoryTest : public testing::Test, public TwoNodes {
 protected:
  SharedMemoryTest() { connect(a, b); }

  int mapped_regions(int node) const {
    const nlohmann::json device = lab.device(node);
    int count = 0;
    for (const auto& client : device["clients"]) count += client["mapped_regions"].get<int>();
    return count;
  }

  ibv_wc_status run(RcQp& qp, ibv_wr_opcode opcode, ibv_sge local, ibv_sge remote) {
    EXPECT_EQ(qp.post(opcode, local, remote), 0);
    return qp.next_send().status;
  }
};

TEST_F(SharedMemoryTest, TheAllocationCallGivesMemoryThatIsMappedWhileRegistered) {
  auto* data = static_cast<uint8_t*>(braid_alloc_shared(hca_b.context.get(), kBytes));
  ASSERT_NE(data, nullptr);
  const MutableBytes part = MutableBytes(data, kBytes).subspan(5001, 300'000);
  auto mr = registered(hca_b, part);
  EXPECT_EQ(mapped_regions(1), 1);
  EXPECT_EQ(mapped_regions(0), 0);

  fill_random(memory_a.bytes, 1);
  EXPECT_EQ(run(a, IBV_WR_RDMA_WRITE, memory_a.piece(0, part.size()), whole(mr)), IBV_WC_SUCCESS);
  std::vector<uint8_t> expected(kBytes);
  std::copy_n(memory_a.bytes.begin(), part.size(), &expected[5001]);
  EXPECT_TRUE(std::ranges::equal(expected, Bytes(data, kBytes)));

  mr.reset();
  EXPECT_EQ(mapped_regions(1), 0);
  EXPECT_THAT(read_file(format("/proc/{}/maps", lab.pid(1))),
              testing::Not(testing::HasSubstr("braid-shared")));
  EXPECT_EQ(braid_free_shared(hca_b.context.get(), memory_a.bytes.data(), kBytes), EINVAL);
  EXPECT_EQ(braid_free_shared(hca_b.context.get(), data, kBytes), 0);
  EXPECT_EQ(braid_alloc_shared(hca_b.context.get(), 0), nullptr);
}

TEST_F(SharedMemoryTest, AFileIsFoundByNameAndAcrossASplitMapping) {
  const std::string name = format("/braid-test-{}", getpid());
  Fd file(shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
  ASSERT_EQ(ftruncate(file.get(), off_t{2} * kBytes), 0);
  const Mapping mapping(file.get(), kBytes, kBytes);
  file = Fd();
  ASSERT_EQ(madvise(mapping.data() + kBytes / 2, 4096, MADV_DONTFORK), 0);
  const MutableBytes bytes(mapping.data(), kBytes);
  const auto mr = registered(hca_a, bytes, IBV_ACCESS_REMOTE_READ);
  shm_unlink(name.c_str());
  EXPECT_EQ(mapped_regions(0), 1);

  fill_random(bytes, 2);
  EXPECT_EQ(run(b, IBV_WR_RDMA_READ, memory_b.whole(), whole(mr)), IBV_WC_SUCCESS);
  EXPECT_TRUE(std::ranges::equal(memory_b.bytes, bytes));
}

TEST_F(SharedMemoryTest, ADescriptorThatIsReusedDuringRegistrationIsNotMapped) {
  const Fd shifting(memfd_create("shifting", MFD_CLOEXEC));  // First, so that it is found first.
  const OpenFile registered_file;
  const OpenFile other_file;
  const std::jthread reuser([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (const OpenFile* file : {&registered_file, &other_file})
        dup2(file->fd.get(), shifting.get());
    }
  });
  for (uint8_t round = 1; round <= 200; ++round) {
    const auto mr = registered(hca_a, registered_file.bytes().first(1));
    memory_b.bytes[0] = round;
    ASSERT_EQ(run(b, IBV_WR_RDMA_WRITE, memory_b.piece(0, 1), whole(mr)), IBV_WC_SUCCESS);
    ASSERT_EQ(registered_file.bytes()[0], round);
  }
}

TEST_F(SharedMemoryTest, APrivateMappingOfAFileIsNotMapped) {
  const OpenFile file;
  void* copy = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.fd.get(), 0);
  const auto mr = registered(hca_a, {static_cast<uint8_t*>(copy), kBytes}, 0);
  ASSERT_NE(mr, nullptr);
  EXPECT_EQ(mapped_regions(0), 0);
  munmap(copy, kBytes);
}

TEST_F(SharedMemoryTest, ItIsLockedInTheDaemonAsAreTheRings) {
  const SharedMemory beyond_any_limit("probe", 1 << 30);
  if (mlock2(beyond_any_limit.mapping.data(), 1 << 30, MLOCK_ONFAULT) != 0) {
    GTEST_SKIP() << "only root may lock so much memory here";
  }
  const OpenFile file;
  const auto mr = registered(hca_a, file.bytes());
  const std::string areas = read_file(format("/proc/{}/smaps", lab.pid(0)));
  for (const char* name : {"test", "braid-staging", "braid-doorbells", "braid-rings"}) {
    const size_t flags = areas.find("VmFlags:", areas.find(format("/memfd:{} ", name)));
    ASSERT_NE(flags, std::string::npos) << name;
    EXPECT_THAT(areas.substr(flags, areas.find('\n', flags) - flags), testing::HasSubstr(" lo "));
  }
}

/// One word in two regions of node 1: one that the daemon maps, and one that it cannot, since that
/// also has a private page.
class WordOnBothRoutes : public SharedMemoryTest {
 protected:
  WordOnBothRoutes() {
    const size_t page = getpagesize();
    EXPECT_NE(mmap(&file.bytes()[page], page, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              MAP_FAILED);
    mapped = registered(hca_b, file.bytes().first(page));
    staged = registered(hca_b, file.bytes());
  }

  const OpenFile file;
  Handle<ibv_mr> mapped{nullptr, ibv_dereg_mr};
  Handle<ibv_mr> staged{nullptr, ibv_dereg_mr};
};

// The program adds too, without a pause, so an addition that is not atomic is sure to lose some.
TEST_F(WordOnBothRoutes, LosesNoAtomic) {
  ASSERT_EQ(mapped_regions(1), 1);
  RcQp c(hca_a);
  RcQp d(hca_b);
  connect(c, d);
  const std::atomic_ref word(file.mapping.as<uint64_t>());
  uint64_t by_program = 0;
  uint64_t by_peer = 0;
  const Nanos deadline = monotonic_now() + kPatience;
  while (by_peer < 10'000) {
    for (uint32_t each = 0; each < RcQp::kCapacity.max_send_wr; ++each, by_peer += 2) {
      ASSERT_EQ(a.post(IBV_WR_ATOMIC_FETCH_AND_ADD, memory_a.piece(0, 8), whole(mapped)), 0);
      ASSERT_EQ(c.post(IBV_WR_ATOMIC_FETCH_AND_ADD, memory_a.piece(8, 8), whole(staged)), 0);
    }
    for (; word < by_program + by_peer && monotonic_now() < deadline; ++by_program) ++word;
    for (uint32_t each = 0; each < RcQp::kCapacity.max_send_wr; ++each) {
      for (const RcQp* qp : {&a, &c}) ASSERT_EQ(qp->next_send().status, IBV_WC_SUCCESS);
    }
    ASSERT_EQ(word, by_program + by_peer);
  }
}

TEST_F(WordOnBothRoutes, HasAReduceKeyOnlyWhereItIsMapped) {
  uint32_t key = 0;
  EXPECT_EQ(braid_reduce_key(mapped.get(), BRAID_REDUCE_SUM, BRAID_INT32, &key), 0);
  EXPECT_EQ(braid_reduce_key(staged.get(), BRAID_REDUCE_SUM, BRAID_INT32, &key), EOPNOTSUPP);
}

TEST_F(SharedMemoryTest, ATruncatedTargetFailsOnlyItsQp) {
  const OpenFile file;
  const auto mr = registered(hca_b, file.bytes());
  ASSERT_EQ(mapped_regions(1), 1);
  ASSERT_EQ(ftruncate(file.fd.get(), kBytes / 2), 0);
  EXPECT_EQ(run(a, IBV_WR_RDMA_WRITE, memory_a.whole(), whole(mr)), IBV_WC_REM_ACCESS_ERR);

  RcQp c(hca_a);
  RcQp d(hca_b);
  connect(c, d);
  EXPECT_EQ(run(c, IBV_WR_RDMA_WRITE, memory_a.whole(), memory_b.whole()), IBV_WC_SUCCESS);
}

// Node 0's port sends from the program's memory, and node 1's from a copy.
TEST_F(SharedMemoryTest, ATruncatedSourceFailsItsRequestAndSendsNoWrongByte) {
  for (const auto& [hca, peer, target] :
       {std::tie(hca_a, hca_b, memory_b), std::tie(hca_b, hca_a, memory_a)}) {
    RcQp from(hca);
    RcQp to(peer);
    connect(from, to);
    const OpenFile file;
    std::ranges::fill(file.bytes(), 7);
    std::ranges::fill(target.bytes, 7);
    const auto mr = registered(hca, file.bytes());
    ASSERT_EQ(ftruncate(file.fd.get(), kBytes / 2), 0);
    EXPECT_EQ(run(from, IBV_WR_RDMA_WRITE, whole(mr), target.whole()), IBV_WC_LOC_PROT_ERR);
    EXPECT_EQ(std::ranges::count(target.bytes, 7), kBytes);
  }
}

}  // namespace
}  // namespace braid::test
