// What `braid run`, `braid env` and `braid lab exec` do for a job, and what they leave alone.

#include <absl/strings/match.h>
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <csignal>

#include "drivers/os/format.h"
#include "drivers/os/layout.h"
#include "drivers/os/system.h"
#include "test/support/lab.h"

namespace braid::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// Runs a line of shell on node 0, as a user with that home. The pipe makes it wait for the
/// watcher.
std::string output_of(const std::string& line, Environment environment = {}) {
  environment.insert({{"BRAID_SOCKET", Lab::shared().socket(0)},
                      {"BRAID_LAB", Lab::shared().scratch / "lab"},
                      {"HOME", Lab::shared().scratch / ""},
                      {"PATH", format("{}:{}", built(""), std::getenv("PATH"))}});
  return run({"sh", "-c", format("({}) 2>&1 | cat", line)}, environment).out;
}

TEST(Run, SteersLibrariesToBraid) {
  const std::string variables = output_of("braid run -- env");
  for (const char* setting : {"NCCL_NET=IB", "NCCL_NET_PLUGIN=none", "NCCL_PROTO=Simple",
                              "NCCL_NET_GDR_LEVEL=LOC", "UCX_TLS=^tcp", "OMPI_MCA_pml=ucx"}) {
    EXPECT_THAT(variables, HasSubstr(format("{}\n", setting)));
  }
  EXPECT_THAT(variables, Not(HasSubstr("IFNAME=lo")));
  EXPECT_EQ(output_of("eval \"$(braid env)\"; eval \"$(braid env)\"; env | sort"),
            output_of("braid run --quiet -- sh -c 'env | sort'"));
}

TEST(Run, OffersGpuMemoryToUcxButNotToNcclAndOnlyOnRequest) {
  EXPECT_THAT(output_of("braid run -- env"),
              AllOf(HasSubstr("UCX_IB_GPU_DIRECT_RDMA=no\n"), Not(HasSubstr("BRAID_GPU_MEMORY"))));
  for (const char* line : {"braid run --gpu-memory -- env",
                           R"sh(eval "$(braid env)"; eval "$(braid env --gpu-memory)"; env)sh",
                           "braid lab exec --gpu-memory 0 -- braid lab exec 1 -- env"}) {
    const std::string variables = output_of(line);
    for (const char* setting : {"BRAID_GPU_MEMORY=1\n", "UCX_IB_GPU_DIRECT_RDMA=try\n",
                                "NCCL_NET_GDR_LEVEL=LOC\n", "NCCL_GIN_ENABLE=0\n"}) {
      EXPECT_THAT(variables, HasSubstr(setting)) << line;
    }
  }
}

TEST(Run, NeverOverridesTheUser) {
  const TemporaryDirectory home;
  write_file(home / ".nccl.conf", "# NCCL_NET=Socket\nNCCL_NET_PLUGIN=mine\n");
  std::filesystem::create_directory(home / ".openmpi");
  write_file(home / ".openmpi/mca-params.conf", "pml = ob1\n");
  const std::string variables =
      output_of("braid lab exec 0 -- env", {{"HOME", home / ""},
                                            {"NCCL_PROTO", "LL"},
                                            {"UCX_TLS", ""},
                                            {"OMPI_MCA_btl_tcp_if_exclude", "eth9"},
                                            {"LD_PRELOAD", "libm.so.6"}});
  for (const char* kept :
       {"NCCL_PROTO=LL\n", "UCX_TLS=\n", "NCCL_NET=IB\n", "LD_PRELOAD=libm.so.6"}) {
    EXPECT_THAT(variables, HasSubstr(kept));
  }
  for (const char* left_out : {"NCCL_NET_PLUGIN=", "OMPI_MCA_pml=", "btl_tcp_if_include="}) {
    EXPECT_THAT(variables, Not(HasSubstr(left_out)));
  }
}

