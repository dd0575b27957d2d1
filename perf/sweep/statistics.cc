#include "perf/sweep/statistics.h"

#include <algorithm>
#include <cmath>

namespace braid::sweep {
namespace {

constexpr double kChanceInEachTail = 0.025;

// An interval that reaches 100% and is wider than this on each side cannot tell a large cost of
// loss from none.
constexpr double kWidestUsefulHalf = 10;

/// The rank, from 1, of an interval's lower end among `count` values; 0 if there is no interval.
/// The number of values below the true median is binomial. 2^-count must not underflow, and does
/// not at the most repeats.
size_t lowest_rank(size_t count) {
  size_t rank = 0;
  double exactly = std::pow(0.5, count);  // The chance that just `rank` values are below.
  double at_most = exactly;
  while (at_most <= kChanceInEachTail) {
    exactly *= static_cast<double>(count - rank) / static_cast<double>(rank + 1);
    at_most += exactly;
    ++rank;
  }
  return rank;
}

}  // namespace

std::optional<Estimate> Estimate::of(std::vector<double> values) {
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  const size_t count = values.size();
  Estimate estimate{(values[(count - 1) / 2] + values[count / 2]) / 2, values.front(),
                    values.back()};
  if (const size_t rank = lowest_rank(count)) {
    estimate.interval = {values[rank - 1], values[count - rank]};
  }
  return estimate;
}

Verdict judge(const Estimate& percent, double precision) {
  const auto [low, high] = percent.interval.value_or(Estimate::Interval{percent.min, percent.max});
  const double half_width = (high - low) / 2;
  const bool is_faster_with_loss = percent.median > 100 + precision;
  const bool hides_the_effect = high >= 100 && half_width > std::max(kWidestUsefulHalf, precision);
  if (is_faster_with_loss || hides_the_effect) return Verdict::kNoise;
  if (!percent.interval) return Verdict::kTooFew;
  return half_width <= precision ? Verdict::kTight : Verdict::kRough;
}

}  // namespace braid::sweep
