// Puts a memfd behind each anonymous shared mapping, as it is made. To the kernel the two are the
// same kind of memory, but only a memfd has a descriptor, which ibv_reg_mr finds and hands to the
// daemon. NCCL's staging buffers are believed to be such mappings.

// Otherwise <sys/mman.h> would rename our mmap to mmap64.
#undef _FILE_OFFSET_BITS

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <cstdarg>

#include "drivers/os/bare/fd.h"
#include "drivers/shim/common/preload_interface.h"
#include "drivers/shim/common/support.h"
#include "drivers/shim/preload/held_files.h"
#include "drivers/shim/preload/next.h"

namespace braid::preload {
namespace {

constinit HeldFiles held_files;
constinit DescriptorHints descriptor_hints;
constinit Next<void*(void*, size_t, int, int, int, off_t)> next_mmap("mmap");
constinit Next<int(void*, size_t)> next_munmap("munmap");
constinit Next<void*(void*, size_t, size_t, int, ...)> next_mremap("mremap");

// Looks up the C library's functions now, because dlsym may allocate, and their first use may come
// from inside malloc. Calls that come before this constructor go straight to the kernel.
[[gnu::constructor]] void start() {
  next_mmap.get();
  next_munmap.get();
  next_mremap.get();
  pthread_atfork(nullptr, nullptr, [] {
    if (!held_files.empty()) held_files.after_fork();
  });
}

class KeptErrno {
 public:
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  KeptErrno& operator=(const KeptErrno&) = delete;
  ~KeptErrno() { errno = before_; }

 private:
  const int before_ = errno;
};

/// The arguments of mmap.
struct Request {
  void* map() const {
    if (auto* next = next_mmap.found()) return next(address, bytes, protection, flags, fd, offset);
    return reinterpret_cast<void*>(
        syscall(SYS_mmap, address, bytes, long{protection}, long{flags}, long{fd}, offset));
  }

  /// Replaces the mapping at `place` with one of `file`, or with anonymous memory if `file` is
  /// negative.
  void* map_over(void* place, int file) const {
    const int kept = flags & ~(MAP_ANONYMOUS | MAP_FIXED_NOREPLACE);
    const int kind = file < 0 ? MAP_ANONYMOUS : 0;
    return Request{place, bytes, protection, kept | kind | MAP_FIXED, file, 0}.map();
  }

