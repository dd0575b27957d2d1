/* Programmable congestion control (MetaRoCE 1.0, section 6.2).
 *
 * The baseline algorithm always reacts to each acknowledgment. An algorithm written against this
 * interface runs about once a round trip for each active QP, reads what happened since its last
 * run, and tunes the baseline's parameters or sets the windows outright. It runs on the worker's
 * thread, so it must not block or allocate.
 *
 * Windows are in packets, times in nanoseconds and rates in Gb/s. Later versions add fields only
 * at the end of these structures. */
#ifndef BRAID_CONGESTION_H
#define BRAID_CONGESTION_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BRAID_CC_VERSION 1
#define BRAID_CC_STATE_BYTES 32
#define BRAID_CC_COUNTERS 64

/* Packets counted since they were last read. */
struct braid_cc_events {
  uint32_t delivered;
  uint32_t marked; /* delivered with an ECN mark */
  uint32_t retransmitted;
  uint32_t timed_out; /* retransmitted because of a timeout */
};

/* They start as the profile gives them, and keep what the algorithm writes. */
struct braid_cc_parameters {
  float epsilon;         /* window gained in a round trip without congestion; 0 disables */
  float beta;            /* window lost for each marked packet; 0 disables */
  float lambda;          /* window lost for each lost packet; 0 disables */
  float gamma;           /* QWND_max = gamma * target rate * (RTT + omega) */
  uint32_t omega_ns;     /* see gamma */
  float rate_limit_gbps; /* paces data, resent or new; 0 disables */
};

struct braid_cc_flow {
  uint32_t fwnd; /* 0 for an inactive flow */
  uint32_t in_flight;
  uint32_t srtt_ns;
  uint32_t mdev_ns;
  struct braid_cc_events events;
};

struct braid_cc_qp {
  /* Inputs. */
  uint64_t now_ns;
  uint64_t last_evaluation_ns; /* 0 the first time */
  uint32_t mtu;
  uint32_t qwnd_max;
  uint32_t in_flight;
  uint32_t target_gbps; /* the receiver's hint, or this host's capacity if that is less */
  uint32_t link_gbps;   /* this host's capacity */
  uint32_t min_rtt_ns;  /* over the life of the QP */
  uint32_t srtt_ns;
  uint32_t mdev_ns;
  uint32_t flow_count; /* flows 0 to flow_count - 1 can be read */
  uint64_t backlog;    /* packets that have yet to be sent for the first time */
  struct braid_cc_events events;
  const struct braid_cc_parameters* profile; /* the parameters as configured */

  /* Inputs that the algorithm may change. A new `qwnd` is shared among the flows, so that it stays
   * the sum of their windows. */
  uint32_t qwnd;
  struct braid_cc_parameters* parameters;

  void* state;        /* BRAID_CC_STATE_BYTES for this QP, aligned to 8, zero at first */
  uint64_t* counters; /* BRAID_CC_COUNTERS for the device, shown by `braid status --json` */

  /* Reading a flow clears its events. Setting its window changes `qwnd` by the same amount. */
  void (*read_flow)(struct braid_cc_qp* qp, uint32_t flow, struct braid_cc_flow* out);
  void (*set_fwnd)(struct braid_cc_qp* qp, uint32_t flow, uint32_t fwnd);
  void* engine; /* for those two functions */
};

/* A profile's `algorithm` may be the path of a shared library, which defines one of these under
 * this name. */
#define BRAID_CC_SYMBOL "braid_congestion_control"

struct braid_cc_algorithm {
  uint32_t version; /* BRAID_CC_VERSION */
  const char* name;
  void (*evaluate)(struct braid_cc_qp* qp);
};

#ifdef __cplusplus
}
#endif

#endif
