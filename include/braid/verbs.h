/* Braid's extensions to the verbs (MetaRoCE 1.0, chapter 10), and per-flow telemetry.
 *
 * Everything here is inline, so a program links with the ordinary -libverbs and still starts on any
 * other device, where these calls answer EOPNOTSUPP. Calls that return an int return 0 or an errno.
 * Later versions add fields only at the end of a structure. */
#ifndef BRAID_VERBS_H
#define BRAID_VERBS_H

#include <errno.h>
#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A `path_mtu` of 8192 bytes, for links that have room for it (10.5). */
#define BRAID_MTU_8192 ((enum ibv_mtu)6)

/* A read that also completes one of the responder's receives, with `imm_data` and the length that
 * was read, once the responder may reuse the buffer (10.7). */
#define BRAID_WR_RDMA_READ_WITH_IMM IBV_WR_DRIVER1
#define BRAID_WC_RECV_RDMA_READ_WITH_IMM IBV_WC_DRIVER1

/* In `send_flags`: on an unordered queue, this request still completes after all earlier ones. */
#define BRAID_SEND_COMPLETION_FENCE (1U << 30)

/* The `vendor_err` of a flushed completion whose packets had all arrived, and which only waited for
 * an earlier one: "complete - flushed" (5.3.3). The last 512 bytes of a write may still be missing.
 */
#define BRAID_VENDOR_ERR_EXECUTED 1U

#define BRAID_MAX_PLANES 16
#define BRAID_MAX_PROFILE_NAME 32

/* A verbs QP number carries the tag in its top byte (10.6.1). */
#define BRAID_TAG_SHIFT 24

enum braid_qp_flags {
  BRAID_QP_UNORDERED_SENDS = 1 << 0,   /* requests complete as they finish */
  BRAID_QP_UNORDERED_RECEIVES = 1 << 1 /* the peer's requests take effect as they arrive */
};

struct braid_qp_options {
  uint32_t flags;                       /* enum braid_qp_flags, for this tag */
  char profile[BRAID_MAX_PROFILE_NAME]; /* for the whole QP; empty leaves the choice as it is */
  uint32_t max_flows; /* for the whole QP: send on no more than these; 0 leaves it as it is */
};

struct braid_plane_info {
  union ibv_gid gid;
  uint32_t gbps;
  uint8_t link_up;
  uint8_t drained;
};

/* Windows are in packets. Times are 0 until they have been measured. */
struct braid_qp_info {
  char profile[BRAID_MAX_PROFILE_NAME];
  uint32_t flow_count; /* flows that have ever been used */
  uint32_t qwnd;
  uint32_t qwnd_max;
  uint32_t in_flight;
  uint32_t target_gbps; /* the receiver's hint, or this host's rate if that is less */
  uint32_t srtt_ns;
  uint32_t min_rtt_ns;
  uint64_t sent_bytes; /* payload, retransmissions included */
  uint64_t received_bytes;
  uint64_t received_packets;     /* data packets, each counted once */
  uint64_t needed_retransmits;   /* of those, the ones that came as a retransmission */
  uint64_t spurious_retransmits; /* retransmissions received whose data had already arrived */
};

/* The four counts are of packets since the QP was connected, and wrap. */
struct braid_flow_info {
  uint32_t plane;
  uint32_t source_port;
  uint32_t fwnd; /* 0 for a flow that is not in use now */
  uint32_t in_flight;
  uint32_t srtt_ns;
  uint32_t mdev_ns;
  uint32_t delivered;
  uint32_t marked; /* delivered with an ECN mark */
  uint32_t retransmitted;
  uint32_t timed_out; /* retransmitted because of a timeout */
};

#define BRAID_MAX_FAULT_BURST 1000
#define BRAID_MAX_FAULT_BURST_NS 1000000000
#define BRAID_MAX_FAULT_DELAY_NS 1000000000

/* Faults for the packets that arrive for one QP, data and acknowledgments alike. */
struct braid_qp_faults {
  double loss;       /* the fraction of them that is dropped, 0 to 1 */
  double mean_burst; /* the mean length of a run of losses; 1 or less for independent losses */
  uint64_t delay_ns;
  uint64_t seed; /* the same seed loses the same packets of a sequence */
  uint64_t
      mean_burst_ns; /* unless 0, a run lasts this long, and `loss` is a fraction of the time */
  double reorder;    /* the fraction that is held back for a random time of up to 100 us */
};

