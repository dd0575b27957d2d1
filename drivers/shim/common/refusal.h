// What the shims say on standard error. A refusal is explained once in a process for each cause, so
// that a program which probes for a feature, or retries in a loop, is not drowned in lines.
#pragma once

#include <string_view>

namespace braid::shim {

/// Prints "braid: ..." as one line.
[[gnu::format(printf, 1, 2)]] void complain(const char* format, ...);

/// The same, but only the first time that it is called with this `format`. Returns `error`, which
/// it also leaves in errno.
[[gnu::cold, gnu::format(printf, 2, 3)]] int refuse(int error, const char* format, ...);

/// `refuse`, for a call that could not get a descriptor.
int refuse_for_descriptors(int error);

/// `refuse`, for an mmap of the daemon's memory that has just failed.
int refuse_for_mapping();

/// `refuse`, for a port other than the device's one.
int refuse_port(unsigned port);

/// Prints the sentence, unless one that differs only in its numbers has been printed.
void explain_once(std::string_view why);

}  // namespace braid::shim

/// For a verb that the device does not offer at all. It sets errno to EOPNOTSUPP.
extern "C" void braid_refuse_verb(const char* verb);
