// Random work in both directions through random faults, compared with an in-order model of RC.

#include <gtest/gtest.h>

#include "test/model/trial.h"
#include "test/support/sanitized.h"

namespace braid::test {
namespace {

/// One QP with the same kind of work in both directions, and faults until it is done.
Schedule plain_schedule(const StreamPlan& stream, const Faults& faults) {
  StreamPlan reverse = stream;
  ++reverse.seed;
  return {.options = {.mtu = stream.shape.mtu},
          .qps = {{.tags = {{.from = {stream, reverse}}}}},
          .spells = {{.faults = faults}}};
}

TEST(RandomTest, MatchesTheModelUnderEveryFaultSchedule) {
  for (uint64_t seed = 1; seed <= seeds_of(2000); ++seed) {
    ASSERT_EQ(run_trial(random_schedule(seed, Length::kShort)).complaint, "")
        << "replay: model_check " << seed;
  }
  for (uint64_t seed = 1; seed <= seeds_of(400); ++seed) {
    ASSERT_EQ(run_trial(random_schedule(seed, Length::kLong)).complaint, "")
        << "replay: model_check --long " << seed;
  }
}

TEST(RandomTest, ASeedReplaysExactly) {
  for (uint64_t seed = 1; seed <= 50; ++seed) {
    const Outcome first = run_trial(random_schedule(seed, Length::kShort));
    const Outcome again = run_trial(random_schedule(seed, Length::kShort));
    ASSERT_EQ(first.recovery, again.recovery) << seed;
    for (const CounterInfo& info : kCounterInfo) {
      ASSERT_EQ(first.counters.*info.value, again.counters.*info.value) << info.name << ' ' << seed;
    }
  }
}

TEST(RandomTest, FsnWrapsOnEveryFlow) {
  for (const char* profile : {"default", "baseline"}) {
    Schedule schedule =
        plain_schedule({.shape = {.mtu = 256, .steps = 50, .required_lengths = {16 << 20}}},
                       {.loss = 0.1, .reorder = 0.05, .duplicate = 0.05, .corrupt = 0.01});
    schedule.options.profile = *builtin_profile(profile, kIdealHost);
    schedule.options.profile.tx_flows = 2;
    const Outcome outcome = run_trial(schedule);
    ASSERT_EQ(outcome.complaint, "");
    EXPECT_GT(outcome.counters.rx_data_packets, 8 * 65536);
  }
}

TEST(RandomTest, MsnAndCsnGoRoundTheirWholeSpace) {
  const Outcome outcome =
      run_trial(plain_schedule({.shape = {.steps = 200'000, .longest = 64}, .depth = 3000},
                               {.loss = 0.1, .reorder = 0.05, .duplicate = 0.05}));
  ASSERT_EQ(outcome.complaint, "");
  EXPECT_GT(outcome.counters.rx_needed_retransmits, 20'000);
}

}  // namespace
}  // namespace braid::test
