// An errno does not say which argument or limit was the cause, so each refusal also prints a line.
#pragma once

#include "drivers/verbs/daemon.h"
#include "drivers/verbs/support.h"

namespace braid::shim::cm {

/// This library's calls return 0, or -1 with errno set.
inline int status(int error) { return error != 0 ? minus_one_with(error) : 0; }

/// Prints the cause and what to do, and returns `error`.
[[gnu::format(printf, 2, 3)]] int refuse(int error, const char* format, ...);

/// The same for a call that finds that its daemon has stopped. It returns ENODEV, and prints once
/// in a process, since every id is affected.
int refuse_without_daemon();

/// The same for a call that needs the id's device before it has one. It returns EINVAL.
int refuse_without_device(const char* call);

/// The same for a call in the child of a fork. It returns EBADF.
int refuse_inherited();

}  // namespace braid::shim::cm
