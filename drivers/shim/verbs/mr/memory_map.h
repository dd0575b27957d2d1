// What the kernel says of this process's mappings.
#pragma once

#include <sys/stat.h>

#include <array>
#include <climits>
#include <compare>
#include <cstdint>
#include <optional>

namespace braid::shim {

/// Names a regular file, whichever path or descriptor leads to it.
struct FileId {
  /// Nullopt for any other kind of file.
  static std::optional<FileId> of(const struct stat& file) {
    if (!S_ISREG(file.st_mode)) return std::nullopt;
    return FileId{file.st_dev, file.st_ino};
  }

  /// Nullopt too if the descriptor is not open.
  static std::optional<FileId> of(int fd) {
    struct stat file{};
    return fd >= 0 && fstat(fd, &file) == 0 ? of(file) : std::nullopt;
  }

  auto operator<=>(const FileId&) const = default;

  uint64_t device;
  uint64_t inode;
};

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
