#include "drivers/memory/mapped_file.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <csignal>
#include <map>
#include <mutex>

#include "drivers/os/bare/sliced_advice.h"

namespace braid {
namespace {

constexpr uint64_t kStatBlockBytes = 512;

// One page table's worth, which takes tens of microseconds to empty.
constexpr size_t kBytesDroppedAtOnce = 2 << 20;
constexpr int kDropEvenIfLocked = 24;  // MADV_DONTNEED_LOCKED, since Linux 5.18.

// The handler may take this lock: the signal comes from a copy, and no copy is made under it.
std::mutex files_mutex;
std::map<const uint8_t*, MappedFile*, std::greater<>> files;
struct sigaction earlier_handler;

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code > 0) {  // From an access, not from kill.
    const auto* address = static_cast<const uint8_t*>(info->si_addr);
    const std::lock_guard lock(files_mutex);
    const auto nearest = files.lower_bound(address);
    if (nearest != files.end() && nearest->second->absorb_fault_at(address)) return;
  }
  sigaction(signal, &earlier_handler, nullptr);
  raise(signal);
}

void handle_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &earlier_handler);
}

/// Zero for a file that is not in memory.
uint64_t page_bytes_of(int fd) {
  struct statfs filesystem{};
  if (fstatfs(fd, &filesystem) != 0) return 0;
  const bool in_memory = filesystem.f_type == TMPFS_MAGIC || filesystem.f_type == HUGETLBFS_MAGIC;
  return in_memory ? filesystem.f_bsize : 0;
}

uint64_t allocated_bytes_of(const struct stat& file) { return file.st_blocks * kStatBlockBytes; }

bool has_pages_for(const struct stat& file, uint64_t offset, uint64_t length) {
  const auto size = static_cast<uint64_t>(file.st_size);
  return S_ISREG(file.st_mode) && length <= size && offset <= size - length &&
         length <= allocated_bytes_of(file);
}

}  // namespace

std::unique_ptr<MappedFile> MappedFile::map(int fd, uint64_t offset, uint64_t address,
                                            uint64_t length, bool writable) {
  const uint64_t page = page_bytes_of(fd);
  struct stat file{};
  if (page == 0 || length == 0 || fstat(fd, &file) != 0) return nullptr;
  if (!has_pages_for(file, offset, length)) return nullptr;
  const uint64_t in_page = offset % page;
  // A word that is aligned in the program must be aligned here, or its store could tear.
  if (address % page != in_page) return nullptr;
  Mapping pages(fd, (in_page + length + page - 1) / page * page, offset - in_page, writable);
  if (!pages) return nullptr;
  madvise(pages.data(), pages.size(), MADV_DONTDUMP);
  pages.keep_resident();
  return std::unique_ptr<MappedFile>(new MappedFile(std::move(pages), address - in_page,
                                                    {page, allocated_bytes_of(file), writable}));
}

MappedFile::MappedFile(Mapping pages, uint64_t address_of_first_page, FileFacts file)
    : pages_(std::move(pages)),
      view_{address_of_first_page, pages_.data(), pages_.size()},
      file_(file) {
  static std::once_flag once;
  std::call_once(once, handle_bus_errors);
  const std::lock_guard lock(files_mutex);
  files[pages_.data()] = this;
}

// Empties the page tables in slices first. munmap would empty them all under the daemon's
// memory-map lock, which the control thread needs for any other client's MRs or rings.
MappedFile::~MappedFile() {
  if (pages_.size() > kBytesDroppedAtOnce) {
    advise_in_slices(pages_.data(), pages_.size(), kDropEvenIfLocked,
                     std::max(kBytesDroppedAtOnce, file_.page_bytes));
  }
  const std::lock_guard lock(files_mutex);
  files.erase(pages_.data());
}

void MappedFile::populate() const {
  populate_in_slices(pages_.data(), pages_.size(), file_.writable);
}

// Scratch memory replaces the missing page and those after it, which a truncation has unmapped
// already. Replacing the earlier pages too would have this worker unmap all of them.
//
// The view is broken first, so that no other worker can take a copy to scratch for a success.
bool MappedFile::absorb_fault_at(const uint8_t* address) {
  const size_t offset = address - pages_.data();
  if (offset >= pages_.size()) return false;
  view_.broken = true;
  const size_t kept = offset / file_.page_bytes * file_.page_bytes;
  return mmap(pages_.data() + kept, pages_.size() - kept, PROT_READ | PROT_WRITE,
              MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

}  // namespace braid
