// The daemon's life: readiness, the watchdog, reloading, retiring and stopping.

#include <absl/strings/str_replace.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "drivers/channel/socket.h"
#include "test/host/two_devices.h"
#include "test/support/verbs.h"

namespace braid::test {
namespace {

using Service = TwoDevices;

/// Stands in for systemd.
class Supervisor {
 public:
  explicit Supervisor(const std::string& path)
      : socket_(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    const sockaddr_un address = channel::address_of(path.c_str());
    EXPECT_EQ(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  }

  /// Empty when none comes in time.
  std::string next(Nanos limit = kPatience) const {
    std::array<char, 256> text{};
    if (await_readable(socket_.get(), limit)) recv(socket_.get(), text.data(), text.size() - 1, 0);
    return text.data();
  }

 private:
  Fd socket_;
};

pid_t thread_named(pid_t process, const std::string& start) {
  for (const std::filesystem::path& task :
       std::filesystem::directory_iterator(format("/proc/{}/task", process))) {
    if (read_file(task / "comm").starts_with(start)) return std::stoi(task.filename());
  }
  return 0;
}

TEST_F(Service, TheWatchdogGoesSilentWhileOneWorkerIsStuck) {
  const Supervisor systemd(directory / "notify");
  start("", {{"NOTIFY_SOCKET", directory / "notify"}});
  EXPECT_EQ(systemd.next(), "READY=1");
  EXPECT_EQ(systemd.next(), "WATCHDOG=1\nSTATUS=Serving; clients: 0");

  const pid_t worker = thread_named(daemon->process().pid(), "braid1");
  ASSERT_NE(worker, 0);
  if (ptrace(PTRACE_SEIZE, worker, nullptr, nullptr) != 0)
    GTEST_SKIP() << "ptrace is not allowed here";
  ptrace(PTRACE_INTERRUPT, worker, nullptr, nullptr);
  waitpid(worker, nullptr, __WALL);
  while (!systemd.next(0s).empty()) {
  }
  systemd.next(600ms);  // One may have been on its way.
  EXPECT_EQ(systemd.next(1200ms), "");
  ptrace(PTRACE_DETACH, worker, nullptr, nullptr);
  EXPECT_THAT(systemd.next(), HasSubstr("WATCHDOG=1"));

  daemon->process().signal(SIGTERM);
  EXPECT_TRUE(eventually([&] { return systemd.next() == "STOPPING=1"; }));
  EXPECT_TRUE(succeeded(daemon->finish()));
}

TEST_F(Service, SigtermTellsProgramsAndLeavesNoSocket) {
  start(format("job_sockets: [{{path: {}, devices: [braid1]}}]", directory / "job.sock"));
  const Hca hca(socket);
  daemon->process().signal(SIGTERM);
  const Result result = daemon->finish();
  EXPECT_TRUE(succeeded(result));
  EXPECT_THAT(result.err, HasSubstr("clients cut off: 1"));
  EXPECT_EQ(hca.next_event().event_type, IBV_EVENT_DEVICE_FATAL);
  EXPECT_FALSE(std::filesystem::exists(socket));
  EXPECT_FALSE(std::filesystem::exists(directory / "job.sock"));
}

TEST_F(Service, RetiringRefusesNewProgramsAndEndsWithTheLastOldOne) {
  start();
  std::optional<Hca> old(socket);
  ASSERT_TRUE(succeeded(braid({"retire"})));
  const Result refused = braid({"run", "--", "ibv_devinfo"});
  EXPECT_NE(refused.status, 0);
  EXPECT_THAT(refused.err, HasSubstr("takes no new programs"));
  EXPECT_NO_THROW(Hca{socket});
  EXPECT_THAT(braid({"status"}).out, HasSubstr("retiring"));

  ASSERT_TRUE(succeeded(braid({"retire", "--cancel"})));
  EXPECT_TRUE(succeeded(braid({"run", "--", "ibv_devinfo"})));

  Program waiting = start_braid({"retire", "--wait"});
  ASSERT_TRUE(eventually([&] { return status().at("retiring") == true; }));
  EXPECT_FALSE(waiting.has_ended());
  old.reset();
  EXPECT_TRUE(succeeded(waiting.finish()));
  EXPECT_TRUE(daemon->has_ended());
  EXPECT_TRUE(succeeded(daemon->finish()));
}

TEST_F(Service, AnIdleDaemonRetiresAtOnce) {
  start();
  EXPECT_TRUE(succeeded(braid({"retire", "--wait"})));
  EXPECT_TRUE(succeeded(daemon->finish()));
}

TEST_F(Service, SighupAppliesWhatItCanAndNamesTheRest) {
  start();
  const Hca hca(socket);
  const Memory memory(hca, 1 << 16);
  const auto profile_after_a_write = [&](RcQp& qp) {
    qp.post(IBV_WR_RDMA_WRITE, memory.piece(0, 1 << 15), memory.piece(1 << 15, 1 << 15));
    EXPECT_EQ(qp.next_send().status, IBV_WC_SUCCESS);
    braid_qp_info info{};
    braid_query_qp(qp.qp.get(), &info);
    return std::string(info.profile);
  };
  RcQp before(hca), after(hca);
  before.connect(hca.gid, before.qp->qp_num);

  configure(
      "log_level: debug\nudp_port: 2767\nprofiles: [{name: near, destinations: [127.0.0.0/8]}]",
      "capacity: 9G,");
  write_file(file, absl::StrReplaceAll(read_file(file),
                                       {{address(1), address(1) + ", faults: {loss: 5%}"}}));
  daemon->process().signal(SIGHUP);
  ASSERT_TRUE(comes_to_log("only a restart can change devices[0].capacity, udp_port\n"));
  EXPECT_THAT(daemon->errors_so_far(),
              HasSubstr("changed: devices[1].ports[0].faults.loss, log_level, "
                        "profiles[0].destinations[0], profiles[0].name\n"));
  after.connect(hca.gid, after.qp->qp_num);
  EXPECT_EQ(profile_after_a_write(before), "default");
  EXPECT_EQ(profile_after_a_write(after), "near");
  EXPECT_EQ(status()["devices"][1]["ports"][0]["faults"]["loss"], 0.05);
  braid({"run", "--", "ibv_devinfo"});
  EXPECT_TRUE(comes_to_log("debug: ibv_devinfo"));

  // What was not applied is still news the next time.
  const Result again = braid({"reload"});
  EXPECT_EQ(again.status, 1);
  EXPECT_EQ(again.out, "changed: nothing\n");
  EXPECT_THAT(again.err, HasSubstr("devices[0].capacity, udp_port"));

  configure("");
  EXPECT_TRUE(succeeded(braid({"reload"})));
  EXPECT_EQ(status()["devices"][1]["ports"][0]["faults"]["loss"], 0);
  EXPECT_EQ(profile_after_a_write(after), "near");
}

TEST_F(Service, SighupNamesWhatNeedsARestartAtAnyLogLevel) {
  start("log_level: error\nidle: adaptive");
  configure("log_level: error\nidle: Adaptive\nudp_port: 2767");
  daemon->process().signal(SIGHUP);
  EXPECT_TRUE(comes_to_log("only a restart can change udp_port\n"));
}

TEST_F(Service, AWrongFileReloadsNothing) {
  start();
  configure("log_level: error\nidel: spin");
  daemon->process().signal(SIGHUP);
  EXPECT_TRUE(comes_to_log("nothing was reloaded: " + file + ":6: unknown key 'idel'"));
  EXPECT_EQ(braid({"reload"}).status, 2);
  configure("");
  EXPECT_EQ(braid({"reload"}).out, "changed: nothing\n");
}

TEST_F(Service, TheUnitIsSoundAndConfined) {
  ASSERT_EQ(run({"sh", "-c", "command -v systemd-analyze"}).status, 0)
      << "systemd is not installed";
  const std::string unit = directory / "braidd.service";
  const std::string prefix = install_under(directory / "root");
  write_file(unit, absl::StrReplaceAll(read_file(prefix + "/lib/systemd/system/braidd.service"),
                                       {{"ExecStart=", "ExecStart=" + prefix + "/bin/"}}));
  const Result verified =
      run({"systemd-analyze", "verify", unit}, {{"MANPATH", prefix + "/share/man"}});
  EXPECT_TRUE(succeeded(verified));
  EXPECT_THAT(verified.err, Not(HasSubstr("braidd.service")));
  // Out of 100, where a unit that runs as root with no limits has 96.
  EXPECT_TRUE(
      succeeded(run({"systemd-analyze", "security", "--offline=true", "--threshold=35", unit})));
}

}  // namespace
}  // namespace braid::test
