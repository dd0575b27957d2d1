// The refusals that several of rdma_cm's calls share.
#pragma once

#include "drivers/shim/common/refusal.h"
#include "drivers/shim/common/support.h"

namespace braid::shim::cm {

/// This library's calls return 0, or -1 with errno set.
inline int status(int error) { return error != 0 ? minus_one_with(error) : 0; }

/// `refuse`, for a call that finds that its daemon has stopped. It returns ENODEV.
int refuse_without_daemon();

/// The same for a call that needs the id's device before it has one. It returns EINVAL.
int refuse_without_device(const char* call);

/// The same for a call in the child of a fork. It returns EBADF.
int refuse_inherited();

}  // namespace braid::shim::cm
