// Ordinary memory that is protected, slow or stuck, in programs of another user where root can be
// one.

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>
#include <thread>

#include "test/clients/fixture.h"
#include "test/support/workload.h"

namespace braid::test {
namespace {

constexpr uint32_t kBytes = 256 << 10;
constexpr uint8_t kSecret = 0xee;

/// For a Child. The process is then not dumpable, so no ptrace right reaches its memory.
void become_other_user_if_root() {
  if (!can_be_others()) return;
  checked(setuid(kOtherUser), "setuid");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/// Pages that can be made absent, so that an access waits until this object supplies them.
class SlowPages {
 public:
  static constexpr const char* kWhyNot = "only root may handle the kernel's page faults here";
  static bool is_possible() { return static_cast<bool>(open_faults()); }

  void withhold() const {
    uffdio_api api{.api = UFFD_API};
    uffdio_register range{{LowPages::kAddress, kBytes}, UFFDIO_REGISTER_MODE_MISSING};
    checked(ioctl(faults_.get(), UFFDIO_API, &api), "UFFDIO_API");
    checked(ioctl(faults_.get(), UFFDIO_REGISTER, &range), "UFFDIO_REGISTER");
    checked(madvise(pages.bytes.data(), kBytes, MADV_DONTNEED), "madvise");
  }

  /// Returns the address of the page that an access is waiting for.
  uint64_t await_fault() const {
    uffd_msg fault{};
    checked(read(faults_.get(), &fault, sizeof fault), "read");
    return fault.arg.pagefault.address;
  }

  void supply(uint64_t page) const {
    uffdio_zeropage zeros{{page, static_cast<uint64_t>(getpagesize())}};
    checked(ioctl(faults_.get(), UFFDIO_ZEROPAGE, &zeros), "UFFDIO_ZEROPAGE");
  }

  void supply_all() { faults_ = Fd(); }

  const LowPages pages{kBytes};

 private:
  static Fd open_faults() { return Fd(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC))); }

  Fd faults_ = open_faults();
};

/// The child is a client of node 1, whose one worker it shares with the bystander there.
class Copiers : public Clients {
 protected:
  static constexpr int kWrites = 64;  // More than the ring and the client's buffers hold.

  Copiers() : Clients({"--wire=udp", "--workers=1"}) {
    for (RcQp* qp : {&bystanders.a, &bystanders.b}) qp->move_to(IBV_QPS_RESET);
    connect(bystanders.a, bystanders.b, {.timeout = 15});  // One second with its retries.
    fill_random(bytes, 1);
  }

  /// The worker still carries data, and the control thread still makes and frees objects.
  void expect_others_are_served() {
    for (int round = 0; round < 5; ++round) {
      ASSERT_TRUE(bystanders_work());
      TwoNodes newcomers(lab);
      connect(newcomers.a, newcomers.b);
    }
  }

  static void post_writes(End& own) {
    for (int write = 0; write < kWrites; ++write) ASSERT_EQ(own.write(), 0);
  }

  /// The writes succeed, and the child's memory then has their data.
  void expect_writes_arrive(End& own) {
    for (int write = 0; write < kWrites; ++write) {
      ASSERT_EQ(own.qp.next_send().status, IBV_WC_SUCCESS);
    }
    const Memory back(own.hca, kBytes);
    ASSERT_EQ(own.qp.post(IBV_WR_RDMA_READ, back.whole(), own.peer.buffer), 0);
    ASSERT_EQ(own.qp.next_send().status, IBV_WC_SUCCESS);
    EXPECT_TRUE(same_bytes(back.bytes, bytes));
  }

  /// In the child: connects, withholds the pages, says so, and runs `then`.
  void run_with_slow_pages(Child& self, const std::function<void(End&, SlowPages&)>& then) {
    SlowPages slow;
    become_other_user_if_root();
    End end(lab.socket(1), self, slow.pages.bytes);
    slow.withhold();
    self.tell(true);
    then(end, slow);
  }

