// Writes that combine with what they land on.

#include <cmath>
#include <numeric>

#include "test/transport/pair.h"

namespace braid::test {
namespace {

using Operator = Reduction::Operator;
using Type = Reduction::Type;

/// In a run long enough for the vector loop and its remainder, which must agree.
template <class T>
T reduced(Reduction how, T held, T arrived) {
  std::vector<T> target(37, held);
  const std::vector<T> operand(target.size(), arrived);
  how.apply({reinterpret_cast<const uint8_t*>(operand.data()), operand.size() * sizeof(T)},
            reinterpret_cast<uint8_t*>(target.data()));
  EXPECT_THAT(target, Each(target[0]));
  return target[0];
}

/// A 16-bit float format, worked out from its definition.
struct ShortFloat {
  uint16_t infinity() const { return 0x7fff >> fraction_bits << fraction_bits; }

  /// With the exponent of infinity taken as an ordinary one.
  double size_of(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
    const int bias = (infinity() >> fraction_bits) / 2;
    return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
  }

  double value_of(uint16_t bits) const {
    const int size = bits & 0x7fff;
    const double value = size < infinity() ? size_of(size) : size == infinity() ? INFINITY : NAN;
    return bits >= 0x8000 ? -value : value;
  }

  uint16_t nearest(double value) const {
    int above = 0;
    for (int step = 1 << 14; step > 0; step /= 2) {
      const bool short_of_it =
          above + step <= infinity() && size_of(above + step - 1) < std::abs(value);
      above += short_of_it ? step : 0;
    }
    const double middle = above > 0 ? (size_of(above - 1) + size_of(above)) / 2 : -1;
    const bool down = std::abs(value) < middle || (std::abs(value) == middle && above % 2 == 1);
    return (above - (down ? 1 : 0)) | (std::signbit(value) ? 0x8000 : 0);
  }

  Type type;
  int fraction_bits;
};

void expect_every_value_combines(ShortFloat format, Operator op, uint64_t seed) {
  std::vector<uint16_t> held(1 << 16);
  std::iota(held.begin(), held.end(), 0);
  std::vector<uint16_t> arrived = held;
  std::mt19937_64 random(seed);
  // Neighbours in size, where rounding is hard, and then any.
  for (uint16_t& each : arrived) each ^= random() & (seed % 2 == 0 ? 0x87ff : 0xffff);
  std::vector<uint16_t> result = held;
  Reduction{op, format.type}.apply({reinterpret_cast<uint8_t*>(arrived.data()), 2 * arrived.size()},
                                   reinterpret_cast<uint8_t*>(result.data()));
  for (size_t at = 0; at < held.size(); ++at) {
    const double one = format.value_of(held[at]);
    const double other = format.value_of(arrived[at]);
    const double got = format.value_of(result[at]);
    if (std::isnan(one) || std::isnan(other) || (op == Operator::kSum && std::isnan(one + other))) {
      ASSERT_TRUE(std::isnan(got)) << one << ' ' << other;
    } else if (op == Operator::kSum) {
      ASSERT_EQ(result[at], format.nearest(one + other)) << one << ' ' << other;
    } else {
      ASSERT_EQ(got, op == Operator::kMin ? std::min(one, other) : std::max(one, other));
    }
  }
}

TEST(Reduction, ShortFloatsAreRoundedOnceToNearestEven) {
  for (const ShortFloat format : {ShortFloat{Type::kFp16, 10}, ShortFloat{Type::kBf16, 7}}) {
    for (const uint64_t seed : {0, 1}) {
      for (const Operator op : {Operator::kSum, Operator::kMin, Operator::kMax}) {
        expect_every_value_combines(format, op, seed);
      }
    }
  }
  EXPECT_EQ(reduced<uint16_t>({Operator::kSum, Type::kFp16}, 0x3c00, 0x4000), 0x4200);  // 1 + 2
  EXPECT_EQ(reduced<uint16_t>({Operator::kSum, Type::kBf16}, 0x3f80, 0x4000), 0x4040);
}

TEST(Reduction, IntegersWrapAndAreSigned) {
  EXPECT_EQ(reduced<int32_t>({Operator::kSum, Type::kInt32}, INT32_MAX, 2), INT32_MIN + 1);
  EXPECT_EQ(reduced<int32_t>({Operator::kMin, Type::kInt32}, 3, -4), -4);
  EXPECT_EQ(reduced<int32_t>({Operator::kMax, Type::kInt32}, 3, -4), 3);
}

TEST(Reduction, FloatsGiveTheSameWhicheverCameFirst) {
  const auto both_ways = [](Operator op, float one, float other) {
    const auto x = std::bit_cast<uint32_t>(one);
    const auto y = std::bit_cast<uint32_t>(other);
    EXPECT_EQ(reduced({op, Type::kFp32}, x, y), reduced({op, Type::kFp32}, y, x));
    return std::bit_cast<float>(reduced({op, Type::kFp32}, x, y));
  };
  EXPECT_EQ(both_ways(Operator::kSum, 1.5, -0.25), 1.25);
  EXPECT_EQ(both_ways(Operator::kMin, -1.5, -0.25), -1.5);
  EXPECT_EQ(both_ways(Operator::kMax, -1.5, -0.25), -0.25);
  EXPECT_TRUE(std::signbit(both_ways(Operator::kMin, 0.0, -0.0)));
  EXPECT_FALSE(std::signbit(both_ways(Operator::kMax, 0.0, -0.0)));
  for (const Operator op : {Operator::kSum, Operator::kMin, Operator::kMax}) {
    EXPECT_TRUE(std::isnan(both_ways(op, NAN, 1)));
  }
}

class RemoteReduce : public Pair {
 public:
  using Pair::Pair;

