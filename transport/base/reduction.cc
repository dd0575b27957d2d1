// Nothing here branches on an element, so the compiler makes vector code of every loop.

#include "transport/base/reduction.h"

#include <algorithm>
#include <bit>

namespace braid {
namespace {

using Operator = Reduction::Operator;

constexpr uint32_t kInfinity = 0x7f800000;
constexpr uint32_t kMagnitude = 0x7fffffff;

uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }

uint32_t pick(bool first, uint32_t one, uint32_t other) {
  const uint32_t mask = -static_cast<uint32_t>(first);
  return (one & mask) | (other & ~mask);
}

bool is_nan(uint32_t bits) { return (bits & kMagnitude) > kInfinity; }

/// Drops the low `count` bits, rounding to nearest and ties to even.
uint32_t round_off(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

template <class T>
struct Native {
  using Stored = T;
  static T widen(T value) { return value; }
  static T narrow(T value) { return value; }
};

// A float has more than twice the precision of either short format, so rounding a sum first to a
// float and then to that format gives what rounding once would.

struct Bf16 {
  using Stored = uint16_t;
  static float widen(uint32_t value) { return float_of(value << 16); }
  static uint16_t narrow(float value) {
    constexpr uint32_t kQuietNan = 0x7fc0;
    return pick(is_nan(bits_of(value)), kQuietNan, round_off(bits_of(value), 16));
  }
};

struct Fp16 {
  using Stored = uint16_t;
  static constexpr uint32_t kSign = 0x8000;
  static constexpr uint32_t kOwnInfinity = 0x7c00;
  static constexpr uint32_t kQuietNan = 0x7e00;
  static constexpr uint32_t kLeastNormal = 0x0400;
  static constexpr int kExtraBits = 13;                  // Of a float's fraction.
  static constexpr uint32_t kRebias = (127 - 15) << 23;  // Between the two exponents.

  // The last place of this float is worth the least subnormal, so adding it converts and rounds.
  static constexpr float kSubnormalBase = 0.5;

  static float widen(uint32_t value) {
    const uint32_t size = value & ~kSign;
    const uint32_t normal = (size << kExtraBits) + pick(size >= kOwnInfinity, 2 * kRebias, kRebias);
    const float subnormal = float_of(bits_of(kSubnormalBase) + size) - kSubnormalBase;
    return float_of(pick(size < kLeastNormal, bits_of(subnormal), normal) | (value & kSign) << 16);
  }

  static uint16_t narrow(float value) {
    const uint32_t size = bits_of(value) & kMagnitude;
    const uint32_t normal = std::min(round_off(size - kRebias, kExtraBits), kOwnInfinity);
    const uint32_t subnormal = bits_of(float_of(size) + kSubnormalBase) - bits_of(kSubnormalBase);
    const uint32_t number = pick(size < kRebias + (kLeastNormal << kExtraBits), subnormal, normal);
    return pick(is_nan(size), kQuietNan, number) | (bits_of(value) >> 16 & kSign);
  }
};

template <Operator op>
int32_t combine(int32_t held, int32_t arrived) {
  if (op == Operator::kSum) return static_cast<int32_t>(0U + held + arrived);
  return op == Operator::kMin ? std::min(held, arrived) : std::max(held, arrived);
}

/// An integer that orders as the float does, with -0 below +0.
int32_t rank_of(float value) {
  const auto bits = std::bit_cast<int32_t>(value);
  return bits ^ (bits >> 31 & INT32_MAX);
}

template <Operator op>
float combine(float held, float arrived) {
  if (op == Operator::kSum) return held + arrived;
  const bool wins = (rank_of(arrived) < rank_of(held)) == (op == Operator::kMin);
  const uint32_t winner = pick(wins, bits_of(arrived), bits_of(held));
  const uint32_t unless_new_nan = pick(is_nan(bits_of(held)), bits_of(held), winner);
  return float_of(pick(is_nan(bits_of(arrived)), bits_of(arrived), unless_new_nan));
}

template <class Format, Operator op>
void combine_all(const uint8_t* __restrict operand, size_t bytes, uint8_t* __restrict target) {
  using Stored = Format::Stored;
  for (size_t at = 0; at < bytes; at += sizeof(Stored)) {
    store(target + at, Format::narrow(combine<op>(Format::widen(load<Stored>(target + at)),
                                                  Format::widen(load<Stored>(operand + at)))));
  }
}

template <class Format>
void reduce_as(Operator op, Bytes operand, uint8_t* target) {
  const uint8_t* from = operand.data();
  if (op == Operator::kSum) combine_all<Format, Operator::kSum>(from, operand.size(), target);
  if (op == Operator::kMin) combine_all<Format, Operator::kMin>(from, operand.size(), target);
  if (op == Operator::kMax) combine_all<Format, Operator::kMax>(from, operand.size(), target);
}

void reduce(Reduction how, Bytes operand, uint8_t* target) {
  using Type = Reduction::Type;
  if (how.type == Type::kFp32) reduce_as<Native<float>>(how.op, operand, target);
  if (how.type == Type::kBf16) reduce_as<Bf16>(how.op, operand, target);
  if (how.type == Type::kFp16) reduce_as<Fp16>(how.op, operand, target);
  if (how.type == Type::kInt32) reduce_as<Native<int32_t>>(how.op, operand, target);
}

#ifdef __x86_64__
[[gnu::target("avx2"), gnu::flatten]] void reduce_with_avx2(Reduction how, Bytes operand,
                                                            uint8_t* target) {
  reduce(how, operand, target);
}
#endif

}  // namespace

void Reduction::apply(Bytes operand, uint8_t* target) const {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    reduce_with_avx2(*this, operand, target);
    return;
  }
#endif
  reduce(*this, operand, target);
}

}  // namespace braid
