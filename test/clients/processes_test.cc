// Clients that stop, fork, die or become other programs.

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>

#include "drivers/os/error.h"
#include "test/clients/fixture.h"

namespace braid::test {
namespace {

constexpr uid_t kThirdUser = 54322;
constexpr uint32_t kBytes = 256 << 10;

/// A forked process. Each of the two has one end of a socket.
class Child {
 public:
  /// It gets the pid `wanted`, unless that is zero. The body's end is the process's.
  explicit Child(const std::function<void(Child&)>& body, pid_t wanted = 0) {
    std::array<int, 2> ends{};
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    clone_args as_wanted{
        .exit_signal = SIGCHLD, .set_tid = reinterpret_cast<uint64_t>(&wanted), .set_tid_size = 1};
    pid_ = wanted == 0 ? fork() : syscall(SYS_clone3, &as_wanted, sizeof as_wanted);
    link_ = Fd(ends[pid_ == 0 ? 0 : 1]);
    close(ends[pid_ == 0 ? 1 : 0]);
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      body(*this);
    } catch (const std::exception& error) {
      fprintf(stderr, "in the child: %s\n", error.what());
      _exit(kExitFailure);
    }
    _exit(0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  /// Negative when it could not be started, or has been waited for.
  pid_t pid() const { return pid_; }

  template <class T>
  void tell(T value) const {
    checked(send(link_.get(), &value, sizeof value, MSG_NOSIGNAL), "send");
  }

  template <class T>
  T hear() const {
    T value{};
    if (!await_readable(link_.get(), kPatience) ||
        recv(link_.get(), &value, sizeof value, MSG_WAITALL) != sizeof value) {
      throw std::runtime_error("the other process said nothing");
    }
    return value;
  }

  /// In the child.
  void become_newcomer(const std::string& program) const {
    dup2(link_.get(), STDIN_FILENO);
    dup2(link_.get(), STDOUT_FILENO);
    execute({program, std::to_string(LowPages::kAddress)}, {});
  }

  void kill() {
    if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) finish();
  }

  /// Ends its input, and returns its status as `wait` has it.
  int finish() {
    shutdown(link_.get(), SHUT_WR);
    int status = -1;
    waitpid(std::exchange(pid_, -1), &status, 0);
    return status;
  }

 private:
  pid_t pid_;
  Fd link_;
};

struct Card {
  ibv_gid gid;
  uint32_t qp_number;
  ibv_sge buffer;
};

/// One end of a connection between the two processes.
struct End {
  End(const std::string& socket, const Child& link, MutableBytes bytes)
      : hca(socket),
        mr(ibv_reg_mr(hca.pd.get(), bytes.data(), bytes.size(), kFullAccess), ibv_dereg_mr),
        buffer{reinterpret_cast<uint64_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
               mr->lkey} {
    link.tell(Card{hca.gid, qp.qp->qp_num, buffer});
    peer = link.hear<Card>();
    qp.connect(peer.gid, peer.qp_number);
    link.tell(true);
    link.hear<bool>();
  }

  int write() { return qp.post(IBV_WR_RDMA_WRITE, buffer, peer.buffer); }

  [[noreturn]] void write_for_ever() {
    for (;; qp.next_send()) {
      while (write() == 0) continue;
    }
  }

  Hca hca;
  Handle<ibv_mr> mr;
  ibv_sge buffer;
  RcQp qp{hca};
  Card peer{};
};

/// The child is a client of node 1.
class Processes : public Clients {
 protected:
  using Clients::Clients;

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

  /// The child is written to, becomes `program`, and is written to again.
  void write_across_exec(const std::string& program, uid_t user, uid_t new_user) {
    Child child([&](Child& self) {
      checked(setuid(user), "setuid");
      prctl(PR_SET_DUMPABLE, 1);
      const LowPages pages(4096);
      const End end(lab.socket(1), self, pages.bytes);
      fcntl(end.hca.context->cmd_fd, F_SETFD, 0);  // As if a child of its own had the socket.
      self.hear<bool>();
      self.become_newcomer(program);
    });
    std::ranges::fill(bytes, 1);
    End own(lab.socket(0), child, MutableBytes(bytes).first(4096));
    ASSERT_EQ(own.write(), 0);
    ASSERT_EQ(own.qp.next_send().status, IBV_WC_SUCCESS);
    EXPECT_EQ(operators[1].status()["devices"][0]["clients"].back()["memory_route"], "process-vm");

    child.tell(true);
    if (child.hear<uid_t>() != new_user) GTEST_SKIP() << "the set-uid bit has no effect here";
    ASSERT_EQ(own.write(), 0);
    ASSERT_TRUE(bystanders_work());
    EXPECT_TRUE(eventually([&] { return clients_of_node_1() == 1; }));
    ibv_wc completion{};
    EXPECT_FALSE(ibv_poll_cq(own.qp.send_cq.get(), 1, &completion) == 1 &&
                 completion.status == IBV_WC_SUCCESS);
    EXPECT_EQ(child.finish(), 0);
  }

