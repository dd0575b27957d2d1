// Debian's own RDMA programs, unchanged, through `braid lab exec`.

#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include "drivers/os/layout.h"
#include "test/support/lab.h"

namespace braid::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr int kIterations = 1500;

TEST(Programs, DevinfoShowsAnActiveEthernetPort) {
  const Lab& lab = Lab::shared();
  const Result result = lab.exec(1, {"ibv_devinfo", "-v"});
  ASSERT_TRUE(succeeded(result));
  EXPECT_THAT(result.out, ContainsRegex("hca_id:\\s+braid0"));
  EXPECT_THAT(result.out, ContainsRegex("state:\\s+PORT_ACTIVE"));
  EXPECT_THAT(result.out, ContainsRegex("active_mtu:\\s+4096"));
  EXPECT_THAT(result.out, ContainsRegex("link_layer:\\s+Ethernet"));
  EXPECT_THAT(result.out, HasSubstr("::ffff:" + lab.address(1) + ", RoCE v2"));
  EXPECT_EQ(result.err, "");
}

TEST(Programs, PingpongWithoutAGidIsToldWhatIsMissing) {
  const Result result = Lab::shared().run_pair({"ibv_rc_pingpong"});
  EXPECT_NE(result.status, 0);
  EXPECT_THAT(result.err, HasSubstr("set is_global"));
}

class PairTest : public testing::TestWithParam<std::tuple<const char*, int>> {};

TEST_P(PairTest, RunsToItsEnd) {
  const auto [line, loss] = GetParam();
  const Lab& lab = Lab::shared();
  lab.set({"--loss", std::to_string(loss), "--reorder", std::to_string(5 * loss)});
  const auto total = [&](const char* name) { return lab.counter(0, name) + lab.counter(1, name); };
  const bool is_ud = absl::StrContains(line, "_ud_") || absl::StrContains(line, "-c UD");
  const char* delivered = is_ud ? "rx_ud_packets" : "rx_data_packets";
  const uint64_t packets = total(delivered);
  const uint64_t repaired = total("rx_needed_retransmits");

  const Command program = absl::StrSplit(line, ' ');
  const Result result = lab.run_pair(program + Command{"-n", std::to_string(kIterations)});
  ASSERT_TRUE(succeeded(result));
  const auto qps = std::ranges::find(program, "-q");
  const int messages = kIterations * (qps != program.end() ? std::stoi(qps[1]) : 1);
  EXPECT_THAT(result.out, ContainsRegex(std::to_string(messages) + " "));
  EXPECT_THAT(result.out, Not(HasSubstr("invalid data")));
  EXPECT_GE(total(delivered) - packets, messages);
  if (loss > 0) {
    EXPECT_GT(total("rx_needed_retransmits"), repaired);
  }
}

std::string name_of(const testing::TestParamInfo<PairTest::ParamType>& info) {
  const auto words =
      absl::StrSplit(std::get<0>(info.param), absl::ByAnyChar(" -="), absl::SkipEmpty());
  return absl::StrJoin(words, "_") + "_loss" + std::to_string(std::get<1>(info.param));
}

INSTANTIATE_TEST_SUITE_P(
    Programs, PairTest,
    testing::Combine(testing::Values("ibv_rc_pingpong -g 0 -c", "ibv_rc_pingpong -g 0 -c -e",
                                     "ibv_rc_pingpong -g 0 -c -N", "ib_write_bw -F",
                                     "ib_read_bw -F", "ib_send_bw -F", "ib_atomic_bw -F",
                                     "ib_write_lat -F", "ib_read_lat -F", "ib_send_lat -F",
                                     "ib_atomic_lat -F", "ibv_srq_pingpong -g 0 -c",
                                     "ibv_srq_pingpong -g 0 -c -e",
                                     "ib_send_bw -F --use-srq -q 4 -s 8192",
                                     "ib_send_lat -F --use-srq", "ib_write_bw -F -b -s 8192",
                                     "ib_send_bw -F -b -s 8192", "ib_write_bw -F -q 64 -s 512"),
                     testing::Values(0, 1)),
    name_of);

// UD has no flow control, so the receiver posts all that it will need.
INSTANTIATE_TEST_SUITE_P(
    Datagrams, PairTest,
    testing::Combine(testing::Values("ibv_ud_pingpong -g 0 -c", "ibv_ud_pingpong -g 0 -c -e",
                                     "ib_send_lat -F -c UD", "ib_send_bw -F -c UD -r 2048"),
                     testing::Values(0)),
    name_of);

TEST(Programs, PyverbsPassesAllButTheListedTests) {
  const std::string suite = "/usr/share/doc/rdma-core/tests";
  ASSERT_TRUE(std::filesystem::exists(suite))
      << "python3-pyverbs is not installed with its documentation, which has " << suite;
  const Lab& lab = Lab::shared();
  const nlohmann::json before = lab.device(0).at("counters");
  const Result result = lab.exec(
      0, {data_directory() / "../test/system/pyverbs_suite.py", suite, "braid0", lab.address(0)});
  ASSERT_TRUE(succeeded(result));
  EXPECT_GE(std::stoi(result.out), 83) << result;
  for (const char* name : {"rx_data_packets", "rx_ud_packets"}) {
    EXPECT_GT(lab.counter(0, name), before.at(name)) << name;
  }
}

}  // namespace
}  // namespace braid::test
