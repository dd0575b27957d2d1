// Finds the program's own descriptor for a file. Linux has no call for that, and a scan of
// /proc/self/fd costs a system call for each descriptor, so scans are remembered and kept rare.
// Any thread may call.
#pragma once

#include "drivers/shim/verbs/mr/memory_map.h"

namespace braid::shim {

/// A descriptor for the file, or -1. It scans only if the file is neither where it was last seen
/// nor among the descriptors opened last. It may miss a descriptor: after a scan that finds
/// nothing, that file is never scanned for again, and other scans are skipped for a while.
int find_descriptor(FileId file);

/// Whether the process has a descriptor other than `fd` for the file of `fd`. It always scans,
/// and find_descriptor then knows of that other descriptor.
bool has_other_descriptor(int fd);

}  // namespace braid::shim
