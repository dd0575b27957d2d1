#pragma once

#include <optional>
#include <vector>

namespace braid::sweep {

/// What repeated measurements say of their median.
struct Estimate {
  /// With fewer values, even their whole range holds the median less than 95% of the time.
  static constexpr size_t kFewestForInterval = 6;
  static constexpr size_t kFewestToSettle = 10;

  struct Interval {
    double low;
    double high;
  };

  /// Leaves out the values that are not finite. Nullopt if none is left.
  static std::optional<Estimate> of(std::vector<double> values);

  double median;
  double min;
  double max;

  /// A 95% interval for the median. Its ends are two of the values, chosen by rank as in the sign
  /// test, so it assumes no distribution. A host whose speed switches between two levels gives
  /// nothing like a normal one.
  std::optional<Interval> interval;

  /// The same at 99.8%, which takes kFewestToSettle values.
  std::optional<Interval> wide_interval;
};

/// How far a point's figures can be trusted.
enum class Verdict {
  kTight,      // The interval is as narrow as was asked.
  kRough,      // It is wider.
  kTooFew,     // There is no interval yet.
  kNoise,      // The figures say more about the host than about the faults.
  kNoTraffic,  // The job sent nothing through Braid.
};

/// Judges figures that are percentages of a lossless speed. A tight interval reaches no further
/// than `precision` from the median.
Verdict judge(const Estimate& percent, double precision);

/// Whether repeating may stop. That takes the wide interval: one who looks after every repeat would
/// sooner or later find the 95% interval tight by chance, and away from the true median.
bool is_settled(const Estimate& percent, double precision);

}  // namespace braid::sweep
