#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <string>
#include <vector>

#include "perf/sweep/results/statistics.h"
#include "perf/sweep/trial.h"

namespace braid::sweep {

/// A point, and its repeats so far.
struct Row {
  /// A median of the repeats that happened to succeed would flatter the point, so a failure leaves
  /// no samples.
  void add(Sample sample);

  Outcome outcome() const { return failure ? failure->outcome : Outcome::kMeasured; }
  bool was_tried() const { return failure || !samples.empty(); }

  /// Of the repeats that have that figure.
  std::optional<Estimate> estimate(
      absl::FunctionRef<std::optional<double>(const Sample&)> figure) const;

  /// In percent. Each repeat is set against the lossless trial that ran next to it.
  std::optional<Estimate> share_of_lossless() const;

  /// Of that share, or else of the speed itself. Nullopt with no samples.
  std::optional<Verdict> verdict(double precision) const;
  bool needs_repeats(double precision) const;

  /// All repeats as one, or the one that failed.
  Sample total() const;

  Point point;
  std::vector<Sample> samples;
  std::optional<Sample> failure;
};

/// The row that differs from `row` only in having no loss, or null.
const Row* find_lossless(const std::vector<Row>& rows, const Row& row);

/// Such as "braid write, 1 MiB, 2% loss", leaving out what is at its default.
std::string describe(const Point& point);

/// As the table and the files give them.
const char* name_of(Outcome outcome);
const char* name_of(Verdict verdict);

std::string format_size(uint32_t bytes);

}  // namespace braid::sweep
