// Who may use which devices, and from where.

#include <sys/stat.h>

#include "test/host/two_devices.h"
#include "test/support/verbs.h"

namespace braid::test {
namespace {

using Access = TwoDevices;

TEST_F(Access, AJobSeesOnlyTheDevicesThatItIsGiven) {
  start();
  EXPECT_THAT(braid({"run", "--", "ibv_devices"}).out, ContainsRegex("braid0.*braid1"));
  const Result one = braid({"run", "--devices", "braid1", "--", "ibv_devinfo"});
  EXPECT_THAT(one.out, testing::AllOf(HasSubstr("braid1"), HasSubstr("PORT_ACTIVE"),
                                      Not(HasSubstr("braid0"))));
  EXPECT_THAT(braid({"env", "--devices", "braid1"}).out,
              HasSubstr("export BRAID_DEVICES='braid1'\n"));

  const Result wrong = braid({"run", "--devices", "braid1,braid9", "--", "ibv_devices"});
  EXPECT_THAT(wrong.out, Not(HasSubstr("braid1")));
  EXPECT_THAT(wrong.err,
              HasSubstr("BRAID_DEVICES names 'braid9', and the daemon offers braid0, braid1"));
}

TEST_F(Access, RdmaCmListensAndRoutesOnlyOnThoseDevices) {
  start();
  const auto rping = [&](const char* device, const Command& arguments) {
    return start_braid(Command{"run", "--devices", device, "--", "rping", "-C", "1"} + arguments);
  };
  EXPECT_NE(rping("braid1", {"-s", "-a", address(0)}).finish().status, 0);
  Program server = rping("braid1", {"-s", "-a", "0.0.0.0"});
  ASSERT_TRUE(eventually([&] { return !status()["devices"][1]["cm_listeners"].empty(); }));
  EXPECT_TRUE(status()["devices"][0]["cm_listeners"].empty());
  // By itself, the daemon would choose braid1 for braid1's own address.
  EXPECT_TRUE(succeeded(rping("braid0", {"-c", "-a", address(1)}).finish()));
  EXPECT_GT(status()["devices"][0]["counters"]["tx_data_packets"], 0);
}

TEST_F(Access, AJobSocketOffersItsDevicesAndNoAdministration) {
  const std::string job = directory / "jobs/0/braidd.sock";
  start(format("allow_faults: true\njob_sockets: [{{path: {}, devices: [braid1]}}]", job));
  EXPECT_STREQ(Hca(job).context->device->name, "braid1");
  EXPECT_THAT(braid({"run", "--devices", "braid0", "--", "ibv_devices"}, job).err,
              HasSubstr("the daemon offers braid1\n"));
  EXPECT_THAT(braid({"status"}, job).out, Not(HasSubstr("braid0")));
  EXPECT_THAT(braid({"ping", "--count", "1", address(0)}, job).out, HasSubstr("braid1:0 to"));
  EXPECT_EQ(braid({"ping", "--device", "braid0", address(1)}, job).status, 2);
  for (const Command& command : {Command{"drain", "braid1:0"},
                                 {"capture", "--write", directory / "pcap"},
                                 {"reload"},
                                 {"retire"}}) {
    EXPECT_THAT(braid(command, job).err, HasSubstr("only root and the daemon's own user"))
        << command[0];
  }
}

TEST_F(Access, AStoredFileWithTrustUsersStillOpensAndNeedsNoCapability) {
  start("trust_users: true", {},
        geteuid() == 0 ? Command{"setpriv", "--bounding-set", "-sys_ptrace"} : Command{});
  EXPECT_STREQ(Hca(socket).context->device->name, "braid0");
}

TEST_F(Access, TheSlurmRecipeGivesTasksTheirDevicesAndDrainsASickNode) {
  write_file(directory / "scontrol", "#!/bin/sh\necho \"$@\"\n");
  chmod((directory / "scontrol").c_str(), 0755);
  const Environment slurm{
      {"PATH", format("{}:{}:{}", built(""), directory / "", std::getenv("PATH"))},
      {"BRAID_SOCKET", socket},
      {"SLURM_JOB_GPUS", "2,3"},
      {"SLURMD_NODENAME", "gpu007"}};
  const std::string exported = run({source("config/cluster/slurm-task-prolog")}, slurm).out;
  EXPECT_THAT(exported, HasSubstr("export BRAID_DEVICES=braid2,braid3\n"));
  EXPECT_THAT(exported, HasSubstr("export NCCL_NET=IB\n"));
  const Command check{source("config/cluster/slurm-health-check")};
  EXPECT_THAT(run(check, slurm).out,
              HasSubstr("update NodeName=gpu007 State=DRAIN Reason=braid: "));
  start();
  const Result healthy = run(check, slurm);
  EXPECT_TRUE(succeeded(healthy));
  EXPECT_EQ(healthy.out, "");
}

TEST(AnotherUsersLab, IsRefusedByName) {
  if (geteuid() != 0 || run({"setpriv", "--reuid", "54321", "true"}).status != 0) {
    GTEST_SKIP() << "only root can be two other users";
  }
  const TemporaryDirectory directory;
  const std::string lab = directory / "lab";
  ASSERT_EQ(mkdir(lab.c_str(), 0700), 0);
  ASSERT_EQ(chmod((directory / "").c_str(), 0755), 0);
  std::filesystem::copy_file(built("braid"), directory / "braid");
  const Result result = run({"env", "BRAID_LAB=" + lab, "setpriv", "--reuid", "54321",
                             directory / "braid", "lab", "down"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr(lab + " is another user's; change BRAID_LAB"));
}

class Container : public testing::Test {
 protected:
  void SetUp() override {
    if (geteuid() != 0 ||
        run(namespaces_ + Command{"setpriv", "--reuid", "54321", "true"}).status != 0) {
      GTEST_SKIP() << "only root can be two other users";
    }
  }

  Result run_job() {
    chmod((directory_ / "").c_str(), 0755);
    return run(namespaces_ + Command{source("test/host/container"),
                                     install_under(directory_ / "root"), directory_ / ""});
  }

 private:
  const Command namespaces_{"unshare", "--net", "--pid", "--kill-child", "--mount-proc"};
  TemporaryDirectory directory_;
};

TEST_F(Container, OfAnotherUserIsServedByADaemonWithOnlyTheUnitsRights) {
  const Result result = run_job();
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, ContainsRegex("Uid:\t[1-9][^\n]*\nCapEff:\t0000000000007000\n"));
  EXPECT_THAT(result.out,
              ContainsRegex("\n  client ib[^\n]*uid 54321[^\n]*\n[^\n]*iB through its copier"));
  EXPECT_THAT(result.out,
              ContainsRegex("1 mapped\n    moved [^ ]* .iB through mapped memory [^,\n]*\n"));
  EXPECT_THAT(result.out, ContainsRegex("\n 65536 +[1-9]"));
  EXPECT_THAT(result.out, testing::AllOf(HasSubstr("50 iters in"), Not(HasSubstr("invalid data"))));
  EXPECT_THAT(result.out, HasSubstr("To a stranger: braid1 "));
  EXPECT_THAT(result.out, Not(HasSubstr("To a stranger:   client ")));
  for (const char* command : {"capture", "drain", "undrain", "reload", "retire"}) {
    EXPECT_THAT(result.out, HasSubstr(format("A stranger's {}: braid: only root", command)));
  }
}

}  // namespace
}  // namespace braid::test