  void add(uint32_t offset, uint32_t bytes) {
    requester.write(local.sge(offset, bytes), {remote.address(offset), bytes, sum_key});
    for (uint32_t at = offset; at + 4 <= offset + bytes; at += 4) {
      store(&expected[at], load<uint32_t>(&expected[at]) + load<uint32_t>(&local.bytes[at]));
    }
  }

  const uint32_t sum_key = b.add_sum_key(remote);
  std::vector<uint8_t> expected = remote.bytes;
};

TEST(Reduce, AddsEachPacketOnceWhateverIsLostRepeatedOrReordered) {
  for (uint64_t seed = 1; seed <= 40; ++seed) {
    RemoteReduce pair({.planes = 2,
                       .poll_interval = 3us,
                       .profile = *builtin_profile(kBuiltinProfiles.at(seed % 5), kIdealHost),
                       .limits = {.timeout = 1s},
                       .seed = seed});
    pair.faults = {.loss = 0.1, .reorder = 0.2, .duplicate = 0.2, .corrupt = 0.01};
    std::mt19937_64 random(seed);
    for (int count = 0; count < 50; ++count) {
      pair.add(random() % 2000 * 4, 4 + random() % (count % 2 == 0 ? 200 : 10'000) * 4);
    }
    ASSERT_TRUE(pair.await_sends(pair.requester, 50));
    EXPECT_THAT(pair.requester.send_statuses(), Each(Status::kSuccess));
    ASSERT_TRUE(same_bytes(pair.remote.bytes, pair.expected)) << seed;
    EXPECT_GT(pair.counted_by_b().rx_duplicates, 0);
  }
}

TEST(Reduce, APacketThatComesAgainUnderAnotherFsnAddsNothing) {
  RemoteReduce pair;
  std::vector<wire::DataPacket> twice;
  for (const uint16_t posn : {0, 0, 1, 1}) {
    twice.push_back(pair.write_packet(0, 0, 2 * kMtu, posn));
    twice.back().rkey = pair.sum_key;
  }
  pair.offer(twice);
  pair.add(0, 2 * kMtu);
  EXPECT_TRUE(same_bytes(pair.remote.bytes, pair.expected));
}

TEST(Reduce, AFlagWrittenAfterItWaitsForIt) {
  RemoteReduce pair;
  pair.drop_once([](const Flight& flight) { return flight.data().has_value(); });
  pair.add(0, 8 * kMtu);
  bool flagged = false;
  pair.b.memory.after_store = [&](const Copy& copy) {
    EXPECT_FALSE(flagged);
    flagged = copy.kind != Copy::Kind::kReduce;
  };
  pair.requester.write(pair.local.sge(0, 8), pair.remote.sge(100'000, 8));
  ASSERT_TRUE(pair.await_sends(pair.requester, 2));
  EXPECT_TRUE(flagged);
}

TEST(Reduce, PartOfAnElementIsAnInvalidRequestAndChangesNothing) {
  for (const auto& [offset, bytes] : {std::pair(2U, 8U), std::pair(0U, 5000U + 1)}) {
    RemoteReduce pair;
    const std::vector<uint8_t> before = pair.remote.bytes;
    pair.add(offset, bytes);
    ASSERT_TRUE(pair.await_sends(pair.requester, 1));
    EXPECT_THAT(pair.requester.send_statuses(), ElementsAre(Status::kRemoteInvalidRequest));
    EXPECT_TRUE(same_bytes(pair.remote.bytes, before));
  }
}

}  // namespace
}  // namespace braid::test
