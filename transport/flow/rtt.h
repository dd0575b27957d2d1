#pragma once

#include <cstdint>
#include <cstdlib>

#include "transport/base/time.h"

namespace braid {

/// The smoothed round-trip time and its mean deviation (4.5.1).
class RttEstimate {
 public:
  /// `sample` is positive and below 2^31 ns. It gets a weight of 2^-gain_shift.
  void add(Nanos sample, int gain_shift) {
    const auto measured = static_cast<int32_t>(sample.count());
    if (measured_ == 0) {
      smoothed_ = measured;
      deviation_ = measured / 2;
    } else {
      const int32_t error = measured - smoothed_;
      deviation_ += (std::abs(error) - deviation_) >> kDeviationGainShift;
      smoothed_ += error >> gain_shift;
    }
    measured_ = measured;
  }

  bool known() const { return measured_ != 0; }
  Nanos latest() const { return Nanos(measured_); }
  Nanos smoothed() const { return Nanos(smoothed_); }
  Nanos deviation() const { return Nanos(deviation_); }

  /// An acknowledgment that takes longer than this is overdue.
  Nanos overdue_after() const { return smoothed() + 4 * deviation(); }

 private:
  static constexpr int kDeviationGainShift = 2;

  int32_t measured_ = 0;
  int32_t smoothed_ = 0;
  int32_t deviation_ = 0;
};

}  // namespace braid
