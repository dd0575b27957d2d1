#pragma once

#include <optional>
#include <string>
#include <vector>

#include "perf/sweep/trial.h"

namespace braid::sweep {

struct Spread {
  /// Nullopt for no values.
  static std::optional<Spread> of(std::vector<double> values);

  double median;
  double min;
  double max;
};

/// A point, and its repeats so far.
struct Row {
  /// A median of the repeats that happened to move would flatter it, so one stall leaves none.
  void mark_stalled() {
    stalled = true;
    samples.clear();
  }

  std::optional<Spread> goodput_gbps() const;

  /// In percent. Each repeat is set against the same repeat of `lossless`, which ran moments apart.
  std::optional<Spread> goodput_against(const Row& lossless) const;

  /// Of the repeats that have enough samples for it.
  std::optional<Spread> latency_us(uint32_t per_mille) const;

  /// All repeats as one.
  Sample total() const;

  Point point;
  std::vector<Sample> samples;
  bool stalled = false;
};

/// The row that differs from `row` only in having no loss, or null.
const Row* find_lossless(const std::vector<Row>& rows, const Row& row);

/// Such as "braid write, 1 MiB, 2% loss", leaving out what is at its default.
std::string describe(const Point& point);

std::string format_size(uint32_t bytes);

}  // namespace braid::sweep
