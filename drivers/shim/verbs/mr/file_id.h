#pragma once

#include <sys/stat.h>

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

}  // namespace braid::shim
