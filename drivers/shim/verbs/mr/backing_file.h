#pragma once

#include <cstdint>

#include "drivers/os/bare/fd.h"
#include "drivers/shim/verbs/mr/memory_map.h"

namespace braid::shim {

/// The file that a range of this process's memory is a shared mapping of.
struct BackingFile {
  /// The range's first page must be present. `fd` is negative when there is no one such file, or it
  /// cannot be opened.
  static BackingFile of(uint64_t address, uint64_t length, bool writable);

  int fd = -1;
  uint64_t offset = 0;  // Of the range's first byte.
  uint64_t device = 0;
  uint64_t inode = 0;
  Fd opened;  // Empty when `fd` is one of the program's.
};

// Finds the program's own descriptor for a file. Linux has no call for that, and a scan of
// /proc/self/fd costs a system call for each descriptor, so scans are remembered and kept rare.
// Any thread may call.

/// A descriptor for the file, or -1. It scans only if the file is neither where it was last seen
/// nor among the descriptors opened last. It may miss a descriptor: after a scan that finds
/// nothing, that file is never scanned for again, and other scans are skipped for a while.
int find_descriptor(FileId file);

/// Whether the process has a descriptor other than `fd` for the file of `fd`. It always scans,
/// and find_descriptor then knows of that other descriptor.
bool has_other_descriptor(int fd);

}  // namespace braid::shim