TEST(Run, ReplacesOnlyWhatWouldBreakTheJobAndSaysWhereItWasSet) {
  const TemporaryDirectory home;
  write_file(home / ".nccl.conf", "NCCL_NET_MERGE_LEVEL=PIX\r\n");
  const std::string output =
      output_of("braid run --quiet -- env", {{"HOME", home / ""}, {"NCCL_NET_GDR_LEVEL", "S\nYS"}});
  EXPECT_THAT(
      output,
      HasSubstr("warning: NCCL_NET_GDR_LEVEL=S\\nYS, set in the environment, is replaced by LOC"));
  EXPECT_THAT(output, HasSubstr(format("warning: NCCL_NET_MERGE_LEVEL=PIX, set in {}, is replaced",
                                       home / ".nccl.conf")));
  for (const char* setting : {"\nNCCL_NET_GDR_LEVEL=LOC\n", "\nNCCL_NET_MERGE_LEVEL=LOC\n"}) {
    EXPECT_THAT(output, HasSubstr(setting));
  }
}

TEST(Run, NamesASettingThatKeepsNcclAway) {
  for (const auto& [name, away, harmless] :
       {std::tuple{"NCCL_IB_DISABLE", "1", "0"}, {"NCCL_NET", "Socket", "ib"}}) {
    EXPECT_THAT(output_of("braid run --quiet -- true", {{name, away}}),
                testing::StartsWith(format("braid: warning: {}={}, set in", name, away)));
    EXPECT_EQ(output_of("braid run --quiet -- true", {{name, harmless}}), "");
  }
}

TEST(Run, GivesAnNcclConnectionAQpForEachWorker) {
  const auto with_workers = [](int workers, const Environment& settings = {}) {
    const Lab lab({"--wire=udp", "--nodes=1", format("--workers={}", workers)});
    return lab.start(0, {"env"}, settings).finish().out;
  };
  EXPECT_THAT(with_workers(1), Not(HasSubstr("QPS")));
  EXPECT_THAT(with_workers(4),
              AllOf(HasSubstr("NCCL_IB_QPS_PER_CONNECTION=4\n"), Not(HasSubstr("SPLIT"))));
  EXPECT_THAT(with_workers(5), HasSubstr("NCCL_IB_SPLIT_DATA_ON_QPS=1\n"));
  EXPECT_THAT(with_workers(5, {{"NCCL_IB_QPS_PER_CONNECTION", "2"}}),
              AllOf(HasSubstr("NCCL_IB_QPS_PER_CONNECTION=2\n"), Not(HasSubstr("SPLIT"))));
}

TEST(Run, LeavesTheProtocolToNcclOnRequestEvenAfterBraidEnv) {
  for (const char* line :
       {"BRAID_NCCL_LL=1 braid run --quiet -- env",
        R"sh(eval "$(braid env)"; export BRAID_NCCL_LL=1; eval "$(braid env)"; env)sh"}) {
    EXPECT_THAT(output_of(line),
                AllOf(Not(HasSubstr("NCCL_PROTO")), HasSubstr("NCCL_IB_PCI_RELAXED_ORDERING=1")));
  }
}

TEST(Run, RefusesARequestForLlThatItWouldIgnore) {
  const char* line = "braid run --quiet -- echo started";
  EXPECT_THAT(output_of(line, {{"BRAID_NCCL_LL", "yes"}}),
              AllOf(HasSubstr("BRAID_NCCL_LL must be 0 or 1"), Not(HasSubstr("started"))));
  EXPECT_EQ(output_of(line, {{"BRAID_NCCL_LL", "0"}}), "started\n");
}

TEST(Run, MarksNcclsBuffersWhereTheUserChoosesTheProtocols) {
  for (const auto& [protocols, marked] : {std::pair{"simple", false}, {"^LL128", true}}) {
    const std::string output =
        output_of("braid env", {{"NCCL_PROTO", protocols}, {"NCCL_IB_PCI_RELAXED_ORDERING", "0"}});
    EXPECT_EQ(absl::StrContains(output, "NCCL_IB_PCI_RELAXED_ORDERING='1'"), marked) << protocols;
  }
}

TEST(Run, MakesALabsNodesSeparateHostsOnOneLoopback) {
  const std::string variables = output_of("braid lab exec 0 -- braid lab exec 1 -- env");
  for (const char* setting : {"NCCL_HOSTID=braid-lab-node1\n", "NCCL_SOCKET_IFNAME=lo\n",
                              "OMPI_MCA_oob_tcp_if_include=lo\n", "UCX_TLS=rc_v,self\n"}) {
    EXPECT_THAT(variables, HasSubstr(setting));
  }
}

