// The sweep's arithmetic and its checks of the data, without a network.

#include <gmock/gmock.h>

#include <cstring>
#include <numeric>
#include <random>

#include "perf/sweep/end/end.h"
#include "perf/sweep/end/job_output.h"
#include "perf/sweep/end/payloads.h"
#include "perf/sweep/results/notes.h"
#include "perf/sweep/results/report.h"
#include "perf/sweep/results/table.h"
#include "perf/sweep/schedule.h"

namespace braid::sweep {
namespace {

using testing::HasSubstr;

Sample at_gbps(double gbps, std::optional<double> lossless = std::nullopt) {
  return {.bytes = static_cast<uint64_t>(gbps * 125e6), .elapsed = 1s, .lossless_speed = lossless};
}

std::vector<Row> curve_of(std::initializer_list<double> losses) {
  std::vector<Row> rows;
  for (const double loss : losses) rows.push_back({{.size = 64, .loss_percent = loss}});
  return rows;
}

/// Takes turns of a second each, and returns the loss of each. `gbps` takes that and the turn.
std::vector<double> take_turns(std::vector<Row>& rows, const Effort& effort,
                               const std::function<double(double, size_t)>& gbps) {
  std::vector<double> losses;
  Schedule schedule(rows, effort, true);
  while (const auto turn = schedule.next(losses.size() * 1s)) {
    const double loss = rows[turn->row].point.loss_percent;
    schedule.record(at_gbps(gbps(loss, losses.size())));
    losses.push_back(loss);
  }
  return losses;
}

TEST(Histogram, GivesAPercentileOnlyWhenASampleLiesBeyondIt) {
  Histogram times;
  for (int i = 1; i <= 999; ++i) times.add(i * 1us);
  EXPECT_NEAR(*times.percentile(500), 500, 2.5);
  EXPECT_NEAR(*times.percentile(990), 990, 5);
  EXPECT_EQ(times.percentile(999), std::nullopt);
  times.add(1s);
  EXPECT_NEAR(*times.percentile(999), 999, 5);
  EXPECT_EQ(Histogram().percentile(500), std::nullopt);
}

TEST(Meter, LeavesOutTheWarmUpAndCountsAStallInFull) {
  Meter meter({.duration = 100ms}, 0ms);
  meter.on_delivery(7000, 5ms);
  meter.on_delivery(7000, 20ms);
  meter.on_delivery(100, 50ms);
  meter.on_delivery(0, 500ms);
  EXPECT_FALSE(meter.is_done());
  meter.on_delivery(100, 620ms);
  EXPECT_TRUE(meter.is_done());
  EXPECT_EQ(meter.result(), (Json{{"bytes", 200}, {"elapsed", 600'000'000}}));
}

TEST(Payloads, FindAStaleMessageAMissingPacketAndAWrongBit) {
  constexpr uint32_t kSize = 20'000;
  Payloads payloads(4, kSize);
  std::vector<uint8_t> memory(payloads.memory_bytes());
  payloads.fill(memory.data(), 9);
  uint8_t* slot = &memory[payloads.slot_of(6)];
  const auto land = [&] { std::memcpy(slot, &memory[payloads.source_of(6)], kSize); };

  land();
  EXPECT_NO_THROW(payloads.check(6, kSize));
  EXPECT_NO_THROW(payloads.spot_check(6, kSize, 4096));
  EXPECT_THROW(payloads.spot_check(10, kSize, 4096), std::runtime_error);
  std::memcpy(slot + 8192, &memory[payloads.source_of(2)] + 8192, 4096);
  EXPECT_THROW(payloads.spot_check(6, kSize, 4096), std::runtime_error);
  land();
  slot[12'345] ^= 1;
  EXPECT_THAT([&] { payloads.check(6, kSize); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("byte 12345")));
}

TEST(JobOutput, TakesTheLastFigureAcrossPiecesAndKeepsABoundedTail) {
  JobOutput output("bw +([^ ]+)");
  EXPECT_EQ(output.figure(), std::nullopt);
  for (const char* piece : {"bw 1\r\nb", "w  2.", "5e3 GB/s\nbw nan\n"}) output.add(piece);
  output.add(std::string(1 << 20, 'x') + "bw 7\nend");
  EXPECT_EQ(output.figure(), 2500);
  EXPECT_EQ(output.tail().size(), JobRun::kMaxOutputBytes);
  EXPECT_TRUE(output.tail().ends_with("end"));
  EXPECT_EQ(printable("\x1b[0m\t\u009b\u00b5s\n"), "\\x1b[0m\t\\x9b\u00b5s\\x0a");
}

// The ranks are those in tables of the sign test.
TEST(Estimate, TakesItsIntervalFromTheRanks) {
  for (const auto& [count, rank] :
       {std::pair(5, 0), {6, 1}, {9, 2}, {20, 6}, {100, 40}, {1000, 469}}) {
    std::vector<double> values(count);
    std::iota(values.rbegin(), values.rend(), 1);
    const std::optional<Estimate::Interval> interval = Estimate::of(values)->interval;
    ASSERT_EQ(interval.has_value(), rank > 0);
    if (!interval) continue;
    EXPECT_EQ(interval->low, rank);
    EXPECT_EQ(interval->high, count + 1 - rank);
  }
}

TEST(Estimate, IsJudgedByItsWidthAndByWhetherItCanBeTrue) {
  const auto of = [](double low, double median, double high) {
    return judge({median, low, high, {{low, high}}}, 2);
  };
  EXPECT_EQ(of(88, 89, 91), Verdict::kTight);
  EXPECT_EQ(of(88.9, 89, 92), Verdict::kRough);
  EXPECT_EQ(of(84, 89, 101), Verdict::kRough);
  EXPECT_EQ(of(20, 40, 60), Verdict::kRough);
  EXPECT_EQ(of(60, 90, 130), Verdict::kNoise);
  EXPECT_EQ(of(170, 171, 172), Verdict::kNoise);
  EXPECT_EQ(judge(*Estimate::of({90, 91}), 2), Verdict::kTooFew);
  EXPECT_EQ(judge(*Estimate::of({171}), 2), Verdict::kNoise);
}

TEST(Estimate, StoppingOnceItIsSettledSeldomEndsFarFromTheTruth) {
  std::mt19937 random(1);
  int wrong = 0;
  for (int sweep = 0; sweep < 200; ++sweep) {
    std::vector<double> values;
    do {
      values.push_back(random() % 2 == 0 ? 70 : 90);  // Any interval on one level alone is wrong.
    } while (values.size() < 40 && !is_settled(*Estimate::of(values), 2));
    if (values.size() < 40) ++wrong;
  }
  EXPECT_LE(wrong, 6);
}

TEST(Schedule, PutsALosslessTurnNextToEveryOtherAndSwings) {
  std::vector<Row> rows = curve_of({0, 1, 2, 3});
  EXPECT_THAT(take_turns(rows, {.most_repeats = 2}, [](double, size_t) { return 1; }),
              testing::ElementsAre(0, 1, 2, 0, 3, 3, 0, 2, 1, 0));
  for (const Row& row : rows) EXPECT_EQ(row.samples.size(), 2);
}

// The host's speed halves and doubles every few turns.
TEST(Schedule, FindsTheTrueShareOnAHostWhoseSpeedSwitches) {
  std::vector<Row> rows = curve_of({0, 1, 2, 5, 10, 20, 50});
  take_turns(rows, {.budget = 500s},
             [](double loss, size_t turn) { return (100 - loss) * (turn / 7 % 2 == 0 ? 1 : 2); });
  for (const Row& row : std::span(rows).subspan(1)) {
    EXPECT_NEAR(row.share_of_lossless()->median, 100 - row.point.loss_percent, 0.01);
    EXPECT_EQ(row.verdict(2), Verdict::kTight);
  }
}

TEST(Schedule, RepeatsOnlyWhatIsNotTightUntilTheBudgetEndsAndCallsItNoise) {
  std::vector<Row> rows = curve_of({0, 1, 2});
  std::mt19937 random(1);
  const size_t turns = take_turns(rows, {.budget = 60s}, [&](double loss, size_t) {
                         return loss == 2 ? 130 + random() % 80 : 100 - loss;
                       }).size();
  EXPECT_EQ(turns, 60);
  EXPECT_EQ(rows[1].samples.size(), Estimate::kFewestToSettle);
  const auto points = summarize(rows, {}, 2);
  EXPECT_EQ(points[1]["verdict"], "tight");
  EXPECT_EQ(points[2]["verdict"], "noise");
  EXPECT_THAT(as_table(points),
              testing::ContainsRegex(R"( 99.0 +99.0-99.0 .* - +1[0-9-]+ .* noise)"));
  EXPECT_THAT(notes_on_results(rows, 2),
              testing::ElementsAre(HasSubstr("1 of 3 points, the result is noise")));

  std::vector<Row> steady = curve_of({0, 1});
  const auto constant = [](double, size_t) { return 1; };
  EXPECT_EQ(take_turns(steady, {.budget = 60s}, constant).size(), 2 * Estimate::kFewestToSettle);
  steady = curve_of({0, 1, 2, 3});
  EXPECT_EQ(take_turns(steady, {.budget = 0s}, constant).size(), 5);
  EXPECT_EQ(take_turns(steady, {.assured_rounds = 3, .budget = 0s}, constant).size(), 15);
}

TEST(Notes, SayWhenTheLinkIsNotTheBottleneck) {
  const std::vector<Row> rows{{{.size = 64, .rate_gbps = 8}, {at_gbps(7.7)}}};
  EXPECT_THAT(notes_on_path(rows, 1), testing::IsEmpty());
  EXPECT_THAT(notes_on_path(rows, 2), testing::ElementsAre(HasSubstr("not the bottleneck")));
}

TEST(Report, SetsEachRepeatAgainstItsOwnLosslessTurn) {
  const std::vector<Row> rows{
      {{.size = 64}, {at_gbps(10), at_gbps(40), at_gbps(20)}},
      {{.size = 64, .loss_percent = 1}, {at_gbps(9, 10), at_gbps(20, 40), at_gbps(16, 20)}},
      {{.size = 128, .loss_percent = 1}, {at_gbps(1), at_gbps(2)}}};
  const auto points = summarize(rows, {}, 2);
  EXPECT_EQ(points[1]["goodput_gbps"], 16);
  EXPECT_EQ(points[1]["goodput_gbps_min"], 9);
  EXPECT_EQ(points[1]["goodput_gbps_max"], 20);
  EXPECT_EQ(points[1]["of_lossless_percent"], 80);
  EXPECT_EQ(points[1]["of_lossless_percent_min"], 50);
  EXPECT_EQ(points[2]["goodput_gbps"], 1.5);
  EXPECT_EQ(points[2]["of_lossless_percent"], nullptr);
}

TEST(Report, APointThatStalledOnceHasNoFigures) {
  std::vector<Row> rows{{{.profile = "a,\"b\"", .size = 64}, {at_gbps(10)}}, {{.size = 128}}};
  rows[0].add({.outcome = Outcome::kNothingMoved});
  const auto points = summarize(rows, {}, 2);
  ASSERT_EQ(points.size(), 1);
  EXPECT_EQ(points[0]["goodput_gbps"], nullptr);
  EXPECT_THAT(as_csv(points), HasSubstr(R"(braid,,"a,""b""",0,64,0.0,1.0,0.0,nothing moved,0,,,)"));
  EXPECT_THAT(as_table(points), HasSubstr("nothing moved"));
}

}  // namespace
}  // namespace braid::sweep
