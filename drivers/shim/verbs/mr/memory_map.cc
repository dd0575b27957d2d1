#include "drivers/shim/verbs/mr/memory_map.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <memory>

#include "drivers/os/bare/fd.h"

namespace braid::shim {
namespace {

// The argument of Linux 6.11's PROCMAP_QUERY, which older headers lack.
struct AreaQuery {
  static constexpr uint64_t kOnlyShared = 8;

  uint64_t size = sizeof(AreaQuery);
  uint64_t flags = kOnlyShared;
  uint64_t address;
  uint64_t start;
  uint64_t end;
  uint64_t permissions;
  uint64_t page_bytes;
  uint64_t offset;
  uint64_t inode;
  uint32_t device_major;
  uint32_t device_minor;
  uint32_t path_bytes;
  uint32_t build_id_bytes;
  uint64_t path_address;
  uint64_t build_id_address;
};
static_assert(sizeof(AreaQuery) == 104);
constexpr unsigned long kQueryArea = _IOWR('f', 17, AreaQuery);

// Rules out private memory, which is most memory, far sooner than the list of mappings would.
bool may_be_shared(uint64_t address) {
  constexpr uint64_t kFileOrShared = uint64_t{1} << 61;
  const Fd pages(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  uint64_t entry = kFileOrShared;
  const auto position = static_cast<off_t>(address / getpagesize() * sizeof entry);
  return pread(pages.get(), &entry, sizeof entry, position) < 0 || (entry & kFileOrShared) != 0;
}

/// /proc/self/maps, for looking up addresses in rising order.
class MemoryMap {
 public:
  /// False unless `address` is in a shared mapping.
  bool find(uint64_t address, SharedArea& area) {
    if (maps_ == nullptr) return false;
    const int error = query(address, area);
    if (error == 0 || error == ENOENT) return error == 0;
    return may_be_shared(address) && read_up_to(address, area);
  }

 private:
  /// Returns an errno: ENOENT where there is no shared mapping, and ENOTTY from an older kernel.
  int query(uint64_t address, SharedArea& area) {
    area.path[0] = 0;
    AreaQuery asked{.address = address,
                    .path_bytes = PATH_MAX,
                    .path_address = reinterpret_cast<uint64_t>(area.path.data())};
    if (ioctl(fileno(maps_.get()), kQueryArea, &asked) != 0) return errno;
    area.start = asked.start;
    area.end = asked.end;
    area.offset = asked.offset;
    area.file = {makedev(asked.device_major, asked.device_minor), asked.inode};
    return 0;
  }

  /// An older kernel can only list the mappings, from the lowest up.
  bool read_up_to(uint64_t address, SharedArea& area) {
    static_assert(PATH_MAX == 4096);
    std::array<char, 5> permissions{};
    unsigned major = 0;
    unsigned minor = 0;
    do {
      if (fscanf(maps_.get(), "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 "%*[ ]",
                 &area.start, &area.end, permissions.data(), &area.offset, &major, &minor,
                 &area.file.inode) != 7) {
        return false;
      }
      if (fscanf(maps_.get(), "%4095[^\n]", area.path.data()) != 1) area.path[0] = 0;
    } while (area.end <= address);
    area.file.device = makedev(major, minor);
    return area.start <= address && permissions[3] == 's';
  }

  const std::unique_ptr<FILE, int (*)(FILE*)> maps_{fopen("/proc/self/maps", "re"), fclose};
};

}  // namespace

// The kernel splits a mapping into areas wherever its protection or advice changes.
std::optional<SharedArea> find_shared_area(uint64_t address, uint64_t length) {
  MemoryMap map;
  SharedArea first;
  if (!map.find(address, first)) return std::nullopt;
  SharedArea next;
  for (uint64_t covered = first.end; covered < address + length; covered = next.end) {
    if (!map.find(covered, next) || next.file != first.file || next.origin() != first.origin()) {
      return std::nullopt;
    }
  }
  return first;
}

}  // namespace braid::shim
