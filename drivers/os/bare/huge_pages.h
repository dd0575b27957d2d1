#pragma once

#include <sys/mman.h>

#include "transport/base/bytes.h"

namespace braid {

/// Moves memory that is used for every packet to huge pages, as far as the kernel will, and returns
/// whether it did. MADV_COLLAPSE (Linux 6.1) also works on shared memory, which gets no huge pages
/// by default.
inline bool use_huge_pages(MutableBytes memory) {
  constexpr int kCollapse = 25;
  madvise(memory.data(), memory.size(), MADV_POPULATE_WRITE);
  return madvise(memory.data(), memory.size(), kCollapse) == 0;
}

}  // namespace braid
