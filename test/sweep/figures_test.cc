// The sweep's arithmetic and its checks of the data, without a network.

#include <gmock/gmock.h>

#include <cstring>

#include "perf/sweep/end/end.h"
#include "perf/sweep/end/payloads.h"
#include "perf/sweep/report.h"

namespace braid::sweep {
namespace {

using testing::HasSubstr;

Sample at_gbps(uint64_t gbps) { return {.bytes = gbps * 125'000'000, .elapsed = 1s}; }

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

TEST(Report, SetsEachRepeatAgainstItsOwnLosslessRun) {
  const std::vector<Row> rows{
      {{.size = 64}, {at_gbps(10), at_gbps(40), at_gbps(20)}},
      {{.size = 64, .loss_percent = 1}, {at_gbps(9), at_gbps(20), at_gbps(16)}},
      {{.size = 128, .loss_percent = 1}, {at_gbps(1), at_gbps(2)}}};
  const auto points = summarize(rows, {});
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
  rows[0].mark_stalled();
  const auto points = summarize(rows, {});
  ASSERT_EQ(points.size(), 1);
  EXPECT_EQ(points[0]["goodput_gbps"], nullptr);
  EXPECT_THAT(as_csv(points), HasSubstr(R"(braid,,"a,""b""",0,64,0.0,1.0,0.0,nothing moved,0,,,)"));
  EXPECT_THAT(as_table(points), HasSubstr("nothing moved"));
}

}  // namespace
}  // namespace braid::sweep
