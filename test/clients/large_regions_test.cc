// While one client's large region is populated or unmapped, the other clients go on.

#include <fcntl.h>
#include <sys/stat.h>

#include <future>

#include "test/clients/fixture.h"
#include "test/support/page_progress.h"

namespace braid::test {
namespace {

/// The owner is a client of node 1, with a large file in memory.
class LargeRegions : public Clients {
 protected:
  LargeRegions() { checked(fallocate(file.get(), 0, 0, kLargeBytes), "fallocate"); }

  void connect_owner() { owner.emplace(lab.socket(1)).open(); }

  void TearDown() override {
    owner.reset();
    Clients::TearDown();
  }

  channel::Register registration() const {
    struct stat status{};
    checked(fstat(file.get(), &status), "fstat");
    return {.address = LowPages::kAddress,
            .length = kLargeBytes,
            .iova = LowPages::kAddress,
            .pd = owner->domain,
            .access = kFullAccess,
            .file_device = status.st_dev,
            .file_inode = status.st_ino,
            .needs_mapping = 1};
  }

  uint32_t add_mr() { return owner->call(registration(), file.get()).handle; }

  /// Of the file, in the daemon.
  int64_t present() const { return ResidentBytes(daemons[1]).shared - shared_at_first; }
  bool is_mapped() const {
    return read_file(format("/proc/{}/maps", daemons[1])).find("memfd:large") != std::string::npos;
  }

  // A small shared region needs the control thread, each worker, and the daemon's memory-map lock.
  bool bystander_goes_on_until(const std::function<bool()>& is_over) {
    const SharedMemory page("small", getpagesize());
    const auto register_page = [&] {
      ibv_mr* mr = ibv_reg_mr(bystanders.hca_b.pd.get(), page.mapping.data(), 8, kFullAccess);
      EXPECT_TRUE(mr != nullptr && ibv_dereg_mr(mr) == 0);
    };
    return goes_on_during_page_work(register_page, [&] { return present(); }, is_over);
  }

  bool bystander_goes_on_until_reply() {
    const bool went_on =
        bystander_goes_on_until([&] { return await_readable(owner->socket.get(), 0s); });
    EXPECT_EQ(owner->receive(), 0);
    return went_on;
  }

  const Fd file{memfd_create("large", MFD_CLOEXEC)};
  const uint64_t shared_at_first = ResidentBytes(daemons[1]).shared;
  std::optional<RawClient> owner;
};

// An mmap waits for the lock that populating holds, and the worker's copies wait behind the mmap.
TEST_F(LargeRegions, AProgramIsWrittenToAndMapsMemoryWhileItRegisters) {
  const auto map_and_write = [&] {
    munmap(mmap(nullptr, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
    bystanders.a.post(IBV_WR_RDMA_WRITE, bystanders.memory_a.piece(0, 8),
                      bystanders.memory_b.whole());
    EXPECT_EQ(bystanders.a.next_send().status, IBV_WC_SUCCESS);
  };
  EXPECT_TRUE(in_some_attempt([&] {
    const FreshPages pages;
    const uint64_t before = ResidentBytes(getpid()).anonymous;
    auto mr = std::async(std::launch::async, ibv_reg_mr_iova2, bystanders.hca_b.pd.get(),
                         pages.data, kLargeBytes, 0, kFullAccess);
    const bool went_on = goes_on_during_page_work(
        map_and_write, [&] { return ResidentBytes(getpid()).anonymous - before; },
        [&] { return mr.wait_for(0s) == std::future_status::ready; });
    EXPECT_EQ(ibv_dereg_mr(mr.get()), 0);
    return went_on;
  }));
}

TEST_F(LargeRegions, OnlyTheOwnerWaitsForTheDaemonToPopulateOne) {
  EXPECT_TRUE(in_some_attempt([&] {
    connect_owner();
    owner->send(registration(), file.get());
    const bool went_on = bystander_goes_on_until_reply();
    EXPECT_GT(present(), kLargeBytes * 15 / 16);
    owner->call(channel::CloseDevice{});
    EXPECT_FALSE(is_mapped());
    return went_on;
  }));
}

TEST_F(LargeRegions, OnlyTheOwnerWaitsForTheDaemonToUnmapOne) {
  connect_owner();
  EXPECT_TRUE(in_some_attempt([&] {
    owner->send(channel::Deregister{add_mr()});
    const bool went_on = bystander_goes_on_until_reply();
    EXPECT_FALSE(is_mapped());
    return went_on;
  }));
}

TEST_F(LargeRegions, NobodyWaitsForThoseOfAClientThatHasGone) {
  EXPECT_TRUE(in_some_attempt([&] {
    connect_owner();
    add_mr();
    owner.reset();
    const Nanos give_up_at = monotonic_now() + kPatience;
    const bool went_on = bystander_goes_on_until(
        [&] { return present() < int64_t{kLargeBytes / 16} || monotonic_now() > give_up_at; });
    EXPECT_TRUE(eventually([&] { return !is_mapped(); }));
    return went_on;
  }));
}

// The fixture checks that the region and its charge are gone.
TEST_F(LargeRegions, AClientThatDoesNotWaitForItsRegionIsCutOff) {
  connect_owner();
  {
    const Stopped not_serving(daemons[1]);
    owner->send(registration(), file.get());
    owner->send(channel::CreatePd{});
  }
  const int first = owner->receive();  // The region's reply may be in time.
  EXPECT_EQ(first == 0 ? owner->receive() : first, ECONNRESET);
}

TEST_F(LargeRegions, AWorkerThatFindsOneTruncatedDoesNotUnmapTheRest) {
  TwoNodes nodes(lab);
  connect(nodes.a, nodes.b);
  const Mapping pages(file.get(), kLargeBytes);
  const Handle<ibv_mr> mr(ibv_reg_mr(nodes.hca_b.pd.get(), pages.data(), kLargeBytes, kFullAccess),
                          ibv_dereg_mr);
  ASSERT_NE(mr, nullptr);
  const size_t kept = kLargeBytes - getpagesize();
  checked(ftruncate(file.get(), kept), "ftruncate");
  nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.piece(0, 8),
               {reinterpret_cast<uint64_t>(pages.data()) + kept, 8, mr->rkey});
  EXPECT_EQ(nodes.a.next_send().status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_GT(present(), kLargeBytes * 15 / 16);
}

}  // namespace
}  // namespace braid::test
