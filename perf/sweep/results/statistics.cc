#include "perf/sweep/results/statistics.h"

#include <algorithm>
#include <cmath>

namespace braid::sweep {
namespace {

constexpr double kChanceInEachTail = 0.025;
constexpr double kChanceInEachWideTail = 0.001;

// An interval that reaches 100% and is wider than this on each side cannot tell a large cost of
// loss from none.
constexpr double kWidestUsefulHalf = 10;

/// The rank, from 1, of an interval's lower end among `count` values; 0 if there is no interval.
/// The number of values below the true median is binomial. 2^-count must not underflow, and does
/// not at the most repeats.
size_t lowest_rank(size_t count, double chance_in_each_tail) {
  size_t rank = 0;
  double exactly = std::pow(0.5, count);  // The chance that just `rank` values are below.
  double at_most = exactly;
  while (at_most <= chance_in_each_tail) {
    exactly *= static_cast<double>(count - rank) / static_cast<double>(rank + 1);
    at_most += exactly;
    ++rank;
  }
  return rank;
}

std::optional<Estimate::Interval> interval_of(const std::vector<double>& sorted,
                                              double chance_in_each_tail) {
  const size_t rank = lowest_rank(sorted.size(), chance_in_each_tail);
  if (rank == 0) return std::nullopt;
  return Estimate::Interval{sorted[rank - 1], sorted[sorted.size() - rank]};
}

bool is_within(Estimate::Interval interval, double median, double precision) {
  return std::max(interval.high - median, median - interval.low) <= precision;
}

}  // namespace

std::optional<Estimate> Estimate::of(std::vector<double> values) {
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  const size_t count = values.size();
  return Estimate{(values[(count - 1) / 2] + values[count / 2]) / 2, values.front(), values.back(),
                  interval_of(values, kChanceInEachTail),
                  interval_of(values, kChanceInEachWideTail)};
}

Verdict judge(const Estimate& percent, double precision) {
  const auto [low, high] = percent.interval.value_or(Estimate::Interval{percent.min, percent.max});
  const double half_width = (high - low) / 2;
  const bool is_faster_with_loss = percent.median > 100 + precision;
  const bool hides_the_effect = high >= 100 && half_width > std::max(kWidestUsefulHalf, precision);
  if (is_faster_with_loss || hides_the_effect) return Verdict::kNoise;
  if (!percent.interval) return Verdict::kTooFew;
  return is_within({low, high}, percent.median, precision) ? Verdict::kTight : Verdict::kRough;
}

bool is_settled(const Estimate& percent, double precision) {
  return judge(percent, precision) == Verdict::kTight && percent.wide_interval &&
         is_within(*percent.wide_interval, percent.median, precision);
}

}  // namespace braid::sweep
