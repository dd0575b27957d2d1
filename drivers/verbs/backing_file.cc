#include "drivers/verbs/backing_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <array>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <optional>

#include "drivers/verbs/support.h"

namespace braid::shim {
namespace {

/// A line of /proc/self/maps.
struct Area {
  bool is_file(const struct stat& file) const {
    return S_ISREG(file.st_mode) && file.st_dev == device && file.st_ino == inode;
  }

  /// The kernel splits a mapping wherever its protection or advice changes.
  bool continues(const Area& first) const {
    return device == first.device && inode == first.inode &&
           start - offset == first.start - first.offset;
  }

  uint64_t start;
  uint64_t end;
  uint64_t offset;
  dev_t device;
  uint64_t inode;
  bool shared;
  std::array<char, PATH_MAX> path;
};

// Most memory is private, and this says so far sooner than the list of mappings would.
bool may_be_shared(uint64_t address) {
  constexpr uint64_t kFileOrShared = uint64_t{1} << 61;
  const Fd pages(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  uint64_t entry = kFileOrShared;
  const auto position = static_cast<off_t>(address / getpagesize() * sizeof entry);
  return pread(pages.get(), &entry, sizeof entry, position) < 0 || (entry & kFileOrShared) != 0;
}

bool read_area(FILE* maps, Area& area) {
  static_assert(PATH_MAX == 4096);
  std::array<char, 5> permissions{};
  unsigned major = 0;
  unsigned minor = 0;
  if (fscanf(maps, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 "%*[ ]", &area.start,
             &area.end, permissions.data(), &area.offset, &major, &minor, &area.inode) != 7) {
    return false;
  }
  if (fscanf(maps, "%4095[^\n]", area.path.data()) != 1) area.path[0] = 0;
  area.device = makedev(major, minor);
  area.shared = permissions[3] == 's';
  return true;
}

/// The first area of the range, if all of it is one shared mapping.
std::optional<Area> find_area(uint64_t address, uint64_t length) {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(fopen("/proc/self/maps", "re"), fclose);
  std::optional<Area> first;
  for (Area area; maps != nullptr && read_area(maps.get(), area);) {
    if (area.end <= address) continue;
    if (!first) first = area;
    if (!area.shared || !area.continues(*first)) break;
    if (area.end >= address + length) return first;
  }
  return std::nullopt;
}

int find_descriptor(const Area& area) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir("/proc/self/fd"), closedir);
  while (const dirent* entry = listing != nullptr ? readdir(listing.get()) : nullptr) {
    const auto fd = static_cast<int>(strtol(entry->d_name, nullptr, 10));
    if (struct stat file; fstat(fd, &file) == 0 && area.is_file(file)) return fd;
  }
  return -1;
}

// Looked at first, since opening a device can have effects.
Fd reopen(const Area& area, const char* path, bool writable) {
  struct stat file{};
  if (stat(path, &file) != 0 || !area.is_file(file)) return {};
  Fd fd(open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK));
  return fstat(fd.get(), &file) == 0 && area.is_file(file) ? std::move(fd) : Fd();
}

}  // namespace

BackingFile BackingFile::of(uint64_t address, uint64_t length, bool writable) {
  const NoCancellation no_cancellation;
  const std::optional<Area> area =
      length > 0 && may_be_shared(address) ? find_area(address, length) : std::nullopt;
  if (!area) return {};

  // The program's own comes first: closing another would drop the locks that it holds on the file.
  BackingFile file{find_descriptor(*area), area->offset + (address - area->start), area->device,
                   area->inode};
  if (file.fd >= 0) return file;
  file.opened = reopen(*area, area->path.data(), writable);
  if (!file.opened) {  // It has no name, and only a privileged process may open it this way.
    std::array<char, 64> link{};
    snprintf(link.data(), link.size(), "/proc/self/map_files/%" PRIx64 "-%" PRIx64, area->start,
             area->end);
    file.opened = reopen(*area, link.data(), writable);
  }
  file.fd = file.opened.get();
  return file;
}

}  // namespace braid::shim