/* Since the QP was first given faults. */
struct braid_fault_counts {
  uint64_t packets;   /* all that arrived */
  uint64_t dropped;   /* as `loss` asked */
  uint64_t bursts;    /* runs of those */
  uint64_t overflows; /* dropped as well, because too many were being delayed */
  uint64_t reordered; /* as `reorder` asked */
};

enum braid_reduce_op { BRAID_REDUCE_SUM = 1, BRAID_REDUCE_MIN, BRAID_REDUCE_MAX };
enum braid_reduce_type { BRAID_FP32, BRAID_BF16, BRAID_FP16, BRAID_INT32 };

/* How the calls below reach the library; not for programs. Each takes its structure's size. */
#define BRAID_DEVICE_PATH "braid"
struct braid_ops {
  size_t size;
  int (*query_plane)(struct ibv_context*, uint32_t, struct braid_plane_info*, size_t);
  int (*set_qp_options)(struct ibv_qp*, const struct braid_qp_options*, size_t);
  int (*query_qp)(struct ibv_qp*, struct braid_qp_info*, size_t);
  int (*query_flow)(struct ibv_qp*, uint32_t, struct braid_flow_info*, size_t);
  int (*post_recv_fenced)(struct ibv_qp*, struct ibv_recv_wr*, struct ibv_recv_wr**);
  int (*set_qp_faults)(struct ibv_qp*, const struct braid_qp_faults*, size_t);
  int (*query_qp_faults)(struct ibv_qp*, struct braid_fault_counts*, size_t);
  void* (*alloc_shared)(size_t);
  int (*free_shared)(void*, size_t);
  int (*reduce_key)(struct ibv_mr*, uint32_t, uint32_t, uint32_t*);
};

static inline int braid_is_supported(const struct ibv_device* device) {
  return strcmp(device->dev_path, BRAID_DEVICE_PATH) == 0;
}

static inline const struct braid_ops* braid_ops_of(struct ibv_context* context) {
  if (!braid_is_supported(context->device)) return NULL;
  return (const struct braid_ops*)verbs_get_ctx(context)->priv;
}

/* Planes are numbered from 0. ENOENT after the last. */
static inline int braid_query_plane(struct ibv_context* context, uint32_t plane,
                                    struct braid_plane_info* info) {
  const struct braid_ops* ops = braid_ops_of(context);
  return ops ? ops->query_plane(context, plane, info, sizeof *info) : EOPNOTSUPP;
}

/* Adds tag 1 to 255 to a QP that is in RESET: one more ordered stream, with its own queues and
 * errors, over the same flows. The peer adds the same tag. State changes made on `qp` move all of
 * its tags. Returns NULL and sets errno when it fails. */