  /// Connects a socket that both processes have, so that the daemon takes it for the child's.
  void connect_in_child(const Fd& socket) const {
    const sockaddr_un address = channel::address_of(lab.socket(1).c_str());
    checked(::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
            "connect");
  }

  const std::string newcomer =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("newcomer");
  std::vector<uint8_t> bytes = std::vector<uint8_t>(kBytes);
};

TEST_F(Processes, OneThatIsStoppedIsStillWrittenToAndGoesOnLater) {
  Child child([&](Child& self) { run_writer(self, false); });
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

TEST_F(Processes, TheProgramThatOneBecomesIsNeverWrittenTo) {
  write_across_exec(newcomer, geteuid(), geteuid());
}

TEST_F(Processes, TheNextOwnerOfAPidCannotBeReached) {
  RawClient heir(Fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)));
  std::optional<Child> stranger;
  {
    const Stopped not_accepting(daemons[1]);
    Child first([&](Child& /*self*/) { connect_in_child(heir.socket); });
    const pid_t pid = first.pid();
    ASSERT_EQ(first.finish(), 0);
    stranger.emplace([&](Child& self) { self.become_newcomer(newcomer); }, pid);
    if (stranger->pid() < 0) GTEST_SKIP() << "only root can choose a pid";
    stranger->hear<uid_t>();
  }
  ASSERT_EQ(heir.greet(), 0);
  EXPECT_EQ(heir.ask(channel::OpenDevice{{"braid0"}, LowPages::kAddress}), EACCES);
  EXPECT_EQ(stranger->finish(), 0);
}

/// The daemon may trace every process.
class TrustedProcesses : public Processes {
 protected:
  TrustedProcesses() : Processes({"--wire=udp"}, is_possible() ? "trust_users: true" : "") {}

  static bool is_possible() {
    return can_be_others() && prctl(PR_CAPBSET_READ, CAP_SYS_PTRACE) == 1;
  }

  void SetUp() override {
    if (!is_possible()) GTEST_SKIP() << "only root can be two other users, and trace both";
    std::filesystem::copy_file(newcomer, set_uid);
    checked(chown(set_uid.c_str(), kThirdUser, kThirdUser), "chown");
    checked(chmod(set_uid.c_str(), S_ISUID | 0755), "chmod");
  }

  const std::string set_uid = lab.scratch / "newcomer";
};

TEST_F(TrustedProcesses, ASetUidProgramThatOneBecomesIsNeverWrittenTo) {
  write_across_exec(set_uid, kOtherUser, kThirdUser);
}

TEST_F(TrustedProcesses, NorCanItBeOpenedThroughTheSocketThatItLeftBehind) {
  RawClient heir(Fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)));
  Child child([&](Child& self) {
    checked(setuid(kOtherUser), "setuid");
    connect_in_child(heir.socket);
    self.become_newcomer(set_uid);
  });
  if (child.hear<uid_t>() != kThirdUser) GTEST_SKIP() << "the set-uid bit has no effect here";
  ASSERT_EQ(heir.greet(), 0);
  EXPECT_EQ(heir.ask(channel::OpenDevice{{"braid0"}, LowPages::kAddress}), EACCES);
  EXPECT_EQ(child.finish(), 0);
}

// What these hold, or allow, depends on who reads or writes them, and that would be the daemon.
TEST_F(Processes, NoOtherFileInProcPassesForItsMemory) {
  for (const char* name : {"stat", "pagemap", "environ", "oom_score_adj", "comm"}) {
    RawClient client(lab.socket(1));
    client.greet();
    const Fd file(open((std::string("/proc/self/") + name).c_str(), O_RDONLY | O_CLOEXEC));
    EXPECT_EQ(client.ask(channel::OpenDevice{{"braid0"}, 0}, file.get()), EACCES) << name;
  }
}

}  // namespace
}  // namespace braid::test
