#pragma once

#include <cstddef>
#include <cstdint>

namespace braid::shim {

/// What became of the first copies of a list.
struct Copied {
  size_t count = 0;         // These are visible to the program.
  bool failed = false;      // The next one failed, and no later one was made.
  uint32_t good_bytes = 0;  // How many of the failed copy's first bytes were copied.
};

}  // namespace braid::shim
