// What a real daemon gives away to someone who guesses, or who does not stop.

#include <absl/strings/match.h>

#include <random>
#include <set>

#include "drivers/os/system.h"
#include "test/wire/played_peer.h"

namespace braid::test {
namespace {

using wire::AckStatus;
using wire::Opcode;

using Floods = PlayedPeer;

uint64_t allowed_since(Nanos start, uint64_t per_second, uint64_t burst) {
  return burst + 1 + (monotonic_now() - start) * per_second / 1s;
}

// A counter, a stride or a short generator fails this. Chance does less than once in 10^12 runs.
void expect_random(const std::vector<uint32_t>& values, int bits) {
  for (int bit = 0; bit < bits; ++bit) {
    const auto ones =
        std::ranges::count_if(values, [&](uint32_t v) { return (v >> bit & 1) != 0; });
    EXPECT_NEAR(static_cast<double>(ones) / static_cast<double>(values.size()), 0.5, 0.2) << bit;
  }
  std::set<uint32_t> strides;
  for (size_t at = 1; at < values.size(); ++at) strides.insert(values[at] - values[at - 1]);
  EXPECT_GE(strides.size(), values.size() - 8);
}

TEST_F(Floods, KeysAndQpNumbersSayNothingOfTheNextOrOfAnotherDaemons) {
  std::vector<uint32_t> keys;
  std::vector<uint32_t> numbers;
  const Hca other(lab.socket(1));
  for (int left = 250; left > 0; --left) {
    for (const Hca* each : std::array<const Hca*, 2>{&hca, &other}) {
      keys.push_back(Memory(*each, 8).mr->rkey);
      numbers.push_back(RcQp(*each, {1, 1, 1, 1, 0}).qp->qp_num);
    }
  }
  expect_random(keys, 31);  // The top bit is kAscendingKey.
  expect_random(numbers, 24);
}

TEST_F(Floods, OneWrongKeyEndsTheGuessingOnThatQp) {
  Target to = target();
  wire::DataPacket guess = write(to, 0, 8);
  ++guess.rkey;
  EXPECT_THAT(answers({sealed(guess)}), testing::ElementsAre(AckStatus::kAccessError));
  EXPECT_THAT(answers({sealed(write(to, 0, 8))}), testing::ElementsAre(AckStatus::kAccessError));
  EXPECT_TRUE(nothing_was_placed());
}

TEST_F(Floods, AnswersToStrangersAreRateLimitedAndNoLongerThanTheQuestions) {
  const Packet data = sealed(wire::DataPacket{.connection = {0, 1 << 24, 7}});
  const Packet echo = sealed(wire::Echo{.payload = Bytes(source).first(100)});
  const Nanos start = monotonic_now();
  uint64_t asked = 0;
  uint64_t answered = 0;
  ASSERT_TRUE(eventually([&] {
    for (const Packet& question : {data, echo}) {
      asked += 2000;
      for (const Flight& answer : exchange(std::vector(2000, question))) {
        ++answered;
        EXPECT_LE(answer.bytes.size(), question.size());
      }
    }
    return answered < asked;
  }));
  EXPECT_GE(answered, EngineContext::kUnconnectedBurst);
  EXPECT_LE(answered, allowed_since(start, 10'000, 256));
  EXPECT_EQ(witness.counted()["tx_replies_suppressed"], asked - answered);

  Packet too_long = encode(wire::Echo{});
  too_long.resize(too_long.size() + wire::kMaxMtu + 4);
  EXPECT_THAT(exchange({sealed(too_long)}), testing::IsEmpty());
  EXPECT_EQ(witness.counted(), (Counts{{"rx_long_echoes", 1}}));
}

TEST_F(Floods, LogLinesAreRateLimitedAndSayWhatTheyLeftOut) {
  const auto lines = [&] { return std::ranges::count(lab.log(0), '\n'); };
  const auto at_first = lines();
  const Nanos start = monotonic_now();
  Target to = target();
  uint64_t failures = 0;
  ASSERT_TRUE(eventually([&] {
    for (const uint64_t end = failures + 100; failures < end; ++failures) {
      exchange({sealed(to.packet(Opcode::kWrite, 0)), Packet(40, 0xc6)});
      to.start_afresh(0);
    }
    return absl::StrContains(lab.log(0), "earlier failures were not logged");
  }));
  EXPECT_LE(lines() - at_first, allowed_since(start, 5, 50));
  EXPECT_EQ(witness.counted()["queue_failures"], failures);
}

TEST_F(Floods, CostNoMemoryAndStopNoOtherQp) {
  Target to = target();
  std::mt19937 random(1);
  uint16_t fsn = 0;
  uint64_t rounds = 0;
  const auto flood = [&] {
    for (const uint64_t end = rounds + 30; rounds < end; ++rounds) {
      std::vector<Packet> packets;
      for (int left = 200; left > 0; --left) {
        const uint32_t noise = random();
        const wire::Connection stranger{static_cast<uint16_t>(noise % 4096), noise | 1 << 24,
                                        noise};
        packets.push_back(sealed(wire::DataPacket{.connection = stranger}));
        packets.push_back(sealed(wire::Ack{.connection = stranger}));
        packets.push_back(
            sealed(wire::Echo{stranger, {}, 0, 0, 0, {}, 0, 0, Bytes(source).first(1000)}));
        packets.emplace_back(&source[noise % 1000], &source[noise % 1000 + noise % 97]);

        // From the QP's peer: long messages that never end, on every flow there is and beyond.
        wire::DataPacket part = write(to, noise % 1100, kRegionBytes, noise % 500);
        part.connection.flow = noise % 2 == 0 ? 0 : random() % 300;
        part.una = part.fsn = part.connection.flow == 0 ? fsn++ : random();
        packets.push_back(sealed(part));
      }
      send(packets[3], kRoceUdpPort);
      exchange(packets);
      ASSERT_TRUE(witness.others_go_on());
    }
  };
  // Pools and socket buffers grow to their limits. A leak would show in every flood.
  constexpr uint64_t kFlat = 64 << 10;
  const uint64_t at_first = witness.resident_bytes();
  uint64_t growth = kFlat;
  for (int left = kMemoryIsMeasurable ? 20 : 2; left > 0 && growth >= kFlat; --left) {
    const uint64_t before = witness.resident_bytes();
    flood();
    growth = std::max(witness.resident_bytes(), before) - before;
  }
  const uint64_t at_last = witness.resident_bytes();

  Counts counts = witness.counted();
  EXPECT_EQ(counts["rx_unknown_qp"], 2 * 200 * rounds);
  EXPECT_EQ(counts["rx_ud_malformed"] + counts["rx_ud_bad_icrc"], rounds);
  EXPECT_EQ(to.state(), IBV_QPS_RTS);
  if (!kMemoryIsMeasurable) GTEST_SKIP() << "memory is not judged under a sanitizer";
  EXPECT_LT(growth, kFlat);
  EXPECT_LT(at_last, at_first + (16 << 20));
}

}  // namespace
}  // namespace braid::test