  /// A shared mapping of /dev/zero is the older way to ask for the same memory.
  bool is_anonymous_and_shared() const {
    if ((flags & MAP_TYPE) != MAP_SHARED) return false;
    if ((flags & MAP_ANONYMOUS) != 0) return true;
    const KeptErrno kept;
    struct stat file{};
    return offset == 0 && fstat(fd, &file) == 0 && S_ISCHR(file.st_mode) &&
           file.st_rdev == makedev(1, 5) && (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR;
  }

  void* address;
  size_t bytes;
  int protection;
  int flags;
  int fd;
  off_t offset;
};

rlim_t limit_of(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

// Duplicates the descriptor to a high number, so that the program keeps the numbers that it would
// have had, and three quarters of its limit. Still higher numbers would make the kernel's table of
// descriptors large, and every fork slow.
Fd renumbered(const Fd& file) {
  constexpr rlim_t kHighestFirstNumber = 3072;
  const rlim_t limit = limit_of(RLIMIT_NOFILE);
  const rlim_t first = std::min(limit - limit / 4, kHighestFirstNumber);
  return Fd(fcntl(file.get(), F_DUPFD_CLOEXEC, static_cast<int>(first)));
}

/// Sizes the memfd to whole pages for `bytes`, and seals it. Returns its size, or zero.
size_t fix_size(const Fd& file, size_t bytes) {
  struct statfs filesystem{};
  if (fstatfs(file.get(), &filesystem) != 0) return 0;
  bytes += -bytes % static_cast<size_t>(filesystem.f_bsize);
  // Beyond that limit, ftruncate would raise SIGXFSZ.
  const bool fixed = bytes <= limit_of(RLIMIT_FSIZE) &&
                     ftruncate(file.get(), static_cast<off_t>(bytes)) == 0 &&
                     fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0;
  return fixed ? bytes : 0;
}

Fd create_memfd(int map_flags) {
  constexpr unsigned kPageSizeBits = unsigned{MAP_HUGE_MASK} << MAP_HUGE_SHIFT;
  const unsigned huge =
      (map_flags & MAP_HUGETLB) != 0 ? MFD_HUGETLB | (map_flags & kPageSizeBits) : 0;
  return renumbered(Fd(memfd_create("braid-anonymous", MFD_CLOEXEC | MFD_ALLOW_SEALING | huge)));
}

/// Replaces the mapping at `place`, which the program has not been given yet, with one of a memfd.
/// If that cannot be done, the memory is what the program asked for.
void* back_with_memfd(void* place, const Request& request) {
  const shim::NoCancellation no_cancellation;
  // Otherwise both mappings would count against RLIMIT_MEMLOCK. Sanitizers disable munlock().
  syscall(SYS_munlock, place, request.bytes);
  Fd file = create_memfd(request.flags);
  struct stat status{};
  const size_t bytes = fstat(file.get(), &status) == 0 ? fix_size(file, request.bytes) : 0;
  if (bytes == 0 || request.map_over(place, file.get()) == MAP_FAILED) {
    if (request.map_over(place, -1) != MAP_FAILED) return place;
    const KeptErrno kept;
    munmap(place, request.bytes);
    return MAP_FAILED;
  }
  descriptor_hints.note(reinterpret_cast<uint64_t>(place), file.get());
  held_files.add({place, bytes}, {file.release(), status.st_dev, status.st_ino});
  return place;
}

// The kernel first maps what was asked for, so that it chooses the address, applies its limits and
// fails just as it would have.
void* map(const Request& request) {
  const bool gets_memfd = request.is_anonymous_and_shared();
  Request first = request;
  if (gets_memfd) first.flags &= ~MAP_POPULATE;
  void* place = first.map();
  if (place == MAP_FAILED) return place;

  const int errno_before = errno;
  held_files.remove({place, request.bytes});
  if (gets_memfd) {
    place = back_with_memfd(place, request);
  } else if ((request.flags & MAP_SHARED) != 0) {
    descriptor_hints.note(reinterpret_cast<uint64_t>(place) - request.offset, request.fd);
  }
  if (place != MAP_FAILED) errno = errno_before;
  return place;
}

bool starts_a_page(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % getpagesize() == 0;
}

// Pages leave the table before they are unmapped, here and in remap(). Afterwards they may already
// be another thread's.
int unmap(void* address, size_t bytes) {
  if (starts_a_page(address)) {
    const KeptErrno kept;
    held_files.remove({address, bytes});
  }
  auto* next = next_munmap.found();
  return next != nullptr ? next(address, bytes)
                         : static_cast<int>(syscall(SYS_munmap, address, bytes));
}

void* remap(void* from, size_t old_bytes, size_t new_bytes, int flags, void* wanted) {
  const std::optional<HeldFile> file =
      starts_a_page(from) ? held_files.take({from, old_bytes}) : std::nullopt;
  auto* next = next_mremap.found();
  void* to = next != nullptr ? next(from, old_bytes, new_bytes, flags, wanted)
                             : reinterpret_cast<void*>(syscall(SYS_mremap, from, old_bytes,
                                                               new_bytes, long{flags}, wanted));
  const KeptErrno kept;
  if (to != MAP_FAILED) {
    file ? held_files.add({to, new_bytes}, *file) : held_files.remove({to, new_bytes});
  }
  if (file && (to == MAP_FAILED || (flags & MREMAP_DONTUNMAP) != 0)) {
    held_files.add({from, old_bytes}, *file);
  }
  return to;
}

}  // namespace
}  // namespace braid::preload

int braid_preload_descriptor_hint(uint64_t origin) {
  return braid::preload::descriptor_hints.at(origin);
}

void* mmap(void* address, size_t bytes, int protection, int flags, int fd, off_t offset) noexcept {
  return braid::preload::map({address, bytes, protection, flags, fd, offset});
}

void* mmap64(void* address, size_t bytes, int protection, int flags, int fd,
             off64_t offset) noexcept {
  return braid::preload::map({address, bytes, protection, flags, fd, offset});
}

int munmap(void* address, size_t bytes) noexcept { return braid::preload::unmap(address, bytes); }

void* mremap(void* from, size_t old_bytes, size_t new_bytes, int flags, ...) noexcept {
  va_list more;
  va_start(more, flags);
  void* wanted = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(more, void*) : nullptr;
  va_end(more);
  return braid::preload::remap(from, old_bytes, new_bytes, flags, wanted);
}
