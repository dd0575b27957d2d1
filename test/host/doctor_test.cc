#include <sys/stat.h>

#include "drivers/os/layout.h"
#include "test/host/fake_node.h"

namespace braid::test {
namespace {

constexpr const char* kNic = FakeNode::kNics[0];

class Doctor : public TwoDevices {
 protected:
  /// The findings of one check that are not "ok", as "RESULT: TEXT $ FIX".
  std::string complaints(const std::string& check, const Command& arguments = {}) {
    const Result result =
        braid(Command{"doctor", "--json", "--root", node.root(), "--config", config} + arguments);
    std::string all;
    bool failed = false;
    for (const nlohmann::json& finding : nlohmann::json::parse(result.out)) {
      const std::string outcome = finding.at("result"), text = finding.at("text"),
                        fix = finding.at("fix");
      failed |= outcome == "failed";
      EXPECT_EQ(outcome == "ok", fix.empty()) << text;
      if (outcome != "ok" && (check.empty() || finding.at("check") == check))
        all += format("{}: {} $ {}\n", outcome, text, fix);
    }
    EXPECT_EQ(result.status, failed ? 1 : 0);
    return all;
  }

  std::string compile(const std::string& name, const Command& options) {
    write_file(directory / "main.c", "int main(void) { return 0; }");
    EXPECT_TRUE(
        succeeded(run(Command{"cc", "-o", directory / name, directory / "main.c"} + options)));
    return directory / name;
  }