  std::vector<uint8_t> bytes = std::vector<uint8_t>(kBytes);
};

/// What a peer asks of a region, and what has become of the region's page.
struct Trespass {
  const char* name;
  ibv_wr_opcode opcode;
  int protection;
  bool reduces = false;
};

void expect_only_the_trespass_fails(TwoNodes& nodes, const Trespass& trespass) {
  SCOPED_TRACE(trespass.name);
  const uint32_t page = getpagesize();
  const LowPages pages(page);
  std::ranges::fill(pages.bytes, kSecret);
  const Handle<ibv_mr> mr(ibv_reg_mr(nodes.hca_b.pd.get(), pages.bytes.data(), page, kFullAccess),
                          ibv_dereg_mr);
  const uint32_t length = trespass.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : page;
  ibv_sge target{LowPages::kAddress, length, mr->rkey};
  if (trespass.reduces) {
    ASSERT_EQ(braid_reduce_key(mr.get(), BRAID_REDUCE_SUM, BRAID_INT32, &target.lkey), 0);
  }
  if ((trespass.protection & PROT_EXEC) != 0) {
    const Fd code(open("/bin/sh", O_RDONLY | O_CLOEXEC));
    ASSERT_NE(mmap(mr->addr, page, PROT_READ, MAP_PRIVATE | MAP_FIXED, code.get(), 0), MAP_FAILED);
  }
  const std::vector before(pages.bytes.begin(), pages.bytes.end());
  checked(mprotect(mr->addr, page, trespass.protection), "mprotect");

  Memory local(nodes.hca_a, page);
  std::ranges::fill(local.bytes, 1);
  RcQp requester(nodes.hca_a);
  RcQp responder(nodes.hca_b);
  connect(requester, responder);

  // The other QP's writes come before and after it, and each has a place of its own.
  constexpr uint32_t kPieces = 64;
  const uint32_t piece = nodes.memory_a.bytes.size() / kPieces;
  fill_random(nodes.memory_a.bytes, requester.qp->qp_num);
  for (uint32_t index = 0; index < kPieces; ++index) {
    if (index == kPieces / 2) {
      ASSERT_EQ(requester.post(trespass.opcode, local.piece(0, length), target), 0);
    }
    ASSERT_EQ(nodes.a.post(IBV_WR_RDMA_WRITE, nodes.memory_a.piece(index * piece, piece),
                           nodes.memory_b.piece(index * piece, piece)),
              0);
  }
  EXPECT_EQ(requester.next_send().status, IBV_WC_REM_ACCESS_ERR);
  for (uint32_t index = 0; index < kPieces; ++index) {
    ASSERT_EQ(nodes.a.next_send().status, IBV_WC_SUCCESS);
  }
  EXPECT_TRUE(same_bytes(nodes.memory_b.bytes, nodes.memory_a.bytes));
  EXPECT_EQ(std::ranges::count(local.bytes, 1), page);
  checked(mprotect(mr->addr, page, PROT_READ), "mprotect");
  EXPECT_TRUE(same_bytes(pages.bytes, before));
}

TEST_F(Copiers, NoPageIsReachedAgainstItsProtectionAndTheClientsOtherQpGoesOn) {
  constexpr auto kTrespasses = std::to_array<Trespass>({
      {"a write to a read-only page", IBV_WR_RDMA_WRITE, PROT_READ},
      {"a write to a closed page", IBV_WR_RDMA_WRITE, PROT_NONE},
      {"a write to code that has taken the address", IBV_WR_RDMA_WRITE, PROT_READ | PROT_EXEC},
      {"a read of a closed page", IBV_WR_RDMA_READ, PROT_NONE},
      {"an atomic on a read-only page", IBV_WR_ATOMIC_FETCH_AND_ADD, PROT_READ},
      {"an atomic on a closed page", IBV_WR_ATOMIC_FETCH_AND_ADD, PROT_NONE},
      {"a reduction on a read-only page", IBV_WR_RDMA_WRITE, PROT_READ, true},
      {"a reduction on a closed page", IBV_WR_RDMA_WRITE, PROT_NONE, true},
  });
  Child child([&](Child& /*self*/) {
    become_other_user_if_root();
    TwoNodes nodes(lab);
    connect(nodes.a, nodes.b);
    for (const Trespass& trespass : kTrespasses) expect_only_the_trespass_fails(nodes, trespass);
  });
  EXPECT_EQ(child.finish(), 0);
}

/// Short writes from one page, each alone in its queue.
class EarlyLoads : public testing::Test, public TwoNodes {
 protected:
  static constexpr uint32_t kLength = 256;

