// What the kernel says of this process's mappings.
#pragma once

#include <array>
#include <climits>
#include <cstdint>
#include <optional>

#include "drivers/shim/verbs/mr/file_id.h"

namespace braid::shim {

/// A shared mapping, as one line of /proc/self/maps has it.
struct SharedArea {
  /// Where the file's first byte would be if the mapping reached that far. It may wrap below zero.
  uint64_t origin() const { return start - offset; }

  uint64_t start;
  uint64_t end;
  uint64_t offset;  // Of `start` in the file.
  FileId file;
  std::array<char, PATH_MAX> path;
};

/// The first area of the range, if all of the range is one shared mapping. The range's first page
/// must be present. Since Linux 6.11, the cost does not depend on the process's other mappings.
std::optional<SharedArea> find_shared_area(uint64_t address, uint64_t length);

}  // namespace braid::shim
