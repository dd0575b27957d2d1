// What every fuzzer shares: its input as a script of choices, and how it reports a finding.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <source_location>
#include <vector>

#include "transport/base/bytes.h"
#include "transport/base/time.h"

namespace braid::fuzz {

/// A finding, unless `promise` has been kept.
void check(bool kept, const char* promise,
           std::source_location where = std::source_location::current());

/// Gives zeros once it is used up. A fuzzer makes zero the well-formed choice, so that short inputs
/// go deep and each mutation breaks one thing.
class Input {
 public:
  explicit Input(Bytes bytes) : left_(bytes) {}

  bool empty() const { return left_.empty(); }

  /// Up to `most` bytes.
  Bytes bytes(size_t most) {
    const Bytes taken = left_.first(std::min(most, left_.size()));
    left_ = left_.subspan(taken.size());
    return taken;
  }

  template <class T>
  T any() {
    T value{};
    std::ranges::copy(bytes(sizeof value), bytes_of(value).begin());
    return value;
  }

  uint8_t byte() { return any<uint8_t>(); }
  bool flag() { return byte() % 2 != 0; }
  bool rarely() { return byte() >= 224; }
  uint32_t below(uint32_t limit) { return (limit <= 256 ? byte() : any<uint16_t>()) % limit; }

  /// Any of an enumeration's values before its `kCount`.
  template <class Enum>
  Enum choice() {
    return static_cast<Enum>(below(static_cast<uint32_t>(Enum::kCount)));
  }

  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }

  /// A default T when there are none.
  template <class T>
  T one_of(const std::vector<T>& values) {
    return values.empty() ? T{} : values[values.size() - 1 - below(values.size())];
  }

  /// A microsecond times a power of two, up to `longest`.
  Nanos time(Nanos longest) { return std::min<Nanos>(1us * (1 << below(28)), longest); }

  /// Often leaves them alone. Otherwise makes a few changes of the kinds that upset arithmetic.
  void spoil(MutableBytes victim);

  /// The same, and may also cut them short or make them longer.
  void spoil(std::vector<uint8_t>& victim);

 private:
  Bytes left_;
};

/// Each fuzzer defines this. `secure_random` starts afresh for every input, so findings replay.
void run(Input input);

}  // namespace braid::fuzz