static inline struct ibv_qp* braid_create_tag(struct ibv_qp* qp, uint8_t tag,
                                              struct ibv_qp_init_attr* init) {
  struct ibv_qp_init_attr_ex attributes;
  struct ibv_qp* created;
  if (!braid_is_supported(qp->context->device)) {
    errno = EOPNOTSUPP;
    return NULL;
  }
  memset(&attributes, 0, sizeof attributes);
  memcpy(&attributes, init, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS;
  attributes.pd = qp->pd;
  attributes.create_flags = IBV_QP_CREATE_SOURCE_QPN;
  attributes.source_qpn = (uint32_t)tag << BRAID_TAG_SHIFT | (qp->qp_num & 0xffffff);
  created = ibv_create_qp_ex(qp->context, &attributes);
  if (created) init->cap = attributes.cap;
  return created;
}

/* In INIT: reach the peer at `peer` from one of this device's planes (10.8). A QP that is given no
 * path gets one on every plane, from the GID of its move to RTR and the daemon's configuration. */
static inline int braid_add_path(struct ibv_qp* qp, uint8_t plane, const union ibv_gid* peer) {
  struct ibv_qp_attr attributes;
  if (!braid_is_supported(qp->context->device)) return EOPNOTSUPP;
  memset(&attributes, 0, sizeof attributes);
  attributes.ah_attr.is_global = 1;
  attributes.ah_attr.port_num = 1;
  attributes.ah_attr.grh.sgid_index = plane;
  attributes.ah_attr.grh.dgid = *peer;
  return ibv_modify_qp(qp, &attributes, IBV_QP_AV);
}

/* In RESET or INIT. ENOENT when the daemon has no such profile. */
static inline int braid_set_qp_options(struct ibv_qp* qp, const struct braid_qp_options* options) {
  const struct braid_ops* ops = braid_ops_of(qp->context);
  return ops ? ops->set_qp_options(qp, options, sizeof *options) : EOPNOTSUPP;
}

/* ENOTCONN before RTR. */
static inline int braid_query_qp(struct ibv_qp* qp, struct braid_qp_info* info) {
  const struct braid_ops* ops = braid_ops_of(qp->context);
  return ops ? ops->query_qp(qp, info, sizeof *info) : EOPNOTSUPP;
}

/* Flows are numbered from 0. ENOENT after the last. */
static inline int braid_query_flow(struct ibv_qp* qp, uint32_t flow, struct braid_flow_info* info) {
  const struct braid_ops* ops = braid_ops_of(qp->context);
  return ops ? ops->query_flow(qp, flow, info, sizeof *info) : EOPNOTSUPP;
}

/* ibv_post_recv, but on an unordered queue these receives still complete after all earlier ones. */
static inline int braid_post_recv_fenced(struct ibv_qp* qp, struct ibv_recv_wr* wr,
                                         struct ibv_recv_wr** bad_wr) {
  const struct braid_ops* ops = braid_ops_of(qp->context);
  if (ops) return ops->post_recv_fenced(qp, wr, bad_wr);
  *bad_wr = wr;
  return EOPNOTSUPP;
}

/* In any state. The faults touch no other QP, and end with this one. EPERM unless the daemon has
 * `allow_faults` and the caller is root or the daemon's user. */
static inline int braid_set_qp_faults(struct ibv_qp* qp, const struct braid_qp_faults* faults) {
  const struct braid_ops* ops = braid_ops_of(qp->context);
  if (!ops || ops->size <= offsetof(struct braid_ops, set_qp_faults)) return EOPNOTSUPP;
  return ops->set_qp_faults(qp, faults, sizeof *faults);
}

/* ENOENT for a QP that was never given faults. */
static inline int braid_query_qp_faults(struct ibv_qp* qp, struct braid_fault_counts* counts) {
  const struct braid_ops* ops = braid_ops_of(qp->context);
  if (!ops || ops->size <= offsetof(struct braid_ops, query_qp_faults)) return EOPNOTSUPP;
  return ops->query_qp_faults(qp, counts, sizeof *counts);
}

/* Zeroed, page-aligned memory that the daemon maps once it is registered, and so reaches with no
 * system call. It holds a file descriptor until it is freed, and a child of fork shares it. Returns
 * NULL and sets errno when it fails. */
static inline void* braid_alloc_shared(struct ibv_context* context, size_t bytes) {
  const struct braid_ops* ops = braid_ops_of(context);
  if (ops && ops->size > offsetof(struct braid_ops, alloc_shared)) return ops->alloc_shared(bytes);
  errno = EOPNOTSUPP;
  return NULL;
}

/* Takes what braid_alloc_shared returned, and the size that it was given. */
static inline int braid_free_shared(struct ibv_context* context, void* memory, size_t bytes) {
  const struct braid_ops* ops = braid_ops_of(context);
  if (!ops || ops->size <= offsetof(struct braid_ops, free_shared)) return EOPNOTSUPP;
  return ops->free_shared(memory, bytes);
}

/* Gives a region that has IBV_ACCESS_LOCAL_WRITE one more rkey. An RDMA write to that key, with or
 * without an immediate, combines its elements with those in memory, each exactly once. It must be
 * whole, aligned elements. The key allows nothing else, and lasts until the region is deregistered
 * or registered anew. */
static inline int braid_reduce_key(struct ibv_mr* mr, enum braid_reduce_op op,
                                   enum braid_reduce_type type, uint32_t* rkey) {
  const struct braid_ops* ops = braid_ops_of(mr->context);
  if (!ops || ops->size <= offsetof(struct braid_ops, reduce_key)) return EOPNOTSUPP;
  return ops->reduce_key(mr, op, type, rkey);
}

#ifdef __cplusplus
}
#endif

#endif
