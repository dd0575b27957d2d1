#include "perf/sweep/schedule.h"

#include <algorithm>
#include <map>

namespace braid::sweep {

Schedule::Schedule(std::vector<Row>& rows, const Effort& effort, bool host_drifts)
    : rows_(rows), effort_(effort), host_drifts_(host_drifts) {}

bool Schedule::needs_repeat(const Row& row) const {
  return !row.failure && (!effort_.budget || row.needs_repeats(effort_.precision));
}

void Schedule::plan_round() {
  turns_.clear();
  taken_ = 0;
  if (round_ == effort_.most_repeats) return;

  // The rows that need a turn, by the row that they are compared with, which may be themselves.
  std::map<size_t, std::vector<size_t>> curves;
  for (size_t index = 0; index < rows_.size(); ++index) {
    if (!needs_repeat(rows_[index])) continue;
    const Row* lossless = find_lossless(rows_, rows_[index]);
    const size_t base = lossless != nullptr && !lossless->failure ? lossless - rows_.data() : index;
    std::vector<size_t>& lossy = curves[base];
    if (index != base) lossy.push_back(index);
  }
  for (const auto& [base, lossy] : curves) plan_curve(base, lossy);
  if (!turns_.empty() && ++round_ % 2 == 0) std::ranges::reverse(turns_);
}

// Each lossless turn L has a neighbour on either side: "a L b, c L d", or "L a, b L c".
void Schedule::plan_curve(size_t lossless, const std::vector<size_t>& lossy) {
  size_t set = turns_.size();
  size_t at = 0;
  if (host_drifts_ && !lossy.empty() && lossy.size() % 2 == 0) turns_.push_back({lossy[at++], set});
  turns_.push_back({lossless, set});
  while (at < lossy.size()) {
    turns_.push_back({lossy[at++], set});
    if (!host_drifts_ || at == lossy.size()) continue;
    set = turns_.size();
    turns_.push_back({lossy[at++], set});
    turns_.push_back({lossless, set, true});
  }
}

std::optional<Schedule::Turn> Schedule::next(Nanos elapsed) {
  for (;;) {
    if (taken_ == turns_.size()) plan_round();
    if (turns_.empty()) return std::nullopt;
    if (taken_ == 0 || turns_[taken_].set != turns_[taken_ - 1].set) {
      ran_out_of_time_ =
          round_ > effort_.assured_rounds && effort_.budget && elapsed >= *effort_.budget;
      if (ran_out_of_time_) return std::nullopt;
      lossless_speed_.reset();
      measured_rows_.clear();
    }
    const Turn& turn = turns_[taken_++];
    if (!rows_[turn.row].failure) return turn;
  }
}

void Schedule::record(Sample sample) {
  const Turn& turn = turns_[taken_ - 1];
  Row& row = rows_[turn.row];
  if (sample.outcome != Outcome::kMeasured) return row.add(std::move(sample));
  if (row.point.loss_percent == 0) lossless_speed_ = sample.speed();
  if (!turn.is_reference) {
    row.add(std::move(sample));
    measured_rows_.push_back(turn.row);
  }
  for (const size_t index : measured_rows_) {
    rows_[index].samples.back().lossless_speed = lossless_speed_;
  }
}

Nanos Schedule::time_left(Nanos elapsed) const {
  const double rounds_done =
      round_ - 1 + static_cast<double>(taken_) / static_cast<double>(turns_.size());
  const auto until = [&](uint32_t rounds) {
    return std::chrono::round<Nanos>(elapsed * (rounds / rounds_done - 1));
  };
  const Nanos to_the_last = until(effort_.most_repeats);
  if (!effort_.budget) return to_the_last;
  return std::min(to_the_last,
                  std::max({*effort_.budget - elapsed, until(effort_.assured_rounds), 0ns}));
}

}  // namespace braid::sweep
