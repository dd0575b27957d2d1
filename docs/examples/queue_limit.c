/* A congestion-control algorithm: give up an eighth of the window in each round trip that has spent
 * longer in queues than on the path.
 *
 *   cc -shared -fPIC queue_limit.c -o libqueue_limit.so
 *   profiles: [{name: default, algorithm: ./libqueue_limit.so}] */

#include <braid/congestion.h>

/* In `algorithm_counters` of `braid status --json`. All of a device's algorithms share them. */
enum { kRounds = 8, kReductions };

static void evaluate(struct braid_cc_qp* qp) {
  ++qp->counters[kRounds];
  if (qp->srtt_ns <= 2 * (uint64_t)qp->min_rtt_ns + qp->profile->omega_ns) return;
  qp->qwnd -= qp->qwnd / 8;
  ++qp->counters[kReductions];
}

const struct braid_cc_algorithm braid_congestion_control = {BRAID_CC_VERSION, "queue-limit",
                                                            evaluate};
