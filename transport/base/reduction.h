#pragma once

#include <cstdint>

#include "transport/base/bytes.h"

namespace braid {

/// How a write combines with the memory that it lands on. Elements are in this host's byte order.
///
/// Sums of floats round to nearest, ties to even, and sums of integers wrap. A NaN on either side
/// gives a NaN, so no result depends on which came first.
struct Reduction {
  enum class Operator : uint8_t { kNone, kSum, kMin, kMax };
  enum class Type : uint8_t { kFp32, kBf16, kFp16, kInt32 };

  explicit operator bool() const { return op != Operator::kNone; }
  bool operator==(const Reduction&) const = default;

  uint32_t element_bytes() const { return type == Type::kBf16 || type == Type::kFp16 ? 2 : 4; }

  /// `operand` is a whole number of elements, and does not overlap `target`.
  void apply(Bytes operand, uint8_t* target) const;

  Operator op = Operator::kNone;
  Type type = Type::kFp32;
};

}  // namespace braid
