// Clients that stop, fork, die or become other programs.

#include <fcntl.h>
#include <sys/wait.h>

#include "drivers/os/error.h"
#include "test/clients/fixture.h"

namespace braid::test {
namespace {

constexpr uint32_t kBytes = 256 << 10;

/// The child is a client of node 1.
class Processes : public Clients {
 protected:
  /// Returns once the child's writes are arriving, and ours are on their way.
  void start_traffic(End& own) {
    ASSERT_TRUE(eventually([&] { return *static_cast<volatile uint8_t*>(&bytes.back()) == 1; }));
    while (own.write() == 0) continue;
  }

  void run_writer(Child& self, bool shared, const std::function<void()>& once_connected = [] {}) {
    const Fd file(memfd_create("buffer", MFD_CLOEXEC));
    checked(ftruncate(file.get(), kBytes), "ftruncate");
    const LowPages pages(kBytes, shared ? file.get() : -1);
    std::ranges::fill(pages.bytes, 1);
    End end(lab.socket(1), self, pages.bytes);
    once_connected();
    end.write_for_ever();
  }

  size_t clients_of_node_1() { return operators[1].status()["devices"][0]["client_count"]; }

  std::vector<uint8_t> bytes = std::vector<uint8_t>(kBytes);
};

TEST_F(Processes, OneThatIsStoppedIsStillWrittenToInMappedMemoryAndGoesOnLater) {
  Child child([&](Child& self) { run_writer(self, true); });
  End own(lab.socket(0), child, bytes);
  start_traffic(own);
  {
    const Stopped stopped(child.pid());
    for (uint32_t each = 0; each < RcQp::kCapacity.max_send_wr; ++each) {
      ASSERT_EQ(own.qp.next_send().status, IBV_WC_SUCCESS);
    }
    EXPECT_TRUE(bystanders_work());
  }
  const auto bytes_sent = [&]() -> uint64_t {
    return operators[1].status()["devices"][0]["clients"].back()["qps"][0]["sent_bytes"];
  };
  const uint64_t beyond_its_queue =
      bytes_sent() + uint64_t{kBytes} * (RcQp::kCapacity.max_send_wr + 16);
  EXPECT_TRUE(eventually([&] { return bytes_sent() > beyond_its_queue; }));
}

TEST_F(Processes, OneThatIsKilledLeavesNothingAndNoWrongByte) {
  for (const bool shared : {false, true}) {
    std::ranges::fill(bytes, 0);
    Child child([&](Child& self) { run_writer(self, shared); });
    End own(lab.socket(0), child, bytes);
    ASSERT_TRUE(eventually([&] { return std::ranges::count(bytes, 1) == kBytes; }));
    start_traffic(own);
    child.kill();
    EXPECT_TRUE(eventually([&] { return clients_of_node_1() == 1; }));
    EXPECT_TRUE(bystanders_work());
    EXPECT_EQ(std::ranges::count(bytes, 1), kBytes);
  }
}

TEST_F(Processes, AForkedChildThatKeepsTheSocketKeepsNothingElseAlive) {
  EventPipe test_is_over;
  Child child([&](Child& self) {
    test_is_over.writer = Fd();
    run_writer(self, false, [&] {
      if (checked(fork(), "fork") > 0) return;
      await_readable(test_is_over.reader.get(), kPatience);
      _exit(0);
    });
  });
  {
    End own(lab.socket(0), child, bytes);
    start_traffic(own);
    ASSERT_EQ(own.qp.next_send().status, IBV_WC_SUCCESS);
    child.kill();
  }
  EXPECT_TRUE(all_is_freed());
}

// Its copier would put the bytes into its own copy of the memory, and the parent would miss them.
TEST_F(Processes, AForkedChildThatPollsAndClosesTakesNothingFromItsParent) {
  Child child([&](Child& self) {
    const End end(lab.socket(1), self, bytes);
    if (checked(fork(), "fork") == 0) {
      self.hear<bool>();
      ibv_wc completion{};
      for (int poll = 0; poll < 1000; ++poll) ibv_poll_cq(end.qp.send_cq.get(), 1, &completion);
      self.tell(ibv_close_device(end.hca.context.get()));
      _exit(0);
    }
    self.tell(true);
    wait(nullptr);
    self.hear<bool>();
    EXPECT_EQ(std::ranges::count(bytes, 1), kBytes);
  });
  std::ranges::fill(bytes, 1);
  End own(lab.socket(0), child, bytes);
  child.hear<bool>();
  {
    const Stopped stopped(child.pid());
    ASSERT_EQ(own.write(), 0);
    ASSERT_TRUE(bystanders_work());
    child.tell(true);
    EXPECT_EQ(child.hear<int>(), 0);
  }
  EXPECT_EQ(own.qp.next_send().status, IBV_WC_SUCCESS);
  child.tell(true);
  EXPECT_EQ(child.finish(), 0);
}

TEST_F(Processes, TheProgramThatOneBecomesIsNeverWrittenTo) {
  Child child([&](Child& self) {
    const LowPages pages(4096);
    const End end(lab.socket(1), self, pages.bytes);
    fcntl(end.hca.context->cmd_fd, F_SETFD, 0);  // As if a child of its own had the socket.
    self.hear<bool>();
    self.become({std::filesystem::read_symlink("/proc/self/exe").replace_filename("newcomer"),
                 std::to_string(LowPages::kAddress)});
  });
  std::ranges::fill(bytes, 1);
  End own(lab.socket(0), child, MutableBytes(bytes).first(4096));
  ASSERT_EQ(own.write(), 0);
  ASSERT_EQ(own.qp.next_send().status, IBV_WC_SUCCESS);

  child.tell(true);
  child.hear<char>();
  ASSERT_EQ(own.write(), 0);
  ASSERT_TRUE(bystanders_work());
  EXPECT_TRUE(eventually([&] { return clients_of_node_1() == 1; }));
  ibv_wc completion{};
  EXPECT_FALSE(ibv_poll_cq(own.qp.send_cq.get(), 1, &completion) == 1 &&
               completion.status == IBV_WC_SUCCESS);
  EXPECT_EQ(child.finish(), 0);
}

}  // namespace
}  // namespace braid::test
