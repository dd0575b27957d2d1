#include "perf/sweep/rigs/braid_rig.h"

#include <algorithm>

namespace braid::sweep {
namespace {

Command lab_end() { return {end_program(), "verbs", ""}; }

}  // namespace

BraidRig::BraidRig(const Options& options, Cluster& cluster)
    : cluster_(cluster),
      initiator_(cluster.is_lab() ? cluster.start("the initiator", 1, lab_end())
                                  : cluster.start("this host", 0, local_end(options))),
      lab_target_(cluster.is_lab() ? cluster.start("the target", 0, lab_end()) : nullptr),
      target_(lab_target_ ? *lab_target_ : cluster.first_peer()) {
  if (std::ranges::none_of(options.points(), &Point::has_qp_faults)) return;
  // A QP that is never connected finds out whether the faults are allowed.
  const Trial probe{{.operation = "write", .size = 1, .loss_percent = 1}};
  for (Agent* end : {initiator_.get(), &target_}) {
    end->call({{"do", "open"}, {"trial", probe}, {"target", false}});
  }
}

Sample BraidRig::measure(const Trial& trial) {
  // The QPs' own faults come after those of the port, so a lost packet has used the link.
  cluster_.hold({.rate_gbps = trial.point.rate_gbps});
  Pair pair(*initiator_, target_, trial);
  pair.connect();
  return pair.measure();
}

}  // namespace braid::sweep