TEST(Run, WarnsOnlyWhenNoDeviceWasOpened) {
  const std::string warning =
      "braid: warning: true ended without opening a Braid device on this host\n";
  EXPECT_EQ(output_of("braid run -- true"), warning);
  EXPECT_EQ(output_of("braid run -- sh -c 'braid run -- true'"), warning);
  for (const char* line :
       {"braid run -- ibv_devinfo", "braid run --quiet -- true",
        "braid run -- sh -c 'ibv_devinfo; true'", "braid lab exec 1 -- braid status"}) {
    EXPECT_EQ(output_of(format("{} >/dev/null", line)), "") << line;
  }
  EXPECT_EQ(output_of("braid run -- /absent"),
            "braid: cannot run /absent: No such file or directory\n");
}

TEST(Run, TheProgramKeepsThePidAndHasNoChildThatItDidNotStart) {
  Program program = Lab::shared().start(
      0, {"sh", "-c",
          "echo $$; read -r others </proc/$$/task/$$/children; echo \"[$others]\"; exit 7"});
  const Result result = program.finish();
  EXPECT_EQ(result.status, 7);
  EXPECT_EQ(result.out, format("{}\n[]\n", program.process().pid()));
  EXPECT_EQ(Lab::shared().exec(0, {"sh", "-c", "kill -USR1 $$"}).status, 128 + SIGUSR1);
}

TEST(Run, GivesUcxItsDeviceNode) {
  EXPECT_THAT(output_of("braid run -- ucx_info -d"), HasSubstr("Memory domain: braid0"));
}

// Conda's programs find libraries of those names beside them, ahead of LD_LIBRARY_PATH.
TEST(Run, TheShimsWinOverLibrariesOnAnRpath) {
  const TemporaryDirectory own;
  write_file(own / "other.c",
             "void* ibv_get_device_list(int* n) { return 0; }\n"
             "void* rdma_get_devices(int* n) { return 0; }\n");
  write_file(own / "main.c",
             "void *ibv_get_device_list(int*), *rdma_get_devices(int*);\n"
             "int main(void) { return !ibv_get_device_list(0) + 2 * !rdma_get_devices(0); }\n");
  ASSERT_EQ(output_of(format("cd '{}' && for name in libibverbs.so.1 librdmacm.so.1; do "
                             "cc -shared -fPIC other.c -Wl,-soname,$name -o $name; done && "
                             "cc main.c -Wl,--no-as-needed,--disable-new-dtags,-rpath,$PWD *.so.1",
                             own / "")),
            "");
  EXPECT_EQ(output_of(format("'{}'; echo $?", own / "a.out")), "3\n");
  for (const char* start :
       {"braid run --", "braid run --preload --", R"sh(eval "$(braid env)";)sh"}) {
    EXPECT_EQ(output_of(format("{} '{}'; echo $?", start, own / "a.out")), "0\n") << start;
  }
}

TEST(Shim, HasWhatProvidersOfOtherReleasesImport) {
  for (const int number : {25, 33, 34, 57, 59, 64, 65}) {
    const std::string version = format("IBVERBS_PRIVATE_{}", number);
    for (const std::string& symbol : Command{format("verbs_register_driver_{}", number),
                                             "ibv_cmd_reg_mr_ex", "ibv_query_gid_type"}) {
      EXPECT_NE(dlvsym(RTLD_DEFAULT, symbol.c_str(), version.c_str()), nullptr)
          << symbol << '@' << version;
    }
  }
}

// It is linked to a newer libibverbs by DT_RPATH, and so is the provider.
TEST(Shim, LoadsBesideCondaForgesRdmaCore) {
  const char* prefix = std::getenv("BRAID_TEST_NCCL");
  if (prefix == nullptr || *prefix == '\0')
    GTEST_SKIP() << "conda-forge is left out; ask with test/run --nccl";
  const std::string output = output_of(
      format("braid run -- sh -c 'LD_PRELOAD=$LD_PRELOAD:$0/lib/libmlx5.so.1:$0/lib/libefa.so.1 "
             "$0/bin/ibv_devinfo -v' '{}'",
             std::string_view(prefix, std::strcspn(prefix, "\n"))));
  EXPECT_THAT(output, testing::StartsWith("hca_id:\tbraid0"));
  EXPECT_THAT(output, HasSubstr("RoCE v2"));
}

}  // namespace
}  // namespace braid::test