  EarlyLoads() { connect(a, b); }

  ibv_wc_status write_from(uint64_t address) {
    EXPECT_EQ(a.post(IBV_WR_RDMA_WRITE, {address, kLength, mr->lkey}, memory_b.piece(0, kLength)),
              0);
    return a.next_send().status;
  }

  void expect_writes_carry(size_t offset, uint64_t address) {
    for (uint64_t seed = 0; seed < 3; ++seed) {
      fill_random(pages.bytes, seed);
      ASSERT_EQ(write_from(address), IBV_WC_SUCCESS);
      EXPECT_TRUE(
          same_bytes(Bytes(memory_b.bytes).first(kLength), pages.bytes.subspan(offset, kLength)));
    }
  }

  const LowPages pages{kBytes};
  Handle<ibv_mr> mr{ibv_reg_mr(hca_a.pd.get(), pages.bytes.data(), kBytes, 0), ibv_dereg_mr};
};

// A write is still staged when it is sent again, or when the copier happens to hold its lock.
TEST_F(EarlyLoads, SpareLaterWritesTheCopierAndRespectProtection) {
  const auto staged = [&] {
    return lab.device(0).at("clients").back().at("route_bytes").at("staged").get<uint64_t>();
  };
  expect_writes_carry(0, LowPages::kAddress);
  EXPECT_GE(staged(), kLength);
  EXPECT_TRUE(eventually([&] {
    const uint64_t before = staged();
    expect_writes_carry(0, LowPages::kAddress);
    return staged() == before;
  }));
  checked(mprotect(pages.bytes.data(), kBytes, PROT_NONE), "mprotect");
  EXPECT_EQ(write_from(LowPages::kAddress), IBV_WC_LOC_PROT_ERR);
}

TEST_F(EarlyLoads, StayWithinTheRegionAsItIsNow) {
  expect_writes_carry(0, LowPages::kAddress);
  ASSERT_EQ(ibv_rereg_mr(mr.get(), IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, pages.bytes.data(),
                         kLength - 1, 0),
            0);
  EXPECT_EQ(write_from(LowPages::kAddress), IBV_WC_LOC_PROT_ERR);
}

TEST_F(EarlyLoads, DoNotTakeAnIovaForAnAddress) {
  constexpr size_t kShift = 4096;
  mr.reset(ibv_reg_mr_iova(hca_a.pd.get(), &pages.bytes[kShift], kLength, LowPages::kAddress, 0));
  expect_writes_carry(kShift, LowPages::kAddress);
}

TEST_F(Copiers, AStoppedProgramHoldsUpOnlyItsOwnPeer) {
  Child child([&](Child& self) {
    become_other_user_if_root();
    const LowPages pages(kBytes);
    const End end(lab.socket(1), self, pages.bytes);
    self.hear<bool>();
  });
  End own(lab.socket(0), child, bytes);
  {
    const Stopped stopped(child.pid());
    post_writes(own);
    expect_others_are_served();
    ibv_wc completion{};
    EXPECT_EQ(ibv_poll_cq(own.qp.send_cq.get(), 1, &completion), 0);
  }
  expect_writes_arrive(own);
}

TEST_F(Copiers, SoDoPagesThatTakeTenMillisecondsEach) {
  if (!SlowPages::is_possible()) GTEST_SKIP() << SlowPages::kWhyNot;
  Child child([&](Child& self) {
    run_with_slow_pages(self, [&](End& /*end*/, SlowPages& slow) {
      for (uint32_t supplied = 0; supplied < kBytes; supplied += getpagesize()) {
        const uint64_t page = slow.await_fault();
        std::this_thread::sleep_for(10ms);
        slow.supply(page);
      }
      self.hear<bool>();
    });
  });
  End own(lab.socket(0), child, bytes);
  child.hear<bool>();
  post_writes(own);
  expect_others_are_served();
  expect_writes_arrive(own);
}

// A read goes first, so that the stuck copy is a load.
TEST_F(Copiers, AndSoDoesAPageThatDoesNotCome) {
  if (!SlowPages::is_possible()) GTEST_SKIP() << SlowPages::kWhyNot;
  Child child([&](Child& self) {
    run_with_slow_pages(self, [&](End& /*end*/, SlowPages& slow) {
      self.tell(slow.await_fault());
      self.hear<bool>();
      slow.supply_all();
      self.hear<bool>();
    });
  });
  End own(lab.socket(0), child, bytes);
  child.hear<bool>();
  const Memory read(own.hca, kBytes);
  ASSERT_EQ(own.qp.post(IBV_WR_RDMA_READ, read.whole(), own.peer.buffer), 0);
  child.hear<uint64_t>();
  post_writes(own);
  expect_others_are_served();
  child.tell(true);
  EXPECT_EQ(own.qp.next_send().status, IBV_WC_SUCCESS);
  expect_writes_arrive(own);
}

TEST_F(Copiers, AnAtomicWaitsForItsPageToo) {
  if (!SlowPages::is_possible()) GTEST_SKIP() << SlowPages::kWhyNot;
  Child child([&](Child& self) {
    run_with_slow_pages(self, [&](End& /*end*/, SlowPages& slow) {
      slow.supply(slow.await_fault());
      self.hear<bool>();
    });
  });
  End own(lab.socket(0), child, bytes);
  child.hear<bool>();
  own.buffer.length = own.peer.buffer.length = sizeof(uint64_t);
  for (const uint64_t original : {0, 1}) {
    ASSERT_EQ(own.qp.post(IBV_WR_ATOMIC_FETCH_AND_ADD, own.buffer, own.peer.buffer), 0);
    ASSERT_EQ(own.qp.next_send().status, IBV_WC_SUCCESS);
    EXPECT_EQ(load<uint64_t>(bytes.data()), original);
  }
}

/// A call after which the program may use its buffer for something else.
struct Ending {
  const char* name;
  int (*call)(End&);
};

constexpr auto kEndings = std::to_array<Ending>({
    {"ibv_dereg_mr", [](End& end) { return ibv_dereg_mr(end.mr.release()); }},
    {"ibv_rereg_mr",
     [](End& end) {
       return ibv_rereg_mr(end.mr.get(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0);
     }},
    {"ibv_destroy_qp", [](End& end) { return ibv_destroy_qp(end.qp.qp.release()); }},
    {"a reset", [](End& end) { return end.qp.move_to(IBV_QPS_RESET); }},
});

/// In the child: the pages come at the parent's first word, and the buffer is checked at its
/// second.
void expect_ending_waits_for_pages(const Ending& ending, Child& self, End& end, SlowPages& slow) {
  std::atomic<bool> supplied = false;
  std::jthread supplier([&] {
    supplied = self.hear<bool>();
    slow.supply_all();
  });
  EXPECT_EQ(ending.call(end), 0);
  EXPECT_TRUE(supplied);
  std::ranges::fill(slow.pages.bytes, kSecret);
  supplier.join();
  self.tell(true);
  self.hear<bool>();
  EXPECT_EQ(std::ranges::count(slow.pages.bytes, kSecret), kBytes);
}

TEST_F(Copiers, ACallThatEndsAccessWaitsForTheCopiesInFlightAndNothingIsTouchedLater) {
  if (!SlowPages::is_possible()) GTEST_SKIP() << SlowPages::kWhyNot;
  for (const Ending& ending : kEndings) {
    SCOPED_TRACE(ending.name);
    Child child([&](Child& self) {
      run_with_slow_pages(self, [&](End& end, SlowPages& slow) {
        self.tell(slow.await_fault());
        expect_ending_waits_for_pages(ending, self, end, slow);
      });
    });
    End own(lab.socket(0), child, bytes);
    child.hear<bool>();
    post_writes(own);
    child.hear<uint64_t>();
    expect_others_are_served();
    child.tell(true);
    child.hear<bool>();
    expect_others_are_served();
    child.tell(true);
    ASSERT_EQ(child.finish(), 0);
  }
}

// It has a lab of its own, since a test of Copiers must leave its daemons running.
void expect_ending_waits_with_no_daemon(const Ending& ending, int signal) {
  SCOPED_TRACE(ending.name);
  const Lab lab({"--wire=udp"});
  Child child([&](Child& self) {
    SlowPages slow;
    End end(lab.socket(1), self, slow.pages.bytes);
    ASSERT_EQ(end.qp.receive(end.buffer), 0);
    slow.withhold();
    self.tell(true);
    self.tell(slow.await_fault());
    expect_ending_waits_for_pages(ending, self, end, slow);
  });
  std::vector<uint8_t> bytes(kBytes);
  End own(lab.socket(0), child, bytes);
  child.hear<bool>();
  ASSERT_EQ(own.qp.post(IBV_WR_SEND, own.buffer), 0);
  child.hear<uint64_t>();
  lab.end_daemon(1, signal);
  std::this_thread::sleep_for(200ms);  // Time for a call that does not wait to return.
  child.tell(true);
  child.hear<bool>();
  child.tell(true);
  ASSERT_EQ(child.finish(), 0);
}

TEST(OrphanedCopiers, HaltBeforeSuchACallSucceeds) {
  if (!SlowPages::is_possible()) GTEST_SKIP() << SlowPages::kWhyNot;
  for (const Ending& ending : kEndings) {
    if (std::string_view(ending.name) == "ibv_rereg_mr") continue;  // It fails with no daemon.
    expect_ending_waits_with_no_daemon(ending, SIGKILL);
  }
}

// A daemon that stops in good order gives up on the copy, which is no fault of the request's.
TEST(OrphanedCopiers, HaltBeforeTheirRequestEndsAndThatIsByAFlush) {
  if (!SlowPages::is_possible()) GTEST_SKIP() << SlowPages::kWhyNot;
  const auto poll = [](End& end) {
    EXPECT_EQ(end.qp.next_receive().status, IBV_WC_WR_FLUSH_ERR);
    return 0;
  };
  expect_ending_waits_with_no_daemon({"a poll, after SIGKILL", poll}, SIGKILL);
  expect_ending_waits_with_no_daemon({"a poll, after SIGTERM", poll}, SIGTERM);
}

TEST_F(Copiers, AProgramThatIsKilledInSuchACallLeavesNothing) {
  if (!SlowPages::is_possible()) GTEST_SKIP() << SlowPages::kWhyNot;
  for (const Ending& ending : kEndings) {
    SCOPED_TRACE(ending.name);
    {
      Child child([&](Child& self) {
        run_with_slow_pages(self, [&](End& end, SlowPages& slow) {
          self.tell(slow.await_fault());
          ending.call(end);
        });
      });
      End own(lab.socket(0), child, bytes);
      child.hear<bool>();
      post_writes(own);
      child.hear<uint64_t>();
      expect_others_are_served();
    }
    ASSERT_TRUE(all_is_freed());
  }
}

}  // namespace
}  // namespace braid::test
