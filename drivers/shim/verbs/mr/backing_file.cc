#include "drivers/shim/verbs/mr/backing_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <string_view>

#include "drivers/shim/common/preload_interface.h"
#include "drivers/shim/common/support.h"

namespace braid::shim {
namespace {

/// One of the program's own descriptors for the area's file, or -1.
int descriptor_for(const SharedArea& area) {
  if (braid_preload_descriptor_hint != nullptr) {
    const int hinted = braid_preload_descriptor_hint(area.origin());
    if (FileId::of(hinted) == area.file) return hinted;
  }
  // The kernel makes the files of anonymous and System V memory, and gives out no descriptor.
  const std::string_view path = area.path.data();
  if (path.starts_with("/dev/zero ") || path.starts_with("/SYSV")) return -1;
  return find_descriptor(area.file);
}

// It checks the file before opening it, since opening a device can have effects.
Fd reopen(const SharedArea& area, const char* path, bool writable) {
  struct stat file{};
  if (stat(path, &file) != 0 || FileId::of(file) != area.file) return {};
  Fd fd(open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC | O_NONBLOCK));
  return FileId::of(fd.get()) == area.file ? std::move(fd) : Fd();
}

Fd reopen(const SharedArea& area, bool writable) {
  if (Fd named = reopen(area, area.path.data(), writable)) return named;
  // The file has no name, and only a privileged process may open it this way.
  std::array<char, 64> link{};
  snprintf(link.data(), link.size(), "/proc/self/map_files/%" PRIx64 "-%" PRIx64, area.start,
           area.end);
  return reopen(area, link.data(), writable);
}

/// Whether closing any descriptor for the file might drop a record lock of this process's. Only
/// F_OFD_GETLK reports a process's own locks, and it reports one lock, which may hide others.
bool may_hold_lock(int fd) {
  struct flock whole_file{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  return fcntl(fd, F_OFD_GETLK, &whole_file) == 0 && whole_file.l_type != F_UNLCK;
}

}  // namespace

BackingFile BackingFile::of(uint64_t address, uint64_t length, bool writable) {
  const NoCancellation no_cancellation;
  const std::optional<SharedArea> area =
      length > 0 ? find_shared_area(address, length) : std::nullopt;
  if (!area) return {};

  // The program's own descriptor is preferred: closing any other would drop the program's locks on
  // the file.
  BackingFile file{descriptor_for(*area), address - area->origin(), area->file.device,
                   area->file.inode};
  if (file.fd >= 0) return file;
  file.opened = reopen(*area, writable);
  file.fd = file.opened.get();
  // For the same reason, the new descriptor is left open if the program has meanwhile opened and
  // locked the file.
  if (file.opened && may_hold_lock(file.fd) && has_other_descriptor(file.fd)) file.opened.release();
  return file;
}

}  // namespace braid::shim
