#include "drivers/port/faults/impairment.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <deque>

#include "perf/null_port.h"
#include "transport/wire/format.h"

namespace braid {
namespace {

constexpr uint32_t kPacketBytes = 4096;

/// Receives one zeroed packet at each call, numbered in its source port, until it has given `left`.
class CountingPort final : public NullPort {
 public:
  size_t receive(std::span<Datagram> burst, Nanos /*now*/) override {
    if (left == 0) return 0;
    --left;
    ++held;
    uint8_t* data = buffers_.emplace_back().data();
    burst[0] = {{.source_port = static_cast<uint16_t>(buffers_.size())}, data, kPacketBytes, data};
    return 1;
  }
  void release(std::span<const Datagram> datagrams) override {
    held -=
        std::ranges::count_if(datagrams, [](const auto& each) { return each.buffer != nullptr; });
  }

  size_t left = 5000;
  int64_t held = 0;

 private:
  std::deque<std::array<uint8_t, kPacketBytes>> buffers_;
};

/// Receives a burst through the faults, as a worker does.
size_t receive(Impairment& impairment, Port& port, std::span<Datagram> burst, Nanos now) {
  return impairment.impair(burst, port.receive(burst, now), now);
}

struct Seen {
  std::vector<uint16_t> numbers;
  size_t wrong_bits = 0;
  size_t marked = 0;
  Nanos first_at = kNever;
  Nanos last_at{};
};

/// 5,000 packets, a microsecond apart.
Seen pass_through(const FaultSettings& faults, uint64_t seed = 1) {
  CountingPort port;
  Impairment::Bottleneck bottleneck{};
  Impairment impairment(port, bottleneck, seed);
  impairment.configure(faults);
  Seen seen;
  std::array<Datagram, Port::kBurst> buffers;
  for (Nanos now{}; port.left > 0 || impairment.next_deadline() != kNever; now += 1us) {
    const auto burst = std::span(buffers).first(receive(impairment, port, buffers, now));
    for (const Datagram& datagram : burst) {
      seen.numbers.push_back(datagram.envelope.source_port);
      for (const uint8_t byte : datagram.bytes()) seen.wrong_bits += std::popcount(byte);
      seen.marked += datagram.envelope.ecn == Ecn::kCongested ? 1 : 0;
      seen.first_at = std::min(seen.first_at, now);
      seen.last_at = now;
    }
    impairment.release(burst);
  }
  EXPECT_EQ(port.held, 0);
  return seen;
}

// The original's buffer may go back to the port while a batch still has the duplicate.
TEST(Impairment, ADuplicateHasBytesOfItsOwn) {
  CountingPort port;
  port.left = 1;
  Impairment::Bottleneck bottleneck{};
  Impairment impairment(port, bottleneck, 1);
  impairment.configure({.duplicate = 1});
  std::array<Datagram, 2> both;
  size_t count = receive(impairment, port, both, 0s);
  count += receive(impairment, port, std::span(both).subspan(count), 1s);
  ASSERT_EQ(count, 2);
  EXPECT_NE(both[0].data, both[1].data);
  EXPECT_TRUE(std::ranges::equal(both[0].bytes(), both[1].bytes()));
  impairment.release(both);
  EXPECT_EQ(port.held, 0);
}

TEST(Impairment, DoesNothingUnlessAsked) {
  const Seen seen = pass_through({});
  EXPECT_EQ(seen.numbers.size(), 5000);
  EXPECT_TRUE(std::ranges::is_sorted(seen.numbers));
  EXPECT_EQ(seen.wrong_bits + seen.marked, 0);
}

TEST(Impairment, EachFaultComesAtItsRate) {
  EXPECT_NEAR(pass_through({.loss = 0.1}).numbers.size(), 4500, 80);
  EXPECT_NEAR(pass_through({.duplicate = 0.1}).numbers.size(), 5500, 80);
  EXPECT_NEAR(pass_through({.corrupt = 0.1}).wrong_bits, 500, 80);
  const Seen reordered = pass_through({.reorder = 0.1});
  EXPECT_EQ(reordered.numbers.size(), 5000);
  EXPECT_FALSE(std::ranges::is_sorted(reordered.numbers));
}

TEST(Impairment, TheSeedDecidesWhichPacketsSuffer) {
  const FaultSettings faults{.loss = 0.1, .reorder = 0.1, .duplicate = 0.1};
  EXPECT_EQ(pass_through(faults, 7).numbers, pass_through(faults, 7).numbers);
  EXPECT_NE(pass_through(faults, 7).numbers, pass_through(faults, 8).numbers);
}

TEST(Impairment, ADelayKeepsTheOrder) {
  const Seen seen = pass_through({.delay = 50us});
  EXPECT_EQ(seen.first_at, 50us);
  EXPECT_TRUE(std::ranges::is_sorted(seen.numbers));
}

TEST(Impairment, LossAloneHoldsNothingBack) {
  const Seen seen = pass_through({.loss = 0.1});
  EXPECT_LE(seen.last_at, 4999us);
  EXPECT_TRUE(std::ranges::is_sorted(seen.numbers));
}

TEST(DelayLine, ReleasesByTimeAndThenByArrival) {
  DelayLine line;
  uint32_t number = 0;
  for (const Nanos due : {5us, 9us, 5us, 2us, 9us, 7us}) line.hold({.size = number++}, due);
  EXPECT_EQ(line.next_deadline(), 2us);
  std::array<Datagram, 8> room;
  ASSERT_EQ(line.take(room, 6us), 3);
  ASSERT_EQ(line.take(std::span(room).subspan(3), 9us), 3);
  std::vector<uint32_t> order;
  for (const Datagram& datagram : std::span(room).first(6)) order.push_back(datagram.size);
  EXPECT_EQ(order, (std::vector<uint32_t>{3, 0, 2, 5, 1, 4}));
  EXPECT_EQ(line.next_deadline(), kNever);
}

TEST(QpFaults, LoseAtTheirRateInRunsOfTheirLength) {
  for (const auto& [burst, expected] : {std::pair(1.0, 1 / 0.9), {8.0, 8.0}}) {
    QpFaultTable table;
    QpFaults faults(table, 1);
    faults.configure({.loss = 0.1, .mean_burst = burst});
    for (int i = 0; i < 1'000'000; ++i) faults.loses(0ns);
    EXPECT_NEAR(faults.counts.dropped, 100'000, 4000);
    EXPECT_NEAR(1.0 * faults.counts.dropped / faults.counts.bursts, expected, expected * 0.03);
  }
}

TEST(QpFaults, DelayOnlyTheirQpAndOutliveNoBuffer) {
  CountingPort port;
  QpFaultTable table;
  {
    Impairment::Bottleneck bottleneck{};
    Impairment impairment(port, bottleneck, 1);
    std::array<Datagram, Port::kBurst> burst;
    const auto arrive = [&](uint8_t qp_number, Nanos now) {
      const size_t arrived = receive(impairment, port, burst, now);
      burst[0].data[offsetof(wire::BaseHeader, source_qp) - 1] = qp_number;
      const size_t count = impairment.apply(table, burst, arrived, now);
      impairment.release(std::span(burst).first(count));
      return count;
    };
    QpFaults faults(table, 7);
    faults.configure({.delay_ns = 50'000});
    EXPECT_EQ(arrive(7, 0us), 0);
    EXPECT_EQ(impairment.next_deadline(), 50us);
    EXPECT_EQ(arrive(8, 49us), 1);
    EXPECT_EQ(arrive(8, 50us), 2);
    for (size_t i = 0; i < Port::kMaxHeld + 3; ++i) arrive(7, 60us);
    EXPECT_EQ(faults.counts.overflows, 3);
    EXPECT_EQ(faults.counts.packets, Port::kMaxHeld + 4);
  }
  EXPECT_TRUE(table.empty());
  EXPECT_EQ(port.held, 0);
}

TEST(QpFaults, ReorderAtTheirRateAndLoseNothing) {
  CountingPort port;
  QpFaultTable table;
  QpFaults faults(table, 0);
  faults.configure({.reorder = 0.1});
  Impairment::Bottleneck bottleneck{};
  Impairment impairment(port, bottleneck, 1);
  std::array<Datagram, Port::kBurst> burst;
  std::vector<uint16_t> numbers;
  for (Nanos now{}; port.left > 0 || impairment.next_deadline() != kNever; now += 1us) {
    const size_t count = impairment.apply(table, burst, port.receive(burst, now), now);
    for (size_t i = 0; i < count; ++i) numbers.push_back(burst[i].envelope.source_port);
  }
  EXPECT_EQ(numbers.size(), 5000);
  EXPECT_FALSE(std::ranges::is_sorted(numbers));
  EXPECT_NEAR(faults.counts.reordered, 500, 80);
}

TEST(FaultSettings, AddUpAlongAPath) {
  const FaultSettings first{.loss = 0.5, .delay = 1us, .rate_gbps = 10, .burst = {.packets = 4}};
  const FaultSettings both = first.followed_by({.loss = 0.5, .delay = 2us, .rate_gbps = 40});
  EXPECT_EQ(both.loss, 0.75);
  EXPECT_EQ(both.delay, 3us);
  EXPECT_EQ(both.rate_gbps, 10);
  EXPECT_EQ(first.followed_by({}).rate_gbps, 10);
  EXPECT_EQ(first.followed_by({}).burst, first.burst);
}

TEST(Impairment, ABottleneckHoldsItsRateAndMarksOnlyWhenItQueues) {
  const Seen seen = pass_through({.rate_gbps = 10});
  const auto bits = static_cast<double>(seen.numbers.size() * kPacketBytes * 8);
  EXPECT_NEAR(bits / static_cast<double>(seen.last_at.count()), 9.84, 0.05);
  EXPECT_LT(seen.numbers.size(), 5000);
  EXPECT_GT(seen.marked, seen.numbers.size() / 2);
  EXPECT_EQ(pass_through({.rate_gbps = 40}).marked, 0);
}

// Packets arrive at 33 Gb/s. If losses came first, the survivors would still fill the link.
TEST(Impairment, ALostPacketHasUsedTheBottleneck) {
  const Seen seen = pass_through({.loss = 0.5, .rate_gbps = 10});
  const auto bits = static_cast<double>(seen.numbers.size() * kPacketBytes * 8);
  EXPECT_NEAR(bits / static_cast<double>(seen.last_at.count()), 9.84 / 2, 0.3);
}

TEST(Impairment, AHigherClassOvertakesAtABottleneckAndStillTakesItsTime) {
  NullPort port;
  Impairment::Bottleneck bottleneck{};
  Impairment impairment(port, bottleneck, 1);
  impairment.configure({.rate_gbps = 8});  // With its framing, each takes a microsecond.
  std::array<Datagram, 6> burst;
  for (uint16_t number = 0; Datagram & each : burst) {
    each = {
        {.source_port = number, .dscp = static_cast<uint8_t>(number == 4 ? 40 : 24)}, nullptr, 934};
    ++number;
  }
  ASSERT_EQ(impairment.impair(burst, burst.size(), 0us), 0);
  ASSERT_EQ(impairment.impair(burst, 0, 1us), 2);
  EXPECT_EQ(burst[1].envelope.source_port, 4);
  EXPECT_EQ(impairment.impair(burst, 0, 5us), 3);
  EXPECT_EQ(impairment.next_deadline(), 6us);
}

/// The fraction of a million packets that is lost, and the mean run of losses.
std::pair<double, double> losses_of(Burst burst, Nanos gap) {
  constexpr int kPackets = 1'000'000;
  LossModel model;
  model.configure(0.1, burst);
  std::mt19937_64 random(1);
  double lost = 0;
  double runs = 0;
  for (int count = 0; count < kPackets; ++count) {
    const bool in_run = model.lost_last();
    if (!model.loses(count * gap, random())) continue;
    ++lost;
    runs += in_run ? 0 : 1;
  }
  return {lost / kPackets, lost / runs};
}

TEST(LossModel, ABurstInTimeTakesFewerPacketsFromASlowerSender) {
  for (const auto& [burst, gap, run] : {std::tuple<Burst, Nanos, double>{{.packets = 20}, 1us, 20},
                                        {{.packets = 20}, 1s, 20},
                                        {{.time = 20us}, 1us, 20.5},
                                        {{.time = 20us}, 1s, 1 / 0.9}}) {
    const auto [fraction, mean_run] = losses_of(burst, gap);
    EXPECT_NEAR(fraction, 0.1, 0.006);
    EXPECT_NEAR(mean_run, run, run / 20);
  }
}

}  // namespace
}  // namespace braid
