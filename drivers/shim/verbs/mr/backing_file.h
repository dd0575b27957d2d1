#pragma once

#include <cstdint>

#include "drivers/os/bare/fd.h"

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

}  // namespace braid::shim
