// The variables with which job scripts written for RDMA NICs stop NCCL or UCX from working on
// Braid. Those libraries fail without naming the variable, so the shim names it. The shim does, and
// not `braid run`, because a script or NCCL's own configuration file may set one later.
#pragma once

#include <infiniband/verbs.h>

#include <span>

namespace braid::shim {

/// Prints a line for each variable that rules out all of `devices`, or is unsafe on them, once in a
/// process.
void explain_job_variables(std::span<ibv_device* const> devices);

/// Whether this change connects one of NCCL's QPs for which the peer has made none. If so, it
/// prints the cause.
bool explain_missing_peer_qp(const ibv_qp_attr& attributes, int mask);

/// Whether NCCL may poll flags inside the payloads that arrive in an MR with this access, which is
/// then safe only if the daemon maps it. NCCL's data buffers, and none of its others, have relaxed
/// ordering and allow both reads and writes.
bool needs_whole_words(unsigned access);

}  // namespace braid::shim
