// UCX's event-driven mode and its fences: in Debian's release, and in conda-forge's with Open
// MPI 5.

#include <gmock/gmock.h>

#include "test/collectives/traffic.h"
#include "test/support/sanitized.h"

namespace braid::test {
namespace {

using testing::HasSubstr;
using testing::Not;

void expect_perftest_ends(const Lab& lab, const Command& command, uint64_t iterations) {
  SCOPED_TRACE(testing::PrintToString(command));
  const Result result =
      lab.run_pair(command + Command{"-w", "10", "-n", std::to_string(iterations)});
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, testing::ContainsRegex(format("Final: +{} ", iterations)));
  EXPECT_THAT(result.out + result.err, Not(testing::ContainsRegex("ERROR|braid:")));
}

// UCX polls, arms and sleeps, so it hangs the first time that a completion comes just before it
// arms.
TEST(Ucx, SleepsBetweenMessagesAndMissesNone) {
  expect_perftest_ends(Lab::shared(), {"ucx_perftest", "-t", "tag_lat", "-E", "sleep"}, 5000);
}

/// The parameter is each node's number of devices. These programs bring their own libibverbs.
class CondaUcx : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    const char* prefix = std::getenv("BRAID_TEST_UCX");
    if (prefix == nullptr || *prefix == '\0') {
      GTEST_SKIP() << "conda-forge's UCX is left out; ask with test/run --ucx";
    }
    bin_ = format("{}/bin/", prefix);
    lab_.emplace(Command{"--wire=udp", format("--devices={}", GetParam())});
  }

  /// UCX patches the code of mmap, which a sanitizer has replaced with its own.
  Command program(const std::string& name) const {
    return (kSanitized ? Command{"env", "UCX_MEM_MMAP_HOOK_MODE=reloc"} : Command{}) +
           Command{bin_ + name};
  }

  std::string bin_;
  std::optional<Lab> lab_;
};

INSTANTIATE_TEST_SUITE_P(, CondaUcx, testing::Values(1, 2),
                         [](const auto& each) { return format("devices{}", each.param); });

TEST_P(CondaUcx, PerftestSleepsGetsAndPuts) {
  const Command perftest = program("ucx_perftest");
  expect_perftest_ends(*lab_, perftest + Command{"-t", "tag_lat", "-E", "sleep"}, 5000);
  expect_perftest_ends(*lab_, perftest + Command{"-t", "ucp_get"}, 500);
  expect_perftest_ends(*lab_, perftest + Command{"-t", "ucp_put_bw", "-s", "65536"}, 500);
}

TEST_P(CondaUcx, FindsThatItCanRegisterCudaMemoryOnlyUnderTheFlag) {
  const Command describe = program("ucx_info") + Command{"-d"};
  const auto takes_cuda = testing::ContainsRegex("memory types:[^\n]*cuda \\(reg");
  EXPECT_THAT(lab_->exec(0, describe).out, Not(takes_cuda));
  EXPECT_THAT(lab_->command(Command{"exec", "--gpu-memory", "0", "--"} + describe).out,
              testing::AllOf(takes_cuda, HasSubstr("dmabuf")));
}

TEST_P(CondaUcx, OpenMpisOneSidedOperationsAreRightThroughLoss) {
  lab_->set({"--loss=1", "--reorder=5"});
  const Result result =
      lab_->exec(0, program("mpirun") +
                        Command{"--allow-run-as-root", "--oversubscribe", "-n", "2", "sh", "-c",
                                R"(exec braid lab exec $OMPI_COMM_WORLD_RANK -- "$0" "$1")",
                                bin_ + "python", BRAID_ONE_SIDED});
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out,
              testing::AllOf(HasSubstr("rank 0 is right"), HasSubstr("rank 1 is right")));
  EXPECT_THAT(result.out + result.err, Not(testing::ContainsRegex("ERROR|braid:")));
  EXPECT_GT(lab_->counter(0, "rx_data_packets"), 0);
}

}  // namespace
}  // namespace braid::test