  FakeNode node;
  std::string config = source("config/eight-rails.yaml");
};

TEST_F(Doctor, FindsNothingWrongWithANodeInGoodOrder) {
  chmod((directory / "").c_str(), 0755);
  start();
  EXPECT_EQ(complaints(""), "");
}

TEST_F(Doctor, NamesTheDriverToBindAndTheInterfaceThatWillGo) {
  node.bind(kNic, "ice");
  node.add_interface("ens1", kNic, 1500);
  EXPECT_EQ(complaints("driver"),
            "failed: braid0:0: 0000:18:00.0 is bound to ice, and needs vfio-pci; the kernel will "
            "lose ens1 "
            "$ sudo driverctl set-override 0000:18:00.0 vfio-pci\n");
  node.remove(format("/sys/bus/pci/devices/{}", kNic));
  EXPECT_THAT(complaints("driver"), HasSubstr("no PCI device 0000:18:00.0"));
}

TEST_F(Doctor, LeavesAMellanoxNicToTheKernelAndChecksItsInterface) {
  node.write(FakeNode::of(kNic, "vendor"), "0x15b3");
  node.remove(FakeNode::of(kNic, "iommu_group"));
  EXPECT_THAT(complaints("driver"), HasSubstr("set-override 0000:18:00.0 mlx5_core"));
  node.bind(kNic, "mlx5_core");
  node.add_interface("ens1", kNic, 1500);
  EXPECT_THAT(complaints("driver"), HasSubstr("modprobe -a mlx5_ib"));
  node.write(FakeNode::of(kNic, "infiniband_verbs/uverbs0"), "");
  EXPECT_EQ(complaints("driver") + complaints("iommu"), "");
  EXPECT_THAT(complaints("mtu"),
              ContainsRegex("^warning.*1024 for verbs.*ip link set ens1 mtu 4200"));
}

TEST_F(Doctor, ChecksTheIommuItsGroupsAndWhoMayOpenThem) {
  EXPECT_THAT(complaints("iommu", {"--user", "54321"}),
              ContainsRegex("cannot open /dev/vfio/0 .*chown 54321 /dev/vfio/0"));
  node.join_group("0000:19:00.0", 0);
  node.bind("0000:19:00.0", "nvidia");
  EXPECT_THAT(complaints("iommu"),
              HasSubstr("0000:19:00.0 is in its IOMMU group, and bound to nvidia"));
  node.remove(FakeNode::of(kNic, "iommu_group"));
  EXPECT_THAT(complaints("iommu"), ContainsRegex("^failed: .*no IOMMU.*intel_iommu=on"));
}

TEST_F(Doctor, CountsHugepagesOnEachNicsNodeAndItsFixIsEnough) {
  const std::string pool = "/sys/devices/system/node/node1/hugepages/hugepages-2048kB/";
  node.write(pool + "nr_hugepages", "10");
  node.write(pool + "free_hugepages", "10");
  const std::string found = complaints("hugepages");
  ASSERT_THAT(found, ContainsRegex("^failed: 20 MiB free on node 1.* sudo tee " + pool +
                                   "nr_hugepages\n$"));
  node.write(pool + "free_hugepages",
             std::to_string(std::stoi(found.substr(found.find("echo ") + 5))));
  EXPECT_EQ(complaints("hugepages"), "");
}

TEST_F(Doctor, NoticesWorkersFarFromTheirNic) {
  const std::string port = format("driver: dpdk, device: '{}'", FakeNode::kNics[7]);
  for (const char* placement : {"", "cpus: 55-56,", "numa_node: 0,"}) {
    config = node.config_with(port, placement);
    EXPECT_THAT(complaints("numa"),
                HasSubstr("on node 1, and its workers are not held to cpus 56-111"))
        << placement;
  }
  config = node.config_with(port, "numa_node: auto,");
  EXPECT_EQ(complaints("numa"), "");
}

TEST_F(Doctor, ChecksAnInterfacesStateAndMtu) {
  config = node.config_with("driver: dpdk, device: 'af_packet:ens1', mtu: 9000");
  EXPECT_THAT(complaints("link"), HasSubstr("no interface ens1"));
  node.add_interface("ens1", kNic, 1500);
  node.write("/sys/class/net/ens1/flags", "0x1002");
  EXPECT_THAT(complaints("link"), HasSubstr("$ sudo ip link set ens1 up"));
  EXPECT_EQ(
      complaints("mtu"),
      "failed: braid0:0: it needs 9000, and ens1 has 1500 $ sudo ip link set ens1 mtu 9000\n");
}

TEST_F(Doctor, ComparesALinksMtuWithWhatTheDaemonUses) {
  config = file;
  node.add_interface("lo", kNic, 65536);
  start();
  EXPECT_EQ(complaints("mtu"), "");
  node.write("/sys/class/net/lo/mtu", "1500");
  EXPECT_THAT(complaints("mtu"),
              HasSubstr("failed: braid0:0: braidd uses 4096 for verbs, which no longer fits lo's "
                        "1500 $ sudo ip link set lo mtu 4200"));
}

TEST_F(Doctor, KnowsTheMostThatAfXdpTakes) {
  config = node.config_with("driver: dpdk, device: 'af_xdp:ens1'");
  node.add_interface("ens1", kNic, 9000);
  EXPECT_THAT(braid({"doctor", "--root", node.root(), "--config", config}).out,
              ContainsRegex("ok +mtu +braid0:0: 2700 on the link, 2048 for verbs"));
}

TEST_F(Doctor, NoticesAFileThatIsNotInEffectAndInjectedFaults) {
  config = file;
  start();
  EXPECT_EQ(complaints("config") + complaints("faults"), "");
  std::string text = read_file(file);
  write_file(file, text.insert(text.rfind("}]}"), ", faults: {loss: 1%}"));
  EXPECT_THAT(complaints("config"), ContainsRegex("^warning: .*has not taken.*braid reload"));
  ASSERT_TRUE(succeeded(braid({"reload"})));
  EXPECT_EQ(complaints("config"), "");
  EXPECT_THAT(complaints("faults"), ContainsRegex("^failed: braid1:0 has injected faults"));

  configure("udp_port: 2767");
  EXPECT_EQ(braid({"reload"}).status, 1);
  EXPECT_EQ(complaints("faults"), "");
  EXPECT_THAT(complaints("config"), HasSubstr("systemctl restart braidd"));
}

TEST_F(Doctor, SaysWhatKeepsStagingRingsOnSmallPagesAndWhatThatCosts) {
  node.write("/proc/sys/kernel/osrelease", "6.12.9");
  node.write("/proc/self/status", "CoreDumping:\t0\nTHP_enabled:\t1\nThreads:\t1");
  EXPECT_EQ(complaints("memory"), "");
  node.write("/proc/self/status", "CoreDumping:\t0\nTHP_enabled:\t0\nThreads:\t1");
  EXPECT_THAT(complaints("memory"), ContainsRegex("^warning: PR_SET_THP_DISABLE.*as safe.*times"));
  node.write(FakeNode::kSharedHugePages, "always within_size advise never [deny] force");
  EXPECT_THAT(complaints("memory"), ContainsRegex("is deny.*echo never.*shmem_enabled"));
  node.remove(FakeNode::kSharedHugePages);
  EXPECT_THAT(complaints("memory"), HasSubstr("CONFIG_TRANSPARENT_HUGEPAGE"));
  node.write("/proc/sys/kernel/osrelease", "5.15.0-91-generic");
  EXPECT_THAT(complaints("memory"), HasSubstr("Linux 6.1 or later"));
}

TEST_F(Doctor, WarnsOfSwapOnlyIfTheDaemonCannotLockMemory) {
  start();
  const std::string process = format("/proc/{}/", status()["pid"].get<pid_t>());
  node.write(process + "limits", "Max locked memory         8388608     8388608     bytes");
  node.write(process + "status", "CapEff:\t0000000000003000");
  node.write("/proc/swaps", "Filename Type Size Used Priority");
  EXPECT_EQ(complaints("memory"), "");
  node.write("/proc/swaps", "Filename Type Size Used Priority\n/swap file 1048572 0 -2");
  EXPECT_THAT(complaints("memory"), ContainsRegex("^warning.*only 8388608 bytes.*LimitMEMLOCK"));
  node.write(process + "status", "CapEff:\t0000000000004000");
  EXPECT_EQ(complaints("memory"), "");
  node.write(process + "status", "CapEff:\t0000000000000000");
  node.write(process + "limits", "Max locked memory         unlimited   unlimited   bytes");
  EXPECT_EQ(complaints("memory"), "");
}

TEST_F(Doctor, FindsADaemonThatIsAbsentElsewhereOrBadlyGuarded) {
  EXPECT_THAT(complaints("daemon"), ContainsRegex("cannot reach braidd.*systemctl restart braidd"));
  start();
  EXPECT_THAT(braid({"doctor"}).out, HasSubstr(file + " is valid"));
  EXPECT_THAT(braid({"doctor", "--config", file}, directory / "other.sock").out,
              HasSubstr("$ export BRAID_SOCKET=" + socket));
  EXPECT_THAT(complaints("socket"),
              HasSubstr("closed to other users $ sudo chmod a+x /tmp/braid-test-"));
  chmod((directory / "").c_str(), 0777);
  EXPECT_THAT(complaints("socket"),
              ContainsRegex("^failed: any user can put another socket.*chmod o-w"));
}

TEST_F(Doctor, GoesOnAfterAWrongConfiguration) {
  config = node.config_with("driver: dpdk, devise: eth0");
  node.write(FakeNode::kSharedHugePages, "[deny]");
  EXPECT_THAT(complaints(""),
              ContainsRegex("braidd.yaml:2: .*did you mean 'device'.*shmem_enabled is deny"));
}

TEST_F(Doctor, KnowsWhichProgramsWouldMissTheShim) {
  EXPECT_THAT(braid({"doctor", "ibv_devices"}).out,
              HasSubstr("would load " + (library_directory() / "libibverbs.so.1").string()));
  EXPECT_THAT(complaints("shim", {compile("static", {"-static"})}),
              HasSubstr("is not linked dynamically"));

  compile("libibverbs.so.1", {"-shared"});
  const std::string rpath = "-Wl,-rpath," + directory / "";
  EXPECT_EQ(complaints("shim", {compile("runpath", {rpath, "-Wl,--enable-new-dtags"})}), "");
  const std::string conda = compile("conda", {rpath, "-Wl,--disable-new-dtags"});
  write_file(directory / "script", "#!" + conda + " -u\n");
  chmod((directory / "script").c_str(), 0755);
  EXPECT_THAT(braid({"doctor", directory / "script"}).out,
              HasSubstr("conda would load " + (library_directory() / "libibverbs.so.1").string()));

  chmod(conda.c_str(), 04700);
  EXPECT_THAT(complaints("shim", {conda}), HasSubstr("gains privileges"));
  EXPECT_EQ(braid({"doctor", "no-such-program"}).status, 2);
  EXPECT_THAT(braid({"doctor", directory / "main.c"}).err, HasSubstr("main.c is not executable"));
}

}  // namespace
}  // namespace braid::test
