// That perf/benchmark runs. No rate is judged here.

#include <gmock/gmock.h>

#include "drivers/os/layout.h"
#include "test/support/lab.h"

namespace braid::test {
namespace {

Result python(const Command& arguments) {
  return run(Command{"/usr/bin/python3", "-B"} + arguments, {{"PYTHONPATH", data_directory()}});
}

TEST(Benchmark, ComparesTwoBuildsAndGivesNoVerdictFromOneRound) {
  const std::filesystem::path build = program_directory().parent_path();
  if (build != data_directory().parent_path() / "build") GTEST_SKIP() << "it measures only build/";
  if (std::stoi(run({"nproc"}).out) < 2) GTEST_SKIP() << "it takes two cores";
  if (run({"unshare", "--map-root-user", "--net", "true"}).status != 0) {
    GTEST_SKIP() << "user namespaces are not allowed here";
  }
  const Result result =
      python({"-m", "bench.benchmark", "small-messages", "--rounds=1", "--against", build});
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, testing::ContainsRegex(
                              "The other build\n  Writes in lists of 64, [a-z0-9, ]+ +[0-9]"));
  EXPECT_THAT(result.out, testing::HasSubstr("Targets: 0 met, 2 undecided, 0 missed"));
}

}  // namespace
}  // namespace braid::test
