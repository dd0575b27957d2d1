#pragma once

#include <optional>
#include <vector>

#include "perf/sweep/results/results.h"

namespace braid::sweep {

/// When a point has been repeated enough.
struct Effort {
  static constexpr uint32_t kMaxRepeats = 1000;

  uint32_t most_repeats = kMaxRepeats;
  uint32_t assured_rounds = 1;  // These are finished whatever the budget.
  std::optional<Nanos> budget;  // Without one, every point has `most_repeats`, even if it is tight.
  double precision = 2;         // The half-width of a tight interval, in percent of lossless.
};

/// Chooses which point is measured next, and files the results in the rows.
///
/// A sweep goes in rounds. In each, every point that needs another repeat has one turn, next to a
/// turn of its lossless point, and the next round goes in the opposite order. A host's speed can
/// change from one second to the next, so only neighbouring turns are compared.
class Schedule {
 public:
  struct Turn {
    size_t row;
    size_t set;  // Shared by one lossless turn and the turns that are compared with it.
    bool is_reference = false;  // A further lossless turn of the round, which adds no sample.
  };

  /// `host_drifts` is false in the simulator, where one lossless turn serves a whole round.
  Schedule(std::vector<Row>& rows, const Effort& effort, bool host_drifts);

  /// Nullopt when the sweep is over.
  std::optional<Turn> next(Nanos elapsed);

  /// Takes the result of the turn that `next` gave last.
  void record(Sample sample);

  /// From 1.
  uint32_t round() const { return round_; }
  bool ran_out_of_time() const { return ran_out_of_time_; }

  /// An estimate.
  Nanos time_left(Nanos elapsed) const;

 private:
  bool needs_repeat(const Row& row) const;
  void plan_round();
  void plan_curve(size_t lossless, const std::vector<size_t>& lossy);

  std::vector<Row>& rows_;
  const Effort effort_;
  const bool host_drifts_;
  uint32_t round_ = 0;
  std::vector<Turn> turns_;  // Of this round. Those of a set are consecutive.
  size_t taken_ = 0;         // How many of them `next` has passed.
  bool ran_out_of_time_ = false;

  // Of the set under way.
  std::optional<double> lossless_speed_;
  std::vector<size_t> measured_rows_;
};

}  // namespace braid::sweep
