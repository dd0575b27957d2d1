#include "perf/sweep/results/notes.h"

#include <algorithm>

#include "drivers/os/format.h"

namespace braid::sweep {
namespace {

// Headers take 3% of a link at an MTU of 4096, and 10% at 1024.
constexpr double kShareOfAFullLink = 0.85;

// Each needed retransmission stands for at least one lost packet, unless it overtook a late one.
bool lost_more_than_injected(const Row& row) {
  const Counts counts = row.total().counts;
  return row.point.is_braid() && counts.reordered == 0 &&
         counts.needed_retransmits > counts.dropped + counts.overflows;
}

}  // namespace

std::vector<std::string> notes_on_results(const std::vector<Row>& rows, double precision) {
  std::vector<std::string> notes;
  std::map<Verdict, size_t> counts;
  for (const Row& row : rows) {
    if (row.failure)
      notes.push_back(format("For {}: {}.", describe(row.point), row.failure->failure));
    if (const std::optional<Verdict> verdict = row.verdict(precision)) ++counts[*verdict];
  }
  const auto add = [&](Verdict verdict, const std::string& meaning) {
    if (!counts.contains(verdict)) return;
    notes.push_back(format("At {} of {} points, {}", counts[verdict], rows.size(), meaning));
  };
  add(Verdict::kNoTraffic,
      "Braid carried no bytes, so the faults cannot have touched the job. Put `braid run --` "
      "before "
      "each rank, or `braid lab exec NODE --` in a lab.");
  add(Verdict::kNoise,
      "the result is noise: it varied too much from turn to turn, or was faster with loss than "
      "without. Try a quieter machine, or a longer --budget.");
  add(Verdict::kRough, format("the result is rough: its interval is wider than {:g}% of lossless "
                              "on each side.",
                              precision));
  add(Verdict::kTooFew,
      format("there is no interval, which needs {} repeats.", Estimate::kFewestForInterval));
  return notes;
}

std::vector<std::string> notes_on_path(const std::vector<Row>& rows, uint32_t planes) {
  std::vector<std::string> notes;
  if (std::ranges::any_of(rows, lost_more_than_injected)) {
    notes.emplace_back(
        "The path lost packets of its own: more were resent of need than were dropped here.");
  }
  for (const Row& row : rows) {
    if (row.point.loss_percent > 0 || row.point.is_job()) continue;
    const auto goodput = row.estimate([](const Sample& sample) { return sample.gbps(); });
    if (!goodput || goodput->median >= kShareOfAFullLink * row.point.rate_gbps * planes) continue;
    notes.push_back(format("For {}: the link is not the bottleneck, since goodput was {:.3g} Gb/s.",
                           describe(row.point), goodput->median));
  }
  return notes;
}

}  // namespace braid::sweep
